"""Whether a user's environment and agent have the methods, and give the values, that runs need.

Only the form of what they return is judged. An exception of their own is left to the runs, which
record it with its traceback.
"""

import copy
import inspect
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlverdict.agents.autograd import graph_caution
from rlverdict.agents.base import Agent
from rlverdict.common.errors import UserError
from rlverdict.engine import building
from rlverdict.engine.jobs import rollouts

_PROBED_STEPS = 3  # few, since a simulator may be slow
_TESTED_PACKAGES = ("gymnasium.", "rlverdict.", "ale_py.")
_ADDED_BY_MAKE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
_RESET = "reset(self, *, seed=None, options=None), returning (observation, info)"
_STEP = "step(self, action), returning (observation, reward, terminated, truncated, info)"
_NAMES_FOR_LEARN = ("learn", "update", "train", "observe", "step")


class ProbeResult(NamedTuple):
    """What an environment did in a few steps from a seeded reset."""

    observations: list[Any]
    rewards: list[float]
    generator_state: Any


def probe_environment(env: gym.Env, seed: int) -> ProbeResult | None:
    """Refuses an environment that is not Gymnasium's. None if it was not, or cannot be, tried."""
    own = env.unwrapped
    name = type(own).__name__
    if type(own).__module__.startswith(_TESTED_PACKAGES):
        return None
    if not _can_be_called(own.reset, seed=seed):
        raise UserError(f"{name} follows the old Gym interface. It needs {_RESET}, and {_STEP}.")
    while isinstance(env, _ADDED_BY_MAKE):  # they would trip over a fault before we could name it
        env = env.env
    if type(own).reset is gym.Env.reset or not _can_be_called(env.reset, seed=seed, options=None):
        raise UserError(f"{name} needs a method {_RESET}.")
    if type(own).step is gym.Env.step or not _can_be_called(env.step, None):
        raise UserError(f"{name} needs a method {_STEP}.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            example = f"self.{space} = gymnasium.spaces.Discrete(4)"
            raise UserError(f"{name} needs a Gymnasium space, such as {example}.")
    try:
        return _trace(env, name, seed)
    except UserError:
        raise
    except Exception:
        return None


def _trace(env: gym.Env, name: str, seed: int) -> ProbeResult:
    env.action_space.seed(seed)
    observation, _ = _unpacked(env.reset(seed=seed), 2, f"{name} needs {_RESET}")
    observations, rewards = [copy.deepcopy(observation)], []
    for _ in range(_PROBED_STEPS):
        returned = _unpacked(env.step(env.action_space.sample()), 5, f"{name} needs {_STEP}")
        observation, reward, terminated, truncated, _ = returned
        try:
            rewards.append(float(reward))
        except (TypeError, ValueError):
            found = reprlib.repr(reward)
            raise UserError(f"{name}.step gave the reward {found}; it must be a number.") from None
        observations.append(copy.deepcopy(observation))
        if terminated or truncated:
            break
    generator = env.unwrapped._np_random  # `np_random` would make one where none is used
    return ProbeResult(observations, rewards, generator and generator.bit_generator.state)


def _unpacked(returned: Any, count: int, need: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != count:
        raise UserError(f"{need}, but it returned {reprlib.repr(returned)}.")
    return returned


def environment_cautions(env: gym.Env, traces: Sequence[ProbeResult | None]) -> list[str]:
    """`traces` come from copies of `env`, given the same seed and actions."""
    first, last = traces[0], traces[-1]
    if first is None:
        return []
    cautions = []
    with suppress(Exception):  # observations of a kind that NumPy cannot compare
        if strays := [each for each in first.observations if _misfits(each, env.observation_space)]:
            found = reprlib.repr(strays[0])
            cautions.append(f"the observation {found} does not fit {env.observation_space}.")
        # A trace that holds a NaN differs even from itself.
        if last and _are_alike(first, first) and not _are_alike(first, last):
            cautions.append(
                "two copies with one seed behaved differently, so results will not repeat. Call "
                "super().reset(seed=seed) in reset, and draw from self.np_random."
            )
    return cautions


def _are_alike(one: ProbeResult, other: ProbeResult) -> bool:
    return data_equivalence(tuple(one), tuple(other))


def _misfits(observation: Any, space: gym.Space) -> bool:
    """Loose bounds and dtypes are common and harmless, so `space.contains` is too strict."""
    if isinstance(space, gym.spaces.Discrete) and isinstance(observation, int | np.integer):
        return not space.contains(int(observation))
    if isinstance(space, gym.spaces.Box | gym.spaces.Discrete):
        return np.asarray(observation, dtype=object).shape != space.shape
    return False


def check_agent_methods(agent: Agent) -> list[str]:
    """Refuses an agent that the loop could not call, and returns cautions."""
    cls, name = type(agent), type(agent).__name__
    if agent.history is not agent.env.history:
        raise UserError(f"{name} replaces self.history, which records training. Use another name.")
    in_shared_loop = building.can_pause(cls) and not building.overrides(cls, "advance")
    if in_shared_loop and not (building.overrides(cls, "act") and _can_be_called(agent.act, 0, 0)):
        raise UserError(f"{name} needs a method act(self, observation, h).")
    if not building.overrides(cls, "policy"):
        raise UserError(f"{name} needs a method policy(self, observation, h).")
    if not in_shared_loop or cls.__module__.startswith("rlverdict."):
        return []
    if not _can_be_called(agent.learn, None):
        raise UserError(f"{name} needs a method learn(self, transition), with that one argument.")
    for method, choose in (("policy", rollouts.policy_of), ("act", lambda *_: agent.act)):
        action: Any = 0
        with suppress(Exception):
            action = choose(agent, {})(agent.env.observe(), 0)
        if action is None:  # which many environments would take for some action
            raise UserError(f"{name}.{method} gave None. End it with `return action`.")
    cautions = [] if building.overrides(cls, "learn") else _misnamed_learn(cls)
    return [*cautions, *filter(None, [graph_caution(agent)])]


def _misnamed_learn(cls: type[Agent]) -> list[str]:
    """A fixed policy rightly has no `learn`, so only a likely stand-in draws a caution."""
    if building.overrides(cls, "end_episode"):
        return []
    methods = (name for name in dir(cls) if callable(getattr(cls, name, None)))
    for method in methods:
        if not hasattr(Agent, method) and get_close_matches(method, _NAMES_FOR_LEARN, cutoff=0.75):
            return [
                f"{cls.__name__} has no method learn(self, transition), so it learns nothing. "
                f"Is '{method}' meant to be that?"
            ]
    return []


def _can_be_called(method: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True
