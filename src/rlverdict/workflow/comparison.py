"""One experiment on one engine: tune, plan the runs, fit and evaluate them, gather the result."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from rlverdict.common.errors import SettingError, under_key
from rlverdict.experiment.cells import cells_named, cells_of
from rlverdict.experiment.engine import Engine, NotFitted
from rlverdict.experiment.preflight import distinct_cautions
from rlverdict.experiment.running.job import Job
from rlverdict.experiment.runs import Cell, Run
from rlverdict.experiment.spec.built_ins import built_in_name
from rlverdict.experiment.spec.models import Experiment
from rlverdict.experiment.tabulate import Finished, scores_of
from rlverdict.workflow.published import Published, read_published

if TYPE_CHECKING:
    from rlverdict.stats.sequential import SequentialState
    from rlverdict.tuning.objective import Objective
    from rlverdict.tuning.tuner import Tuned


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    sequential: "SequentialState | None" = None


class Comparison:
    """Each stage runs the ones before it, once. Asking again costs nothing."""

    def __init__(
        self,
        experiment: Experiment,
        engine: Engine,
        adjust: Callable[[Cell], Cell] = lambda cell: cell,
        retrain: Collection[str] = (),
    ) -> None:
        self.experiment, self.engine = experiment, engine
        cells = list(map(adjust, cells_of(experiment)))
        forced = cells_named(retrain, cells)
        self.untuned_cells = [engine.reuse.prepared(cell, cell in forced) for cell in cells]

    @cached_property
    def published(self) -> Published:
        return read_published(self.experiment, {cell.agent for cell in self.untuned_cells})

    @cached_property
    def objectives(self) -> "dict[str, Objective]":
        if not self.experiment.tunable_agents:
            return {}
        from rlverdict.tuning.checks import objectives_of

        return objectives_of(self.experiment, self.untuned_cells)

    def check(self) -> None:
        """What must be sound before anything is written."""
        experiment, statistics = self.experiment, self.experiment.statistics
        agents = [*(cell.agent for cell in self.untuned_cells), *self.published.agents]
        with under_key("statistics"):
            statistics.check_names(agents, experiment.tasks)
        if experiment.n_fit == "auto" and len(set(agents)) < 2:
            raise SettingError(("n_fit",), "auto needs two agents to compare; give a number.")
        if experiment.n_fit == "auto" and self.untuned_cells[0].evaluation.at is not None:
            problem = "`at` needs a fixed number of runs, since auto follows the final scores."
            raise SettingError(("n_fit",), f"{problem} Add n_fit={statistics.batch_size}.")
        if statistics.score == "curve_average":
            stoppers = self.untuned_cells[0].recipe.stopping_callbacks
            if experiment.eval_every == 0 or any(
                c.constructor == "early_stopping" for c in stoppers
            ):
                problem = "needs whole curves: remove eval_every: 0 and early_stopping."
                raise SettingError(("statistics", "score"), problem)
        cells = [cell for cell in self.untuned_cells if cell.agent not in self.objectives]
        if self.engine.may_train:
            self.engine.check(cell for cell in cells if not self.engine.is_done(Job(cell.run(0))))

    def require_fitted(self) -> None:
        """As far as that can be told without scoring anything."""
        n_fit, statistics = self.experiment.n_fit, self.experiment.statistics
        count = statistics.batch_size if n_fit == "auto" else n_fit
        self.engine.require_fitted(cell.run(k) for cell in self.cells for k in range(count))

    def _give_cautions(self, cells: Iterable[Cell]) -> None:
        """Only for cells that are new to the store, since building an agent may import torch."""
        if self.engine.may_train:
            new = (cell for cell in cells if not self.engine.find(cell.run(0)))
            for caution in distinct_cautions(self.engine.check(new)):
                self.engine.remark(caution)

    @cached_property
    def tuned(self) -> "dict[str, Tuned]":
        self.check()
        self._give_cautions(c for c in self.untuned_cells if c.agent not in self.objectives)
        if not self.objectives:
            return {}
        from rlverdict.tuning.tuner import tune

        for name in self.experiment.tunable_agents if self.engine.may_train else ():
            is_built_in = built_in_name(self.experiment.agents[name].agent_class)
            if name not in self.objectives and not is_built_in:
                cure = "Give it a `search`, or say `tune: false`."
                self.engine.remark(f"{name} has nothing to tune, while others are tuned. {cure}")
        tuned = tune(self.objectives, self.engine)
        self._give_cautions(cell for each in tuned.values() for cell in each.cells)
        return tuned

    @cached_property
    def cells(self) -> list[Cell]:
        chosen = {(c.agent, c.env): c for tuned in self.tuned.values() for c in tuned.cells}
        return [chosen.get((cell.agent, cell.env), cell) for cell in self.untuned_cells]

    @cached_property
    def plan(self) -> Plan:
        """With `n_fit: auto` this trains and evaluates, since scores decide how many runs."""
        n_fit = self.experiment.n_fit
        if n_fit == "auto":
            plan = self._plan_by_looks()
        else:
            plan = Plan([cell.run(index) for cell in self.cells for index in range(n_fit)])
        return replace(plan, runs=list(map(self.engine.reuse.locate, plan.runs)))

    def _plan_by_looks(self) -> Plan:
        from rlverdict.stats.sequential import decide_sequentially

        settings = self.experiment.statistics
        runs = [cell.run(index) for cell in self.cells for index in range(settings.batch_size)]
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
                cell.run(index)
                for cell in self.cells
                for index in range(state.runs_needed.get(cell.agent, settings.batch_size))
            ]
            self._announce_look(state.looks_taken, runs)

    def _announce_look(self, looks_taken: int, runs: Sequence[Run]) -> None:
        settings = self.experiment.statistics
        n_done = looks_taken * settings.batch_size
        new = [run for run in runs if run.index >= n_done and not self.engine.find(run)]
        if not new:
            return
        agents = ", ".join(dict.fromkeys(run.cell.agent for run in new))
        undecided = f"Not all is decided at look {looks_taken} of {settings.looks}"
        if not self.engine.may_train:
            problem = f"{undecided}, and {agents} would need runs that are not fitted."
            raise NotFitted(f"{problem} Add n_fit={n_done}, or run the compare pipeline.")
        self.engine.remark(
            f"{undecided}: going on to {n_done + settings.batch_size} runs of {agents}."
        )

    def finish(self, runs: Sequence[Run], evaluate: bool = True) -> Finished:
        outcomes = self.engine.run([Job(run, evaluate) for run in runs])
        return list(zip(runs, outcomes, strict=True))

    def scores(self, runs: Sequence[Run]) -> pd.DataFrame:
        return scores_of(self.finish(runs), self.experiment.statistics.score)
