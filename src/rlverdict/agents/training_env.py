"""The environment as an agent sees it while it trains."""

import copy
import math
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.history import Diverged, History, StepRecord
from rlverdict.envs.masks import Mask, mask_after_step, mask_of
from rlverdict.envs.metering import TASK_STEP, as_number
from rlverdict.envs.roles import wrappers_of
from rlverdict.envs.wrapper_state import State, set_state

CUT_SHORT = (
    "A wrapper ends its training episodes before the task's are over, so its training curves show "
    "the reward of those shorter episodes."
)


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
    and `play`, or Gymnasium's `reset` and `step`; both are recorded. Under wrappers that only help
    learning, the agent gets their rewards and episodes, and the history gets the task's.
    """

    answers_ahead: deque[Any] | None = None
    """What `env` has already answered to the next resets and steps; see `distant_env`."""
    action_mask: Mask | None = None
    """The actions allowed after the latest reset or step; None if the environment does not say."""
    earlier_steps = 0
    """Those of the task's episode before the agent's began, as in earlier lives of a game."""
    learnt_by_wrappers: Mapping[int, State] = {}
    """As of the last checkpoint, for an environment that cannot be saved itself."""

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
        self.action_mask = mask_of(self.env, info)
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.answers_ahead:
            answer = self._take_answer()
        else:  # with a copy, since an environment may change it in place
            answer = self.env.step(action if type(action) is int else _copy_of(action))
        observation, raw_reward, terminated, truncated, info = answer
        told = info.get(TASK_STEP) if type(info) is dict else None
        if told and told.last_reward is not None and self.earlier_steps:
            # A wrapper ended the last episode, and the task was then reset.
            self.episode_return += told.last_reward
            warnings.warn(CUT_SHORT, stacklevel=1)
            self._record_episode()
        self.history.steps += 1
        reward = checked_reward(raw_reward)
        counted = checked_reward(told.reward) if told else reward
        self.observation = observation = checked_copy(observation, "observation")
        self.action_mask = mask_after_step(self.env, info, self.action_mask)
        if self.history.step_records is not None:
            step, is_last = self.earlier_steps + self.h, terminated and (not told or told.is_over)
            self.episode_records.append(StepRecord(step, _copy_of(action), counted, bool(is_last)))
        self.h += 1
        self.episode_return += counted
        if truncated and told and not told.is_over:
            warnings.warn(CUT_SHORT, stacklevel=1)
        truncated = truncated or self.h == self.horizon
        if truncated or (terminated and (not told or told.is_over)):
            self._finish_episode()
        elif terminated:
            self.observation, self.h, self.earlier_steps = None, 0, self.earlier_steps + self.h
        return observation, reward, bool(terminated), bool(truncated), info

    def replace(self, env: gym.Env, seed: int) -> None:
        """Go on in a fresh `env`, dropping the episode in progress."""
        self.env, self.first_seed, self.answers_ahead = env, seed, None
        env.action_space.seed(seed + 1)
        for index, state in self.learnt_by_wrappers.items():
            set_state(wrappers_of(env)[index], state)
        self._forget_episode()

    def _take_answer(self) -> Any:
        return returned(self.answers_ahead.popleft()) if self.answers_ahead else None

    def _finish_episode(self) -> None:
        self._record_episode()
        self._forget_episode()

    def _record_episode(self) -> None:
        self.history.add_episode(self.episode_return, self.earlier_steps + self.h)
        if self.history.step_records is not None:
            self.history.step_records.append(self.episode_records)
        self.earlier_steps, self.episode_return, self.episode_records = 0, 0.0, []

    def _forget_episode(self) -> None:
        self.observation, self.h = None, 0
        self.earlier_steps, self.episode_return, self.episode_records = 0, 0.0, []


def _copy_of(action: Any) -> Any:
    if isinstance(action, np.ndarray):
        return action.copy()
    return copy.deepcopy(action) if isinstance(action, dict | list | tuple) else action


def returned(answer: Any) -> Any:
    """An answer from another process, where an exception travels as a value."""
    if isinstance(answer, Exception):
        raise answer
    return answer


def checked_reward(reward: Any) -> float:
    value = reward if type(reward) is float else as_number(reward)
    if not math.isfinite(value):
        raise Diverged(f"the environment gave a reward of {value}")
    return value


def finite(array: NDArray[Any], otherwise: str) -> NDArray[Any]:
    if 0 in np.isfinite(array).tobytes():  # in a third of the time of `all`
        raise Diverged(otherwise)
    return array


def checked_copy(value: Any, what: str) -> Any:
    """A finite `value` that the environment can no longer change in place."""
    if isinstance(value, int):
        return value
    if isinstance(value, np.ndarray | float | np.floating):
        array = np.asarray(value)
        if array.dtype.kind == "f":
            finite(array, f"an {what} holds a NaN or an infinite number")
        return value.copy() if isinstance(value, np.ndarray) else value
    if isinstance(value, Mapping):
        return {key: checked_copy(part, what) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(checked_copy(part, what) for part in value)
    return value
