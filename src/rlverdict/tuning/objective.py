"""What a configuration is worth: the runs that it takes, and the score that they give it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from rlverdict.common.arguments import checked_arguments
from rlverdict.common.dotted import describe_exception, import_dotted
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.config.tuning import TuningSpec
from rlverdict.engine import building
from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.tabulate import scores_of
from rlverdict.stats.scales import Scales
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.runs import RunGroup
from rlverdict.tuning.space import Space


class Measure(NamedTuple):
    score: float | None
    error: str | None
    steps: int
    training_seconds: float


@dataclass(frozen=True)
class Objective:
    groups: Sequence[RunGroup]
    """One agent on each task that it trains on, before tuning."""
    rows: Sequence[RunGroup]
    """The same, with a group for each of a task's `eval_envs`. Tuning never sees those."""
    spec: TuningSpec
    space: Space
    references: Mapping[str, tuple[float, float]]
    statistics: StatisticsSettings
    example: Mapping[str, Any] = field(default_factory=dict)
    """A point of the space that is known to build."""
    scoring: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By environment, an earlier study's settings of evaluation, in place of the experiment's."""
    eval_env: EnvSpec | None = None
    """`tuning.eval_env`, as this agent must see it."""
    search: int = 0
    env: str | None = None
    """The one task of a suite that is tuned apart."""

    def searches(self) -> list["Objective"]:
        """The independent searches that the experiment asks of this agent."""
        parts = [self]
        if self.spec.per_env and len(self.groups) > 1:
            parts = [
                replace(self, groups=[g], rows=[r for r in self.rows if r.task == g.env], env=g.env)
                for g in self.groups
            ]
        return [replace(part, search=k) for part in parts for k in range(self.spec.searches)]

    def stream(self, name: str) -> str:
        """The name of this search's own random stream. The first keeps that of a lone search."""
        return f"search {self.search}, {name}" if self.search else name

    @property
    def agent(self) -> str:
        return self.groups[0].agent

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        is_raw = self.spec.evaluation_function is None and not self.is_normalised
        return "minimize" if is_raw and self.statistics.lower_is_better else "maximize"

    @property
    def is_normalised(self) -> bool:
        """A custom score is not, since the references are for returns."""
        is_suite = len(self.groups) > 1 and not self.spec.per_env
        return is_suite and self.spec.evaluation_function is None

    @cached_property
    def stages(self) -> dict[int, int | None]:
        """Each step that a trial reports, and the point of the largest budget there; None is its
        end."""
        cls, budget = self.space.agent_class, self._largest_budget
        can_go_on = building.can_pause(cls) or building.overrides(cls, "partial_fit")
        if not budget or not can_go_on or self.spec.pruner_method == "none":
            return {0: None}
        share = Fraction(self.spec.partial_fit_fraction).limit_denominator(10**6)
        ends = {math.ceil(k * share * budget) for k in range(1, math.ceil(1 / share))}
        pauses = sorted(ends - {budget})
        # Halving never prunes at step 0, so a trial's only pause must not be that step.
        return dict(enumerate([*pauses, None], start=int(len(pauses) == 1)))

    @cached_property
    def _largest_budget(self) -> int:
        return max(group.budget.amount if group.budget else 0 for group in self.groups)

    def final(self, values: Mapping[str, Any]) -> list[RunGroup]:
        """The groups that would be reported if `values` won."""
        return [self._with(values, group) for group in self.rows]

    def configured(self, values: Mapping[str, Any]) -> list[RunGroup]:
        """The groups of a trial: no collectors, tuning's own evaluation, curves only if scored."""
        return [self._for_trials(self._with(values, group)) for group in self.groups]

    def _with(self, values: Mapping[str, Any], group: RunGroup) -> RunGroup:
        init_kwargs = self.space.laid_over(group.recipe.init_kwargs, values)
        return replace(group, recipe=group.recipe.model_copy(update={"init_kwargs": init_kwargs}))

    def jobs(
        self, groups: list[RunGroup], purpose: str, n_fit: int, until: int | None = None
    ) -> list[Job]:
        by_rollouts = self.spec.evaluation_function is None
        return [
            Job(group.run(k, self.stream(purpose), self._point(group, until)), by_rollouts)
            for group in groups
            for k in range(n_fit)
        ]

    def _point(self, group: RunGroup, until: int | None) -> int | None:
        """The same share of the group's own budget as `until` is of the largest."""
        if until is None or group.budget is None:
            return None
        return math.ceil(Fraction(until * group.budget.amount, self._largest_budget))

    def measure(self, jobs: list[Job], outcomes: list[Outcome]) -> Measure:
        manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
        failures = [outcome.failure for outcome in outcomes if outcome.failure]
        steps = sum(m.steps for m in manifests) + sum(failure.step for failure in failures)
        cost = steps, sum(manifest.seconds for manifest in manifests)
        if failures:
            return Measure(None, failures[0].message, *cost)
        if self.spec.evaluation_function is None:
            by_env = self._mean_returns(jobs, outcomes)
        else:
            try:
                by_env = [self._custom_score(group.env, jobs, outcomes) for group in self.groups]
            except Exception as error:
                problem = f"evaluation_function raised {describe_exception(error)}"
                return Measure(None, problem, *cost)
        score = float(np.mean(by_env))
        if not math.isfinite(score):
            return Measure(None, f"the score is {score}", *cost)
        return Measure(score, None, *cost)

    def _for_trials(self, group: RunGroup) -> RunGroup:
        spec = self.spec
        has_curve = self.statistics.score == "curve_average" and spec.evaluation_function is None
        evaluation = {
            "env": self.eval_env or group.recipe.env,
            "horizon": spec.eval_horizon or group.evaluation.horizon,
            "whole_episodes": None if spec.eval_horizon else group.evaluation.whole_episodes,
            "n_sim": spec.n_sim,
            "n_sim_curve": group.evaluation.n_sim_curve if has_curve else 1,
            "at": None,
            "info": (),
            **self.scoring.get(group.env, {}),
        }
        eval_key = ("tuning", "eval_env") if spec.eval_env else group.env_keys.get("train", ())
        return replace(
            group,
            evaluation=group.evaluation.model_copy(
                update=evaluation if group.is_built_here else {}
            ),
            eval_every=group.eval_every if has_curve else 0,
            collectors=(),
            callbacks=group.recipe.stopping_callbacks,
            env_keys={**group.env_keys, "eval": eval_key},
        )

    def _mean_returns(self, jobs: list[Job], outcomes: list[Outcome]) -> list[float]:
        """For each environment, the score that the verdict will use."""
        finished = [(job.run, outcome) for job, outcome in zip(jobs, outcomes, strict=True)]
        scores = scores_of(finished, self.statistics.score)["score"].to_numpy()
        means = scores.reshape(len(self.groups), -1).mean(axis=1)
        if self.is_normalised:
            scales = Scales(self.references, self.statistics)
            means = [scales.normalise(g.env, m) for g, m in zip(self.groups, means, strict=True)]
        return list(means)

    def _custom_score(self, env_name: str, jobs: list[Job], outcomes: list[Outcome]) -> float:
        own = [
            (j.run, o) for j, o in zip(jobs, outcomes, strict=True) if j.run.group.env == env_name
        ]
        group, seed = own[0][0].group, own[0][0].stream("evaluation")
        function = import_dotted(self.spec.evaluation_function)
        kwargs = checked_arguments(function, self.spec.evaluation_function_kwargs, skip=2)
        agents = FittedAgents([o.stored.path for _, o in own if o.stored], group.folders)
        env = group.evaluation.env.make(own[0][0].env_seed, trained=group.recipe.env)
        with closing(agents), closing(env), borrowed_globals(seed):
            env.reset(seed=seed)
            scores = function(list(agents), env, **kwargs)
        if scores is None:
            raise TypeError("it returned None instead of a score")
        return float(np.mean(scores))
