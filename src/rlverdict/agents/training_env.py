"""The environment as an agent sees it while it trains."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlverdict.agents.history import Diverged, History, StepRecord


class Transition(NamedTuple):
    """One step. After `terminated` the next value is 0; after `truncated`, `next_observation`
    is still the true next one and its value counts. `h` is the step's index in its episode."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    h: int


class TrainingEnv(gym.Wrapper):
    """Seeds the first reset, cuts episodes at `horizon`, refuses NaN, and writes the history.

    It remembers the episode in progress, so training can pause after any step. Use `observe`
    and `play`, or Gymnasium's `reset` and `step`; both are recorded.
    """

    answers_ahead: deque[Any] | None = None
    """What `env` has already answered to the next resets and steps; see `distant_env`."""

    def __init__(self, env: gym.Env, history: History, seed: int, horizon: int | None) -> None:
        super().__init__(env)
        self.history = history
        self.horizon = horizon
        self.first_seed: int | None = seed
        self.observation: Any = None  # None between episodes
        self.h = 0
        self.episode_return = 0.0
        self.episode_records: list[StepRecord] = []
        env.action_space.seed(seed + 1)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def observe(self) -> Any:
        """The observation to act on, starting an episode if none is in progress."""
        if self.observation is None:
            self.reset()
        return self.observation

    def play(self, action: Any) -> Transition:
        observation, h = self.observation, self.h
        following, reward, terminated, truncated, _ = self.step(action)
        return Transition(observation, action, reward, following, terminated, truncated, h)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self.h > 0:
            self._finish_episode()
        seed, self.first_seed = self.first_seed if seed is None else seed, None
        observation, info = self._take_answer() or self.env.reset(seed=seed, options=options)
        self.observation = checked_copy(observation, "observation")
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        answer = self._take_answer() if self.answers_ahead else self.env.step(action)
        observation, raw_reward, terminated, truncated, info = answer
        self.history.steps += 1
        reward = checked_reward(raw_reward)
        self.observation = observation = checked_copy(observation, "observation")
        if self.history.step_records is not None:
            taken = action.copy() if isinstance(action, np.ndarray) else action
            self.episode_records.append(StepRecord(self.h, taken, reward, bool(terminated)))
        self.h += 1
        self.episode_return += reward
        truncated = truncated or self.h == self.horizon
        if terminated or truncated:
            self._finish_episode()
        return observation, reward, bool(terminated), bool(truncated), info

    def replace(self, env: gym.Env, seed: int) -> None:
        """Go on in a fresh `env`, dropping the episode in progress."""
        self.env, self.first_seed, self.answers_ahead = env, seed, None
        env.action_space.seed(seed + 1)
        self._forget_episode()

    def _take_answer(self) -> Any:
        return returned(self.answers_ahead.popleft()) if self.answers_ahead else None

    def _finish_episode(self) -> None:
        self.history.add_episode(self.episode_return, self.h)
        if self.history.step_records is not None:
            self.history.step_records.append(self.episode_records)
        self._forget_episode()

    def _forget_episode(self) -> None:
        self.observation, self.h, self.episode_return = None, 0, 0.0
        self.episode_records = []


def returned(answer: Any) -> Any:
    """An answer from another process, where an exception travels as a value."""
    if isinstance(answer, Exception):
        raise answer
    return answer


def checked_reward(reward: Any) -> float:
    value = float(reward)
    if not math.isfinite(value):
        raise Diverged(f"the environment gave a reward of {value}")
    return value


def checked_copy(value: Any, what: str) -> Any:
    """A finite `value` that the environment can no longer change in place."""
    if isinstance(value, int):
        return value
    if isinstance(value, np.ndarray | float | np.floating):
        if np.result_type(value).kind == "f" and not np.isfinite(value).all():
            raise Diverged(f"an {what} holds a NaN or an infinite number")
        return value.copy() if isinstance(value, np.ndarray) else value
    if isinstance(value, Mapping):
        return {key: checked_copy(part, what) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(checked_copy(part, what) for part in value)
    return value
