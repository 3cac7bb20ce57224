"""Tiny tasks whose best action shows how an agent treats the end of an episode."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

_LONGEST_EPISODE = 20


class Probe(gym.Env):
    """At the start there are two choices: to stay, and to cash in."""

    reward_range = (0.0, 1.0)
    max_episode_steps = _LONGEST_EPISODE

    def __init__(self, box_observations: bool, box_actions: bool) -> None:
        self.observation_space = Box(0, 1, (1,)) if box_observations else Discrete(2)
        self.action_space = Box(-1, 1, (1,)) if box_actions else Discrete(2)
        self.h = self.state = 0

    def outcome(self, stays: bool) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminates or is cut."""
        raise NotImplementedError

    def observation_of(self, state: int) -> Any:
        return (
            np.full(1, 1 - state, np.float32) if isinstance(self.observation_space, Box) else state
        )

    @staticmethod
    def is_stay(action: Any) -> bool:
        return bool(np.ravel(action)[0] > 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.h = self.state = 0
        return self.observation_of(0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.h += 1
        reward, terminated, is_cut = self.outcome(self.is_stay(action))
        truncated = not terminated and (is_cut or self.h >= _LONGEST_EPISODE)
        return self.observation_of(self.state), reward, terminated, truncated, {}


class StayingIsUseless(Probe):
    """A control that any learner passes: cashing in pays 1, staying 0, and both terminate."""

    def outcome(self, stays: bool) -> tuple[float, bool, bool]:
        return float(not stays), True, False


class StayingPaysLater(Probe):
    """A control for looking ahead, with no termination: cashing in pays 0.2 at once, and staying
    pays 1 a step later."""

    def outcome(self, stays: bool) -> tuple[float, bool, bool]:
        reward = 1.0 if self.state else 0.2 * (not stays)
        self.state = int(stays and not self.state)
        return reward, False, False


class CashingTerminates(Probe):
    """Cashing in pays 1 and terminates. Staying pays 0.5 and goes on, so it is worth
    0.5 / (1 − γ), which is more for any γ above 0.5. An agent that looks past a termination
    cashes in, since that then seems to pay 1 for ever."""

    def outcome(self, stays: bool) -> tuple[float, bool, bool]:
        return (0.5, False, False) if stays else (1.0, True, False)


class StayingIsCut(CashingTerminates):
    """A time limit also cuts three stays in four. An agent that takes a cut for the end values
    staying at 0.5 + γ/4, and cashes in."""

    def outcome(self, stays: bool) -> tuple[float, bool, bool]:
        reward, terminated, _ = super().outcome(stays)
        return reward, terminated, self.np_random.random() < 0.75
