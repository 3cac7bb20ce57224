"""What optimistic learners share: bounds on values, the count bonus, and their settings."""

import math
import warnings
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rlverdict.agents.base import AgentSettings, Trial
from rlverdict.agents.compiled_learner import CompiledLearner
from rlverdict.common.errors import SettingError
from rlverdict.envs.model import reward_range
from rlverdict.jit.compiled import compiled


class OptimisticSettings(AgentSettings):
    horizon: int | None = Field(100, ge=1)
    """Steps in an episode. None means ⌈1/(1−gamma)⌉."""
    gamma: float = Field(1.0, ge=0, le=1)
    """Discount per step."""
    bonus_scale_factor: float = Field(1.0, ge=0)
    """c in the bonus, in units of reward."""
    reward_range: tuple[float, float] | None = None
    """The least and greatest reward of a step. By default, what the environment declares."""

    @model_validator(mode="after")
    def _values_are_bounded(self) -> Self:
        if self.horizon is None and self.gamma == 1:
            raise SettingError(("gamma",), "must be below 1 unless a horizon is given.")
        if self.reward_range and self.reward_range[0] > self.reward_range[1]:
            raise SettingError(("reward_range",), "give the least reward first, as in [-1, 10].")
        return self


class CountBonusSettings(OptimisticSettings):
    bonus_type: Literal["simplified_bernstein"] = "simplified_bernstein"
    """The only type: min(c/√n + span/n, span) after n visits."""


class ValueBounds(NamedTuple):
    """From stage h on, any policy earns between `floor[h]` and `cap[h]`, which are `span[h]`
    apart. The arrays run to stage H, where they are 0."""

    floor: NDArray[np.float64]
    cap: NDArray[np.float64]
    span: NDArray[np.float64]


def value_bounds(low: float, high: float, gamma: float, horizon: int) -> ValueBounds:
    """The bounds for rewards in [low, high], widened to hold 0, which is what every step after a
    termination pays. Shifting the rewards instead would change which policy is best."""
    low, high = min(low, 0.0), max(high, 0.0)
    steps_left = np.append(np.cumsum(gamma ** np.arange(horizon, dtype=float))[::-1], 0.0)
    return ValueBounds(low * steps_left, high * steps_left, (high - low) * steps_left)


@compiled
def count_bonus(n: float, scale: float, span: float) -> float:
    """min(scale/√n + span/n, span) after n > 0 visits.

    It has the shape of a Bernstein bonus with the variance and the logarithm of the confidence
    level replaced by constants, so no published regret bound holds for it. A scale of 0 does not
    switch it off.
    """
    return min(scale / math.sqrt(n) + span / n, span)


@compiled
def step_size(n: float, horizon: int) -> float:
    """(H+1)/(H+n) on the n-th visit: 1 at first, then slow enough a fall to forget old targets."""
    return (horizon + 1) / (horizon + n)


class OptimisticLearner(CompiledLearner):
    """A finite-horizon learner that explores by adding a bonus to what it has seen."""

    plans_by_stage = True
    _n_stages: int

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        self._n_stages = self.horizon = settings.horizon or _effective_horizon(settings.gamma)
        known = settings.reward_range or reward_range(self.env.env)
        self._reward_range = known if known and any(known) else None
        for caution in OptimisticLearner.cautions(self):
            warnings.warn(caution, stacklevel=2)

    def cautions(self) -> list[str]:
        if self._reward_range:
            return []
        return [
            f"{type(self).__name__} assumes rewards between 0 and 1, because the environment's "
            "range is unknown, infinite or only 0. Give the agent reward_range: [low, high]."
        ]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {"bonus_scale_factor": trial.suggest_float("bonus_scale_factor", 1e-3, 10, log=True)}

    def _bounds(self, reward_free: bool = False) -> ValueBounds:
        low, high = self._reward_range or (0.0, 1.0)
        if reward_free:  # the agent's only rewards are its bonuses, and those are positive
            low, high = 0.0, max(high, 0.0) - min(low, 0.0)
        return value_bounds(low, high, self.settings.gamma, self._n_stages)


def _effective_horizon(gamma: float) -> int:
    """⌈1/(1−γ)⌉, reading 0.9 as 9/10 so that it gives 10 and not 11."""
    return math.ceil(1 / (1 - Fraction(gamma).limit_denominator(10**9)))
