"""A task with one state, whose best action shows how an agent treats the end of an episode."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

_LONGEST_EPISODE = 20


class StayOrCash(gym.Env):
    """Cashing in pays 1 and terminates. Staying pays 0.5 and goes on, so it is worth
    0.5 / (1 − γ), which is more for any γ above 0.5.

    A time limit cuts a stay with probability `cut`. At 0.75, an agent that takes a cut for the
    end values staying at 0.5 + γ/4 at most, and cashes in. So does one that looks past a
    termination, since cashing in then seems to pay 1 for ever.
    """

    reward_range = (0.0, 1.0)
    max_episode_steps = _LONGEST_EPISODE

    def __init__(
        self, box_observations: bool, box_actions: bool, cut: float, stay_pays: bool = True
    ) -> None:
        self.observation_space = Box(0, 1, (1,)) if box_observations else Discrete(1)
        self.action_space = Box(-1, 1, (1,)) if box_actions else Discrete(2)
        self.cut, self.stay_pays, self.h = cut, stay_pays, 0

    def observation(self) -> Any:
        return np.ones(1, np.float32) if isinstance(self.observation_space, Box) else 0

    @staticmethod
    def is_stay(action: Any) -> bool:
        return bool(np.ravel(action)[0] > 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.h = 0
        return self.observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.h += 1
        if not self.is_stay(action):
            return self.observation(), 1.0, True, False, {}
        if not self.stay_pays:
            return self.observation(), 0.0, True, False, {}
        is_cut = self.np_random.random() < self.cut or self.h >= _LONGEST_EPISODE
        return self.observation(), 0.5, False, is_cut, {}
