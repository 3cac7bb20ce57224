"""Counts of visits on a cover that grows with the states seen."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.bonuses.counters import CounterSettings, VisitCounter
from rlverdict.agents.metric.cover import CoverSettings, empty_cover, nearest, represent
from rlverdict.common.errors import UserError


class OnlineCounterSettings(CoverSettings, CounterSettings):
    rate_power: float = Field(1.0, ge=0)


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
        self._cover = empty_cover(observation_space, settings).grown(1)
        self._has_warned = False

    def _visit(self, state: Any) -> int:
        cover, count = self._cover, self._cover.n_points[0]
        if count == len(cover.points) < cover.max_count:
            self._cover = cover.grown(2 * count)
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
