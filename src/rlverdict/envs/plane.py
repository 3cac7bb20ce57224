"""What the environments with two continuous coordinates share."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlverdict.common.errors import UserError
from rlverdict.envs.base import Environment, Step, checked_index

Point = tuple[float, float]


class PlaneEnvironment(Environment):
    """A subclass writes `_start` and `_move`. They work on plain floats, which for two numbers
    are several times quicker than arrays."""

    max_episode_steps: int | None = None

    def __init__(self, low: Point, high: Point, n_actions: int, render_mode: str | None) -> None:
        super().__init__(render_mode)
        self.low, self.high = low, high
        self.observation_space = Box(np.array(low), np.array(high), dtype=np.float64)
        self.action_space = Discrete(n_actions)
        self.reward_range = (0.0, 1.0)
        self.state = (np.array(low) + high) / 2
        self._n_actions = n_actions
        self._steps_taken = 0

    def _start(self) -> Point:
        raise NotImplementedError

    def _move(self, x: float, y: float, action: int) -> tuple[Point, float, bool]:
        """(next state, reward, terminated)."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self._steps_taken = np.array(self._start()), 0
        return self.state.copy(), {}

    def step(self, action: Any) -> Step:
        self.state, reward, terminated, _, info = self.sample(self.state, action)
        self._steps_taken += 1
        truncated = self._steps_taken >= (self.max_episode_steps or math.inf)
        return self.state.copy(), reward, terminated, truncated, info

    def sample(self, state: Any, action: Any) -> Step:
        try:
            x, y = np.asarray(state, np.float64).tolist()
            is_point = math.isfinite(x + y)
        except (TypeError, ValueError):
            is_point = False
        if not is_point:
            raise UserError(f"the state must be two finite numbers, not {state!r}.")
        action = checked_index(action, self._n_actions, "action")
        following, reward, terminated = self._move(x, y, action)
        return np.array(following), reward, terminated, False, {}


def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def tent(distance: Any, width: float) -> Any:
    """max(0, 1 − distance / width), for a float or an array."""
    height = 1 - distance / width
    return (height + abs(height)) / 2
