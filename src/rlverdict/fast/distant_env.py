"""Copies of the environment that live in other processes, and so can step at the same time.

They run ahead of the agent by a step, or by many where they can be sent its policy. The agent
still chooses every action and hears of every step in the usual order, so what is learnt stays the
same.
"""

import pickle
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import cloudpickle
import gymnasium as gym

from rlverdict.agents.training_env import TrainingEnv, returned
from rlverdict.common.errors import UserError
from rlverdict.envs.copying import forgets_when_pickled
from rlverdict.envs.making import time_limit
from rlverdict.envs.masks import mask_of
from rlverdict.envs.metering import TASK_STEP

Call = Callable[[gym.Env], Any]
Ask = Callable[[Mapping[int, Call]], Mapping[int, Any]]
"""Makes a call on each of some numbered copies at once. An exception comes back as the answer."""


class DistantEnv(gym.Env):
    """A proxy for a copy. It pickles as the real one does."""

    def __init__(self, like: gym.Env, copy: int, ask: Ask) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.max_episode_steps = time_limit(like)
        self.copy, self.ask = copy, ask

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call(partial(answer_reset, seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._call(partial(answer_step, action=action))

    def get_wrapper_attr(self, name: str) -> Any:
        is_method, value = self._call(partial(_attribute, name=name))
        if is_method:
            return lambda *args, **kwargs: self._call(
                lambda env: env.get_wrapper_attr(name)(*args, **kwargs)
            )
        return value

    def has_wrapper_attr(self, name: str) -> bool:
        return self._call(lambda env: env.has_wrapper_attr(name))

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return self._call(lambda env: env.set_wrapper_attr(name, value, force=force))

    @property
    def unwrapped(self) -> NoReturn:
        raise UserError(
            "with n_actors the environment is in another process, out of reach of `unwrapped`. "
            "Use its methods, get_wrapper_attr or set_wrapper_attr."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._call(whole_pickle),)

    def _call(self, call: Call) -> Any:
        return returned(self.ask({self.copy: call})[self.copy])


def reset_ahead(envs: Iterable[TrainingEnv]) -> None:
    """Start an episode in all the distant copies that need one."""
    _work_ahead(
        {e: partial(answer_reset, seed=e.first_seed) for e in envs if e.observation is None}
    )


def step_ahead(envs: Sequence[TrainingEnv], actions: Iterable[Any]) -> None:
    """Take in all the distant copies the steps that the agent is about to play."""
    _work_ahead({e: partial(answer_step, action=a) for e, a in zip(envs, actions, strict=False)})


def play_ahead(calls: Mapping[TrainingEnv, Call]) -> None:
    """Each call plays many steps of a distant copy, and returns a list of their answers."""
    for env, answers in _ask_idle(calls).items():
        env.answers_ahead = deque([answers] if isinstance(answers, Exception) else answers)


def whole_pickle(env: gym.Env) -> bytes:
    if forgets_when_pickled(env):
        raise pickle.PicklingError("this environment's pickle leaves out its state")
    return cloudpickle.dumps(env)


def sendable(error: Exception) -> Exception:
    try:
        sent: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        sent = RuntimeError(f"{type(error).__name__}: {error}")
    sent.add_note("In an actor:\n" + "".join(traceback.format_exception(error)))
    return sent


def _work_ahead(calls: Mapping[TrainingEnv, Call]) -> None:
    for env, answer in _ask_idle(calls).items():
        env.answers_ahead = deque([answer])


def _ask_idle(calls: Mapping[TrainingEnv, Call]) -> dict[TrainingEnv, Any]:
    """The answers of those distant copies that are not ahead of the agent already."""
    idle = {e: e.env for e in calls if isinstance(e.env, DistantEnv) and not e.answers_ahead}
    if not idle:
        return {}
    ask = next(iter(idle.values())).ask
    answers = ask({distant.copy: calls[env] for env, distant in idle.items()})
    return {env: answers[distant.copy] for env, distant in idle.items()}


def answer_reset(env: gym.Env, seed: int | None, options: dict[str, Any] | None = None) -> Any:
    observation, info = env.reset(seed=seed, options=options)
    return observation, _needed_of(env, info)


def answer_step(env: gym.Env, action: Any) -> Any:
    *answer, info = env.step(action)
    return *answer, _needed_of(env, info)


def _needed_of(env: gym.Env, info: Mapping[str, Any]) -> dict[str, Any]:
    """An `info` may hold anything, and the agents that use actors read no more than this."""
    needed = {"action_mask": mask_of(env, info), TASK_STEP: info.get(TASK_STEP)}
    return {key: value for key, value in needed.items() if value is not None}


def _attribute(env: gym.Env, name: str) -> tuple[bool, Any]:
    value = env.get_wrapper_attr(name)
    return (True, None) if callable(value) else (False, value)
