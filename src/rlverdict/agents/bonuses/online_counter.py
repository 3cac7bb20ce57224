"""Counts of visits on a cover that grows with the states seen."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from rlverdict.agents.bonuses.counters import CounterSettings, VisitCounter
from rlverdict.agents.compiled_learner import extended
from rlverdict.agents.metric.representatives import Cover, nearest, represent
from rlverdict.common.errors import SettingError, UserError


class OnlineCounterSettings(CounterSettings):
    rate_power: float = Field(1.0, ge=0)
    lp_metric: float = Field(2.0, ge=1, allow_inf_nan=True)
    """p in the distance ‖(x − y)/scaling‖_p; `inf` is allowed."""
    scaling: tuple[PositiveFloat, ...] | None = None
    """One length for each dimension. By default the box's sides, or ones if it is unbounded."""
    min_dist: float = Field(0.1, ge=0)
    """A state farther than this from every representative becomes one."""
    max_repr: int = Field(1000, ge=1, lt=2**31)
    """The most representatives."""


class OnlineDiscretizationCounter(VisitCounter):
    """Counts at representative states. A state farther than `min_dist` from all has n = 0."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, **kwargs: Any):
        settings = OnlineCounterSettings.parse(kwargs)
        if not isinstance(observation_space, Box):
            raise UserError(
                f"online_discretization_counter needs a Box of observations, not "
                f"{observation_space}. Use the estimator discrete_counter or rnd."
            )
        super().__init__(action_space, settings)
        sides = _sides(observation_space)
        scaling = sides if settings.scaling is None else np.array(settings.scaling, np.float64)
        if len(scaling) != len(sides):
            raise SettingError(("scaling",), f"give {len(sides)} numbers, one for each dimension.")
        self._cover = Cover(
            points=np.zeros((1, len(sides))),
            n_points=np.zeros(1, np.int64),
            scaling=scaling,
            p=settings.lp_metric,
            min_dist=settings.min_dist,
            max_count=settings.max_repr,
        )
        self._has_warned = False

    def _visit(self, state: Any) -> int:
        cover, count = self._cover, self._cover.n_points[0]
        if count == len(cover.points) < cover.max_count:
            self._cover = cover._replace(points=extended(cover.points, 2 * count))
        if count == cover.max_count and not self._has_warned and self._find(state) is None:
            self._has_warned = True
            warnings.warn(
                f"All {count} representatives are in use, so states far from them keep the full "
                "bonus. Raise max_repr or min_dist.",
                stacklevel=2,
            )
        return represent(self._cover, self._point(state))

    def _find(self, state: Any) -> int | None:
        cover = self._cover
        points = cover.points[: cover.n_points[0]]
        index, gap = nearest(points, self._point(state), cover.scaling, cover.p)
        return index if gap <= cover.min_dist else None

    def _point(self, state: Any) -> NDArray[np.float64]:
        return np.array(state, np.float64).reshape(len(self._cover.scaling))


def _sides(box: Box) -> NDArray[np.float64]:
    low, high = (np.array(end, np.float64).ravel() for end in (box.low, box.high))
    # Some environments write the largest float for "no bound".
    if np.abs([low, high]).max() >= np.finfo(np.float32).max:
        return np.ones(len(low))
    return np.where(high > low, high - low, 1.0)
