"""From an experiment to its runs: checks, tuning, and the number of seeds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlverdict.common.errors import SettingError, under_key
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.models import Experiment
from rlverdict.engine.groups import groups_named, groups_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.metadata import metadata_of_runs
from rlverdict.engine.preflight import distinct_cautions
from rlverdict.engine.reasons import NotFitted
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.speed import USUAL_SAVING, is_long, speed_note
from rlverdict.engine.tabulate import Finished, scores_of
from rlverdict.pipelines.analysis.published import Published, read_published
from rlverdict.pipelines.documents import Json, SearchKey, chosen_in, experiment_from
from rlverdict.pipelines.training.early_checks import check_statistics
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import KeyFingerprint, digest
from rlverdict.store.runs import Run, RunGroup

if TYPE_CHECKING:
    from rlverdict.tuning.objective import Objective
    from rlverdict.tuning.tuner import Tuned


class RunPlanner:
    """What the nodes of one experiment have in common. Asking again costs nothing."""

    def __init__(
        self,
        experiment: Experiment,
        scheduler: Scheduler,
        adjust: Callable[[RunGroup], RunGroup] = lambda group: group,
    ) -> None:
        self.experiment, self.scheduler = experiment, scheduler
        groups = list(map(adjust, groups_of(experiment)))
        forced = groups_named(scheduler.retrain, groups)
        self.untuned_groups = [scheduler.reuse.prepared(group, group in forced) for group in groups]
        self._begun: set[str] = set()
        self._tuned: dict[SearchKey, Tuned | str] = {}
        self._with_values: dict[tuple[SearchKey, str], list[RunGroup]] = {}
        self._shares: dict[RunGroup, slice] = defaultdict(lambda: slice(0, None))
        """Which of an agent's runs each group has: run i belongs to search i mod k."""
        self._cautioned: set[RunGroup] = set()

    @cached_property
    def published(self) -> Published:
        return read_published(self.experiment, self.untuned_groups)

    @cached_property
    def objectives(self) -> "dict[str, Objective]":
        if not self.experiment.tunable_agents:
            return {}
        from rlverdict.tuning.checks import objectives_of

        experiment, groups, scheduler = self.experiment, self.untuned_groups, self.scheduler
        if not scheduler.may_train:
            return objectives_of(experiment, groups)
        # The scheduler first tries an environment in a worker, where it can crash safely.
        return objectives_of(experiment, groups, lambda group: scheduler.check([group]))

    @cached_property
    def searches(self) -> "dict[SearchKey, Objective]":
        found = (each for objective in self.objectives.values() for each in objective.searches())
        return {(each.agent, each.env, each.search): each for each in found}

    def check(self) -> None:
        """What must be sound before anything is written."""
        experiment, statistics = self.experiment, self.experiment.statistics
        agents = [*(group.agent for group in self.untuned_groups), *self.published.agents]
        with under_key("statistics"):
            statistics.check_names(agents, experiment.tasks)
        if experiment.n_fit == "auto" and len(set(agents)) < 2:
            raise SettingError(("n_fit",), "auto needs two agents to compare; give a number.")
        if experiment.n_fit == "auto" and self.untuned_groups[0].evaluation.at is not None:
            problem = "`at` needs a fixed number of runs, since auto follows the final scores."
            raise SettingError(("n_fit",), f"{problem} Add n_fit={statistics.batch_size}.")
        check_statistics(experiment, self.untuned_groups, self.published)
        groups = [group for group in self.untuned_groups if group.agent not in self.objectives]
        if self.scheduler.may_train:
            self.scheduler.check(
                group for group in groups if not self.scheduler.is_done(Job(group.run(0)))
            )

    def require_fitted(self) -> None:
        """As far as that can be told without scoring anything."""
        n_fit, statistics = self.experiment.n_fit, self.experiment.statistics
        count = statistics.batch_size if n_fit == "auto" else n_fit
        self.scheduler.require_fitted(self.runs_of(self.groups, defaultdict(lambda: count)))

    def _give_cautions(self, groups: Iterable[RunGroup]) -> None:
        """Only for groups that are new to the store, since building an agent may import torch."""
        unseen = [group for group in groups if group not in self._cautioned]
        self._cautioned.update(unseen)
        if self.scheduler.may_train:
            new = [g for g in unseen if not self.scheduler.find(g.run(self._shares[g].start))]
            for caution in distinct_cautions(self.scheduler.check(new)):
                self.scheduler.remark(caution)
            self._note_speeds(filter(is_long, new))

    def _note_speeds(self, groups: Iterable[RunGroup]) -> None:
        """One line for each entry of `agents:`."""
        scheduler = self.scheduler
        here = [g for g in groups if not (scheduler.cannot_run(g) or scheduler.needs_a_node(g))]
        for note in filter(None, map(speed_note, {g.declared_as: g for g in here}.values())):
            scheduler.remark(f"{note.text} {USUAL_SAVING}" if note.could_compile else note.text)

    def tune(self, agents: Collection[str]) -> "dict[SearchKey, Tuned | str]":
        """Side by side, each search's outcome, or why it chose nothing. An agent that has nothing
        to tune is left out."""
        if new := [agent for agent in agents if agent not in self._begun]:
            from rlverdict.tuning.tuner import tune

            self._give_cautions(g for g in self.untuned_groups if g.agent not in self.objectives)
            for name in new if self.scheduler.may_train else ():
                is_built_in = built_in_name(self.experiment.agents[name].agent_class)
                if name not in self.objectives and not is_built_in:
                    cure = "Give it a `search`, or say `tune: false`."
                    said = f"{name} has nothing to tune, while others are tuned. {cure}"
                    self.scheduler.remark(said)
            chosen = {key: each for key, each in self.searches.items() if key[0] in new}
            self._tuned.update(tune(chosen, self.scheduler, chose_nothing=self._tuned.__setitem__))
            self._begun.update(new)
        return {key: self._tuned[key] for key in self.searches if key[0] in agents}

    def finished_search(self, key: SearchKey) -> "Tuned | None":
        """What it would now give without any more training."""
        from rlverdict.tuning.tuner import finished_study

        return finished_study(self.searches[key], self.scheduler) if key in self.searches else None

    def tuned_groups(self, chosen: Mapping[SearchKey, Mapping[str, Any]]) -> list[RunGroup]:
        """One for each of these searches and its environments, with the values that it chose."""
        groups = []
        for search, values in chosen.items():
            if objective := self.searches.get(search):
                key = search, digest(KeyFingerprint().of(values))
                groups += (own := self._with_values.setdefault(key, objective.final(values)))
                share = slice(objective.search, None, objective.spec.searches)
                self._shares.update(dict.fromkeys(own, share))
        return groups

    def groups_with(self, chosen: Mapping[SearchKey, Mapping[str, Any]]) -> list[RunGroup]:
        """Every agent's groups, with the values that were chosen for the tuned ones."""
        tuned: dict[tuple[str, str], list[RunGroup]] = defaultdict(list)
        for group in self.tuned_groups(chosen):
            tuned[group.agent, group.env].append(group)
        groups = [own for g in self.untuned_groups for own in tuned.get((g.agent, g.env), [g])]
        self._give_cautions(groups)
        return groups

    @cached_property
    def tuned(self) -> "dict[SearchKey, Tuned]":
        self.check()
        outcomes = self.tune(self.experiment.tunable_agents)
        return {key: each for key, each in outcomes.items() if not isinstance(each, str)}

    @cached_property
    def groups(self) -> list[RunGroup]:
        return self.groups_with({key: tuned.values for key, tuned in self.tuned.items()})

    @cached_property
    def runs(self) -> list[Run]:
        """After every stage that decides them, which may tune, train and evaluate."""
        n_fit = self.experiment.n_fit
        if n_fit == "auto":
            counts = self.counts_by_looks(self.groups, self.experiment.statistics)
        else:
            counts = {group.agent: n_fit for group in self.groups}
        return self.located(self.groups, counts)

    def located(self, groups: Iterable[RunGroup], counts: Mapping[str, int]) -> list[Run]:
        return list(map(self.scheduler.reuse.locate, self.runs_of(groups, counts)))

    def runs_of(self, groups: Iterable[RunGroup], counts: Mapping[str, int]) -> list[Run]:
        by_cell: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for group in groups:
            indexes = range(counts[group.agent])[self._shares[group]]
            by_cell[group.agent, group.env] += map(group.run, indexes)
        return [run for runs in by_cell.values() for run in sorted(runs, key=attrgetter("index"))]

    def counts_by_looks(
        self, groups: Sequence[RunGroup], settings: StatisticsSettings
    ) -> dict[str, int]:
        """Each agent's number of runs when the sequential test stops."""
        from rlverdict.stats.sequential import decide_sequentially

        counts = {group.agent: settings.batch_size for group in groups}
        while True:
            runs = self.located(groups, counts)
            withheld = metadata_of_runs(self.finish(runs))["withheld"]
            withheld += self.published.withheld
            state = decide_sequentially(
                pd.concat([self.scores(runs), self.published.tables.scores]),
                settings,
                references=self.experiment.references,
                fixed=self.published.agents,
                withheld=[each.plain for each in withheld],
            )
            if state.finished:
                return counts
            counts = {name: state.runs_needed.get(name, settings.batch_size) for name in counts}
            self._announce_look(state.looks_taken, self.located(groups, counts), settings)

    def _announce_look(
        self, looks_taken: int, runs: Sequence[Run], settings: StatisticsSettings
    ) -> None:
        n_done = looks_taken * settings.batch_size
        new = [run for run in runs if run.index >= n_done and not self.scheduler.find(run)]
        if not new:
            return
        agents = ", ".join(dict.fromkeys(run.group.agent for run in new))
        undecided = f"Not all is decided at look {looks_taken} of {settings.looks}"
        if not self.scheduler.may_train:
            problem = f"{undecided}, and {agents} would need runs that are not fitted."
            raise NotFitted(f"{problem} Add n_fit={n_done}, or run the compare pipeline.")
        self.scheduler.remark(
            f"{undecided}: going on to {n_done + settings.batch_size} runs of {agents}."
        )

    def finish(self, runs: Sequence[Run]) -> Finished:
        outcomes = self.scheduler.run([Job(run) for run in runs])
        return list(zip(runs, outcomes, strict=True))

    def scores(self, runs: Sequence[Run]) -> pd.DataFrame:
        return scores_of(self.finish(runs), self.experiment.statistics.score)


def planner_of(experiment: Json, scheduler: Scheduler) -> RunPlanner:
    def at_chosen_point(group: RunGroup) -> RunGroup:
        evaluation = group.evaluation.model_copy(update={"at": experiment.get("at")})
        return replace(group, evaluation=evaluation)

    return scheduler.remember(
        ["planner", experiment],
        lambda: RunPlanner(experiment_from(experiment), scheduler, at_chosen_point),
    )


def runs_in(plan: Json, scheduler: Scheduler, which: Json | None = None) -> list[Run]:
    """The runs of a plan: all, or those of one entry of `agents:` on one environment."""
    chosen = [{k: v for k, v in study.items() if k != "trials"} for study in plan["tuning"]]

    def by_entry() -> dict[Any, list[Run]]:
        planner, found = planner_of(plan["experiment"], scheduler), defaultdict(list)
        groups = planner.groups_with(chosen_in(chosen))
        runs = planner.located(groups, plan["n_fit"])
        for run in runs:
            found[run.group.declared_as, run.group.env].append(run)
        return {None: runs, **found}

    runs = scheduler.remember(["runs", plan["experiment"], chosen, plan["n_fit"]], by_entry)
    return runs[(which["agent"], which["env"]) if which else None]
