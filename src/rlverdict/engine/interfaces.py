"""Whether a user's environment and agent have the methods, and give the values, that runs need.

Only the form of what they return is judged. An exception of their own is left to the runs, which
record it with its traceback.
"""

import copy
import inspect
import reprlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.autograd import graph_caution
from rlverdict.agents.base import Agent
from rlverdict.common.errors import UserError
from rlverdict.common.randomness import borrowed_globals
from rlverdict.common.wording import listed
from rlverdict.engine import building
from rlverdict.engine.jobs import rollouts
from rlverdict.envs.layers import AddedWrapper
from rlverdict.envs.metering import as_number
from rlverdict.envs.probing import Profile

_PROBED_STEPS = 3  # few, since a simulator may be slow
_TESTED_PACKAGES = ("gymnasium.", "rlverdict.", "ale_py.")
_ADDED = (AddedWrapper, gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
_RESET = "reset(self, *, seed=None, options=None), returning (observation, info)"
_STEP = "step(self, action), returning (observation, reward, terminated, truncated, info)"
_NAMES_FOR_LEARN = ("learn", "update", "train", "observe", "step")


@contextmanager
def quietly() -> Iterator[None]:
    """For trying things out: the runs will give the warnings, and their draws must not move."""
    with warnings.catch_warnings(action="ignore"), borrowed_globals(0):
        yield


def check_environment(env: gym.Env) -> list[str]:
    """Refuses an environment that is not Gymnasium's, and returns cautions."""
    own = env.unwrapped
    name = type(own).__name__
    if type(own).__module__.startswith(_TESTED_PACKAGES):
        return []
    if not _can_be_called(own.reset, seed=0):
        raise UserError(f"{name} follows the old Gym interface. It needs {_RESET}, and {_STEP}.")
    while isinstance(env, _ADDED):  # they would trip over a fault before we could name it
        env = env.env
    if type(own).reset is gym.Env.reset or not _can_be_called(env.reset, seed=0, options=None):
        raise UserError(f"{name} needs a method {_RESET}.")
    if type(own).step is gym.Env.step or not _can_be_called(env.step, None):
        raise UserError(f"{name} needs a method {_STEP}.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            example = f"self.{space} = gymnasium.spaces.Discrete(4)"
            raise UserError(f"{name} needs a Gymnasium space, such as {example}.")
    try:
        strays = [
            each for each in _observations(env, name) if _misfits(each, env.observation_space)
        ]
    except UserError:
        raise
    except Exception:
        return []
    return [
        f"the observation {reprlib.repr(s)} does not fit {env.observation_space}."
        for s in strays[:1]
    ]


def _observations(env: gym.Env, name: str) -> Iterator[Any]:
    env.action_space.seed(0)
    yield copy.deepcopy(_unpacked(env.reset(seed=0), 2, f"{name} needs {_RESET}")[0])
    for _ in range(_PROBED_STEPS):
        returned = _unpacked(env.step(env.action_space.sample()), 5, f"{name} needs {_STEP}")
        observation, reward, terminated, truncated, _ = returned
        try:
            as_number(reward)
        except (TypeError, ValueError, RuntimeError):
            found = reprlib.repr(reward)
            raise UserError(f"{name}.step gave the reward {found}; it must be a number.") from None
        yield copy.deepcopy(observation)
        if terminated or truncated:
            break


def _unpacked(returned: Any, count: int, need: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != count:
        raise UserError(f"{need}, but it returned {reprlib.repr(returned)}.")
    return returned


def cautions_about(profile: Profile) -> list[str]:
    """About an environment's randomness."""
    cure = "Call super().reset(seed=seed) in reset, and draw from self.np_random."
    cautions = {
        f"it ignores the seed given to reset, so each run seeds {listed(profile.unseeded)} for "
        f"it. {cure}": profile.unseeded,
        "it fixes a global random generator, which agents draw from too, so each run seeds that "
        f"again afterwards. {cure}": profile.fixing,
        "it is random in the same way under every seed, so its runs are not independent, and no "
        f"winner will be named. {cure}": profile.is_always_alike,
        "two copies with one seed behaved differently, so results will not repeat. "
        f"{cure}": not profile.repeats,
    }
    return [caution for caution, applies in cautions.items() if applies]


def _misfits(observation: Any, space: gym.Space) -> bool:
    """Loose bounds and dtypes are common and harmless, so `space.contains` is too strict."""
    if isinstance(space, gym.spaces.Discrete) and isinstance(observation, int | np.integer):
        return not space.contains(int(observation))
    if isinstance(space, gym.spaces.Box | gym.spaces.Discrete):
        shape = np.asarray(observation, dtype=object).shape
        return shape != space.shape and (shape, space.shape) != ((), (1,))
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
