"""What wrappers have learnt: taking it, putting it back, and applying it for a stored policy."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.common.dotted import describe_exception
from rlverdict.common.errors import UserError
from rlverdict.envs.layers import layers
from rlverdict.envs.roles import arguments_of, sorted_out, stacked_on

State = dict[str, Any]

_STATISTICS = ("mean", "var", "count")


def state_of(wrapper: gym.Wrapper) -> State:
    """A copy of its own attributes, except environments and what cannot be copied."""
    if type(wrapper) is gym.wrappers.NormalizeObservation:  # arrays, so that it needs no pickle
        return {name: np.array(getattr(wrapper.obs_rms, name)) for name in _STATISTICS}
    state, chain = {}, {id(each): each for each in layers(wrapper)}
    for name, value in arguments_of(wrapper).items():
        is_its_method = getattr(value, "__self__", None) is wrapper
        if not (is_its_method or isinstance(value, gym.Env | gym.Space | FunctionType | type)):
            with suppress(Exception):  # a file or a lock, which a new wrapper has too
                state[name] = copy.deepcopy(value, dict(chain))
    return state


def set_state(wrapper: gym.Wrapper, state: Mapping[str, Any]) -> None:
    owner: Any = wrapper
    if type(wrapper) is gym.wrappers.NormalizeObservation:
        owner = wrapper.obs_rms = copy.copy(wrapper.obs_rms)
    vars(owner).update(copy.deepcopy(state, {id(each): each for each in layers(wrapper)}))


def learnt_by(env: gym.Env, rewards_too: bool = False) -> dict[int, State]:
    """The state of each wrapper that learns from the observations for the policy, by position."""
    return {
        index: state_of(each.wrapper)
        for index, each in enumerate(sorted_out(env))
        if (each.is_of_policy and each.behaviour.learns_observations)
        or (rewards_too and each.behaviour.learns_rewards)
    }


class _Feed(gym.Env):
    """Shows the observation that it was given."""

    def __init__(self, like: gym.Env) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.shown: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.shown, 0.0, False, False, {}


class PolicyWrappers:
    """From the task's observations to those that a policy was trained on.

    Statistics are frozen where the wrapper has Gymnasium's switch for that. Any other wrapper
    starts each episode from the state that was stored.
    """

    def __init__(self, env: gym.Env, learnt: Mapping[int, State]) -> None:
        """It works on copies of the wrappers of `env`, a training environment."""
        own = {k: each.wrapper for k, each in enumerate(sorted_out(env)) if each.is_of_policy}
        self.wrappers = list(map(_twin_of, own.values()))
        self._states = [learnt.get(index) or state_of(each) for index, each in own.items()]
        self.feed = _Feed(self.wrappers[0].env)
        self._outermost = stacked_on(self.feed, self.wrappers)
        self.last_action: Any = None
        self._has_started = False
        self.restore()

    def restore(self) -> None:
        for wrapper, state in zip(self.wrappers, self._states, strict=True):
            # Its generator goes on, or every episode would get the same noise.
            kept = {k: v for k, v in vars(wrapper).items() if _is_random(v) and self._has_started}
            set_state(wrapper, {**state, **kept})
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False

    def observe(self, observation: Any, h: int) -> Any:
        self.feed.shown = observation
        try:
            if h and self._has_started:
                return self._outermost.step(self.last_action)[0]
            self.restore()
            self._has_started = True
            return self._outermost.reset()[0]
        except Exception as error:
            first, names = self.wrappers[0], ", ".join(type(w).__name__ for w in self.wrappers)
            raise UserError(
                f"the wrappers that are stored with the policy ({names}) get only observations, "
                f"and raised {describe_exception(error)}. Put any that needs the environment "
                f"itself before {type(first).__name__}, or give that one `role: task`."
            ) from error


def _twin_of(wrapper: Any) -> Any:
    twin = copy.copy(wrapper)
    for name, value in vars(wrapper).items():
        if isinstance(value, MethodType) and value.__self__ is wrapper:
            setattr(twin, name, MethodType(value.__func__, twin))
    return twin


def _is_random(value: Any) -> bool:
    return type(value).__name__ in ("Generator", "RandomState", "Random")
