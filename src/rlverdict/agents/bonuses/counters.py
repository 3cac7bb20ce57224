"""Uncertainty from counts of visits."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field

from rlverdict.common.errors import UserError, under_key
from rlverdict.common.model import FrozenModel
from rlverdict.envs.boxes import Bins, is_bounded_box


class CounterSettings(FrozenModel):
    n_bins_actions: int = Field(10, ge=1)
    """Bins in each dimension of a Box of actions."""
    rate_power: float = Field(0.5, ge=0)
    """After n visits the measure is n^−rate_power."""


class DiscreteCounterSettings(CounterSettings):
    n_bins_obs: int = Field(10, ge=1)
    """Bins in each dimension of a Box of observations."""


class VisitCounter:
    """measure(s, a) = max(1, n(s, a))^(−rate_power). Only pairs that were visited take memory."""

    def __init__(self, action_space: gym.Space, settings: CounterSettings) -> None:
        self._rate_power = settings.rate_power
        self._action_cell = _cells(action_space, settings.n_bins_actions, "n_bins_actions")
        self._pairs: Counter[tuple[int | None, int]] = Counter()
        self._states: Counter[int] = Counter()

    def update(self, state: Any, action: Any, next_state: Any = None, reward: float = 0) -> None:
        cell = self._visit(state)
        self._states[cell] += 1
        self._pairs[cell, self._action_cell(action)] += 1

    def count(self, state: Any, action: Any) -> int:
        return self._pairs[self._find(state), self._action_cell(action)]

    def measure(self, state: Any, action: Any) -> float:
        return max(1, self.count(state, action)) ** -self._rate_power

    def statistics(self) -> dict[str, float]:
        """The number of states visited, and the entropy in bits of the visits to them."""
        visits = np.fromiter(self._states.values(), np.float64)
        entropy = visits / visits.sum() @ np.log2(visits.sum() / visits)
        return {"n_visited_states": len(visits), "visit_entropy": float(entropy)}

    def _visit(self, state: Any) -> int:
        """The cell that a visit to `state` is counted in."""
        raise NotImplementedError

    def _find(self, state: Any) -> int | None:
        """The cell that holds `state`, if any does."""
        raise NotImplementedError


class DiscreteCounter(VisitCounter):
    """Counts in numbered states, or in the cells of a regular grid over a bounded Box."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, **kwargs: Any):
        settings = DiscreteCounterSettings.parse(kwargs)
        super().__init__(action_space, settings)
        self._state_cell = _cells(observation_space, settings.n_bins_obs, "n_bins_obs")

    def _visit(self, state: Any) -> int:
        return self._state_cell(state)

    _find = _visit


def _cells(space: gym.Space, n_bins: int, key: str) -> Callable[[Any], int]:
    if isinstance(space, Discrete):
        return int
    if not is_bounded_box(space):
        raise UserError(
            f"only a Discrete space or a bounded Box can be counted in bins, not {space}. "
            "Use the estimator rnd, or for unbounded observations online_discretization_counter."
        )
    with under_key(key):
        return Bins(space, n_bins).group_of
