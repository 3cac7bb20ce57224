"""What a configuration is worth: the runs that it takes, and the score that they give it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from rlverdict.common.dotted import describe_exception, import_dotted
from rlverdict.experiment.fitted import FittedAgents
from rlverdict.experiment.running import building
from rlverdict.experiment.running.job import Job, Outcome
from rlverdict.experiment.running.randomness import borrowed_globals
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.spec.tuning import TuningSpec
from rlverdict.tuning.space import Space


class Measure(NamedTuple):
    score: float | None
    error: str | None
    steps: int
    seconds: float


@dataclass(frozen=True)
class Objective:
    cells: Sequence[Cell]
    """One agent on each environment, before tuning."""
    spec: TuningSpec
    space: Space
    references: Mapping[str, tuple[float, float]]
    lower_is_better: bool

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        is_cost = self.lower_is_better and self.spec.evaluation_function is None
        return "minimize" if is_cost else "maximize"

    @property
    def is_normalised(self) -> bool:
        return len(self.cells) > 1

    @cached_property
    def stages(self) -> list[int | None]:
        """The points of the budget at which a trial is scored; None is its end."""
        cls, budget = self.space.agent_class, self.cells[0].budget
        can_go_on = building.can_pause(cls) or building.overrides(cls, "partial_fit")
        if budget is None or not can_go_on or self.spec.pruner_method == "none":
            return [None]
        share = Fraction(self.spec.partial_fit_fraction).limit_denominator(10**6)
        ends = {math.ceil(k * share * budget.amount) for k in range(1, math.ceil(1 / share))}
        return [*sorted(ends - {budget.amount}), None]

    def configured(self, values: Mapping[str, Any]) -> list[Cell]:
        """The cells of a trial: no curves, no collectors, and tuning's own evaluation."""
        return [
            replace(
                cell,
                recipe=cell.recipe.model_copy(
                    update={"init_kwargs": self.space.laid_over(cell.recipe.init_kwargs, values)}
                ),
                evaluation=cell.evaluation.model_copy(
                    update={
                        "env": self.spec.eval_env or cell.recipe.env,
                        "horizon": self.spec.eval_horizon or cell.evaluation.horizon,
                        "n_sim": self.spec.n_sim,
                        "n_sim_curve": 1,
                        "at": None,
                    }
                ),
                eval_every=0,
                collectors=(),
                callbacks=cell.recipe.stopping_callbacks,
            )
            for cell in self.cells
        ]

    def jobs(self, cells: list[Cell], purpose: str, n_fit: int, until: int | None) -> list[Job]:
        by_rollouts = self.spec.evaluation_function is None
        return [Job(c.run(k, purpose, until), by_rollouts) for c in cells for k in range(n_fit)]

    def measure(self, jobs: list[Job], outcomes: list[Outcome]) -> Measure:
        manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
        failures = [outcome.failure for outcome in outcomes if outcome.failure]
        steps = sum(m.steps for m in manifests) + sum(failure.step for failure in failures)
        cost = steps, sum(manifest.seconds for manifest in manifests)
        if failures:
            return Measure(None, failures[0].message, *cost)
        n_fit = len(jobs) // len(self.cells)
        try:
            by_env = [
                self._score(jobs[start], outcomes[start : start + n_fit])
                for start in range(0, len(jobs), n_fit)
            ]
        except Exception as error:
            return Measure(None, f"evaluation_function raised {describe_exception(error)}", *cost)
        score = float(np.mean(by_env))
        if not math.isfinite(score):
            return Measure(None, f"the score is {score}", *cost)
        return Measure(score, None, *cost)

    def _score(self, first: Job, outcomes: list[Outcome]) -> float:
        cell = first.run.cell
        if self.spec.evaluation_function is None:
            scores: Any = [outcome.scores.score for outcome in outcomes if outcome.scores]
        else:
            function = import_dotted(self.spec.evaluation_function)
            agents = FittedAgents([o.stored.path for o in outcomes if o.stored], cell.folders)
            seed = first.run.stream("evaluation")
            with (
                closing(agents),
                closing(cell.evaluation.env.make()) as env,
                borrowed_globals(seed),
            ):
                env.reset(seed=seed)
                scores = function(list(agents), env, **self.spec.evaluation_function_kwargs)
        low, high = self.references[cell.env] if self.is_normalised else (0, 1)
        return (float(np.mean(scores)) - low) / (high - low)
