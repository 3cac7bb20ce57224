"""From an experiment to its runs: checks, tuning, and the number of seeds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlverdict.common.errors import SettingError, under_key
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.models import Experiment
from rlverdict.engine.groups import groups_named, groups_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.preflight import distinct_cautions
from rlverdict.engine.scheduler import NotFitted, Scheduler
from rlverdict.engine.tabulate import Finished, scores_of
from rlverdict.pipelines.analysis.published import Published, read_published
from rlverdict.pipelines.documents import Json, arguments_from, experiment_from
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
        self._tuned: dict[str, Tuned | None] = {}
        self._with_values: dict[tuple[str, str], list[RunGroup]] = {}
        self._cautioned: set[RunGroup] = set()

    @cached_property
    def published(self) -> Published:
        return read_published(self.experiment, {group.agent for group in self.untuned_groups})

    @cached_property
    def objectives(self) -> "dict[str, Objective]":
        if not self.experiment.tunable_agents:
            return {}
        from rlverdict.tuning.checks import objectives_of

        return objectives_of(self.experiment, self.untuned_groups)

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
        if statistics.score == "curve_average":
            stoppers = self.untuned_groups[0].recipe.stopping_callbacks
            if experiment.eval_every == 0 or any(
                c.constructor == "early_stopping" for c in stoppers
            ):
                problem = "needs whole curves: remove eval_every: 0 and early_stopping."
                raise SettingError(("statistics", "score"), problem)
        groups = [group for group in self.untuned_groups if group.agent not in self.objectives]
        if self.scheduler.may_train:
            self.scheduler.check(
                group for group in groups if not self.scheduler.is_done(Job(group.run(0)))
            )

    def require_fitted(self) -> None:
        """As far as that can be told without scoring anything."""
        n_fit, statistics = self.experiment.n_fit, self.experiment.statistics
        count = statistics.batch_size if n_fit == "auto" else n_fit
        self.scheduler.require_fitted(group.run(k) for group in self.groups for k in range(count))

    def _give_cautions(self, groups: Iterable[RunGroup]) -> None:
        """Only for groups that are new to the store, since building an agent may import torch."""
        unseen = [group for group in groups if group not in self._cautioned]
        self._cautioned.update(unseen)
        if self.scheduler.may_train:
            new = (group for group in unseen if not self.scheduler.find(group.run(0)))
            for caution in distinct_cautions(self.scheduler.check(new)):
                self.scheduler.remark(caution)

    def tune(self, agents: Collection[str]) -> "dict[str, Tuned]":
        """Side by side. An agent that has nothing to tune is left out."""
        if new := [agent for agent in agents if agent not in self._tuned]:
            from rlverdict.tuning.tuner import tune

            self._give_cautions(g for g in self.untuned_groups if g.agent not in self.objectives)
            for name in new if self.scheduler.may_train else ():
                is_built_in = built_in_name(self.experiment.agents[name].agent_class)
                if name not in self.objectives and not is_built_in:
                    cure = "Give it a `search`, or say `tune: false`."
                    said = f"{name} has nothing to tune, while others are tuned. {cure}"
                    self.scheduler.remark(said)
            chosen = {name: self.objectives[name] for name in new if name in self.objectives}
            self._tuned |= dict.fromkeys(new) | tune(chosen, self.scheduler)
        return {agent: tuned for agent in agents if (tuned := self._tuned[agent])}

    def finished_study(self, agent: str) -> str | None:
        """The journal that would now give its settings without any more training."""
        from rlverdict.tuning.tuner import finished_study

        tuned = agent in self.objectives and finished_study(self.objectives[agent], self.scheduler)
        return tuned.metadata.study if tuned else None

    def groups_with(self, chosen: Mapping[str, Mapping[str, Any]]) -> list[RunGroup]:
        """The groups, with the values that were chosen for the tuned agents."""
        tuned: dict[tuple[str, str], RunGroup] = {}
        for agent, values in chosen.items():
            if agent in self.objectives:
                key = agent, digest(KeyFingerprint().of(values))
                final = self._with_values.setdefault(key, self.objectives[agent].final(values))
                tuned |= {(group.agent, group.env): group for group in final}
        groups = [tuned.get((group.agent, group.env), group) for group in self.untuned_groups]
        self._give_cautions(groups)
        return groups

    @cached_property
    def tuned(self) -> "dict[str, Tuned]":
        self.check()
        return self.tune(self.experiment.tunable_agents)

    @cached_property
    def groups(self) -> list[RunGroup]:
        return self.groups_with({agent: tuned.values for agent, tuned in self.tuned.items()})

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
        runs = (group.run(index) for group in groups for index in range(counts[group.agent]))
        return list(map(self.scheduler.reuse.locate, runs))

    def counts_by_looks(
        self, groups: Sequence[RunGroup], settings: StatisticsSettings
    ) -> dict[str, int]:
        """Each agent's number of runs when the sequential test stops."""
        from rlverdict.stats.sequential import decide_sequentially

        counts = {group.agent: settings.batch_size for group in groups}
        while True:
            state = decide_sequentially(
                pd.concat(
                    [self.scores(self.located(groups, counts)), self.published.tables.scores]
                ),
                settings,
                references=self.experiment.references,
                fixed=self.published.agents,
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

    def finish(self, runs: Sequence[Run], evaluate: bool = True) -> Finished:
        outcomes = self.scheduler.run([Job(run, evaluate) for run in runs])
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
        groups = planner.groups_with({study["agent"]: arguments_from(study) for study in chosen})
        runs = planner.located(groups, plan["n_fit"])
        for run in runs:
            found[run.group.declared_as, run.group.env].append(run)
        return {None: runs, **found}

    runs = scheduler.remember(["runs", plan["experiment"], chosen, plan["n_fit"]], by_entry)
    return runs[(which["agent"], which["env"]) if which else None]
