"""From an experiment to its runs: checks, tuning, and the number of seeds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from rlverdict.common.errors import SettingError, under_key
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.models import Experiment
from rlverdict.engine.groups import groups_named, groups_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.preflight import distinct_cautions
from rlverdict.engine.scheduler import NotFitted, Scheduler
from rlverdict.engine.tabulate import Finished, scores_of
from rlverdict.pipelines.evaluation.published import Published, read_published
from rlverdict.store.runs import Run, RunGroup

if TYPE_CHECKING:
    from rlverdict.stats.sequential import SequentialState
    from rlverdict.tuning.objective import Objective
    from rlverdict.tuning.tuner import Tuned


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    sequential: "SequentialState | None" = None


class RunPlanner:
    """Each stage runs the ones before it, once. Asking again costs nothing."""

    def __init__(
        self,
        experiment: Experiment,
        scheduler: Scheduler,
        adjust: Callable[[RunGroup], RunGroup] = lambda group: group,
        retrain: Collection[str] = (),
    ) -> None:
        self.experiment, self.scheduler = experiment, scheduler
        groups = list(map(adjust, groups_of(experiment)))
        forced = groups_named(retrain, groups)
        self.untuned_groups = [scheduler.reuse.prepared(group, group in forced) for group in groups]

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
        if self.scheduler.may_train:
            new = (group for group in groups if not self.scheduler.find(group.run(0)))
            for caution in distinct_cautions(self.scheduler.check(new)):
                self.scheduler.remark(caution)

    @cached_property
    def tuned(self) -> "dict[str, Tuned]":
        self.check()
        self._give_cautions(c for c in self.untuned_groups if c.agent not in self.objectives)
        if not self.objectives:
            return {}
        from rlverdict.tuning.tuner import tune

        for name in self.experiment.tunable_agents if self.scheduler.may_train else ():
            is_built_in = built_in_name(self.experiment.agents[name].agent_class)
            if name not in self.objectives and not is_built_in:
                cure = "Give it a `search`, or say `tune: false`."
                self.scheduler.remark(f"{name} has nothing to tune, while others are tuned. {cure}")
        tuned = tune(self.objectives, self.scheduler)
        self._give_cautions(group for each in tuned.values() for group in each.groups)
        return tuned

    @cached_property
    def groups(self) -> list[RunGroup]:
        chosen = {(c.agent, c.env): c for tuned in self.tuned.values() for c in tuned.groups}
        return [chosen.get((group.agent, group.env), group) for group in self.untuned_groups]

    @cached_property
    def plan(self) -> Plan:
        """With `n_fit: auto` this trains and evaluates, since scores decide how many runs."""
        n_fit = self.experiment.n_fit
        if n_fit == "auto":
            plan = self._plan_by_looks()
        else:
            plan = Plan([group.run(index) for group in self.groups for index in range(n_fit)])
        return replace(plan, runs=list(map(self.scheduler.reuse.locate, plan.runs)))

    def _plan_by_looks(self) -> Plan:
        from rlverdict.stats.sequential import decide_sequentially

        settings = self.experiment.statistics
        runs = [group.run(index) for group in self.groups for index in range(settings.batch_size)]
        while True:
            state = decide_sequentially(
                pd.concat([self.scores(runs), self.published.tables.scores]),
                settings,
                references=self.experiment.references,
                fixed=self.published.agents,
            )
            if state.finished:
                return Plan(runs, state)
            runs = [
                group.run(index)
                for group in self.groups
                for index in range(state.runs_needed.get(group.agent, settings.batch_size))
            ]
            self._announce_look(state.looks_taken, runs)

    def _announce_look(self, looks_taken: int, runs: Sequence[Run]) -> None:
        settings = self.experiment.statistics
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
