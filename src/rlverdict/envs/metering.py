"""Reading the task's own rewards and episode ends from beneath wrappers that change them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from rlverdict.common.errors import UserError
from rlverdict.envs.layers import AddedWrapper

Step = tuple[Any, Any, bool, bool, dict[str, Any]]

TASK_STEP = "rlverdict.task_step"
"""The key of a `TaskStep` in the `info` of a training environment."""


class TaskStep(NamedTuple):
    """What the task did during one of the agent's steps, and during any reset before it."""

    reward: float
    is_over: bool
    last_reward: float | None
    """Not None if the task was reset in mid-episode: the rest of that episode's reward."""


def as_number(reward: Any) -> float:
    """A reward may be an array or a tensor of one element."""
    return float(reward.item() if hasattr(reward, "item") else reward)


class Meter(AddedWrapper):
    """Adds up the rewards that pass through it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.unread_reward = 0.0
        self.unread_end: float | None = None
        self.has_ended = False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.unread_end = (self.unread_end or 0.0) + self.unread_reward
        self.unread_reward, self.has_ended = 0.0, False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        step = _, reward, terminated, truncated, _ = self.env.step(action)
        self.unread_reward += as_number(reward)
        self.has_ended |= bool(terminated or truncated)
        return step


class Metered(AddedWrapper):
    """For training: changes nothing, but tells in `info` what the meter beneath it read."""

    def __init__(self, env: gym.Env, meter: Meter, later: Sequence[gym.Wrapper]) -> None:
        """`later` are wrappers that belong to the task, though they lie above the meter."""
        super().__init__(env)
        self._meter = meter
        self._rewarders = [each for each in later if isinstance(each, gym.RewardWrapper)]
        self._limits: list[Any] = [
            each for each in later if isinstance(each, gym.wrappers.TimeLimit)
        ]

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        meter = self._meter
        own = meter.unread_reward
        for wrapper in self._rewarders:
            own = as_number(wrapper.reward(own))
        is_late = any(each._elapsed_steps >= each._max_episode_steps for each in self._limits)
        told = TaskStep(own, meter.has_ended or is_late, meter.unread_end)
        meter.unread_reward, meter.unread_end = 0.0, None
        return observation, reward, terminated, truncated, {**info, TASK_STEP: told}


class EpisodeKeeper(AddedWrapper):
    """Beneath `TaskEpisodes`: one episode of the task goes on, whatever is reset above it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.step_limit: int | None = None
        self.unread_reward, self.ending = 0.0, (False, False)
        self.ignores_reset = False
        self.asked: dict[str, Any] = {}
        """The scorer's seed and options, in whose place a curriculum would put its own."""
        self._latest: tuple[Any, dict[str, Any]] = (None, {})
        self._steps = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if not self.ignores_reset:
            self._latest = self.env.reset(**self.asked)
            self.asked.pop("seed", None)  # a wrapper may reset twice
            self.unread_reward, self.ending, self._steps = 0.0, (False, False), 0
        return self._latest

    def step(self, action: Any) -> Step:
        reward: Any = 0.0
        if not any(self.ending):
            observation, reward, terminated, truncated, info = self.env.step(action)
            self._latest, self._steps = (observation, info), self._steps + 1
            self.unread_reward += as_number(reward)
            self.ending = bool(terminated), bool(truncated) or self._steps == self.step_limit
        return self._latest[0], reward, *self.ending, self._latest[1]


class TaskEpisodes(AddedWrapper):
    """For scoring: the observations of the wrappers beneath it, with the rewards and episode ends
    of the task. A wrapper that ends an episode early, as at a lost life, is reset and plays on."""

    def __init__(self, env: gym.Env, keeper: EpisodeKeeper) -> None:
        super().__init__(env)
        self._keeper = keeper

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._keeper.ending = False, True  # or a wrapper for lives would only start the next one
        self._keeper.asked = dict(kwargs)
        answer = self.env.reset(**kwargs)
        if any(self._keeper.ending):
            raise UserError(f"{self.env} cannot be scored: its reset started no new episode.")
        return answer

    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        keeper = self._keeper
        if (terminated or truncated) and not any(keeper.ending):
            keeper.ignores_reset = True
            observation, _ = self.env.reset()
            keeper.ignores_reset = False
        reward, keeper.unread_reward = keeper.unread_reward, 0.0
        return observation, reward, *keeper.ending, info
