"""From the ways to name an environment to a function that makes fresh copies of it."""

import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.envs.layers import layers

EnvFactory = Callable[[], gym.Env]


def registered_spec(env_id: str) -> gym.envs.registration.EnvSpec:
    """Gymnasium's record of an id, in any letter case; `module:Id-v0` imports the module first."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            with users_code_from_source():
                importlib.import_module(module)
        except ImportError as error:
            raise UserError(f"'{env_id}' needs the module '{module}': {error}.") from None
    if name in gym.registry:
        return gym.registry[name]
    if known := {known.casefold(): known for known in gym.registry}.get(name.casefold()):
        return gym.registry[known]
    unversioned = name.casefold().rsplit("-v", 1)[0]
    versions = [
        known
        for known, spec in gym.registry.items()
        if unversioned in (spec.name.casefold(), f"{spec.namespace}/{spec.name}".casefold())
    ]
    versions.sort(key=lambda known: ("/" not in known, known))
    hint = f"Did you mean '{versions[-1]}'?" if versions else did_you_mean(name, gym.registry)
    cure = hint or "If a package registers it, write package:Id-v0."
    raise UserError(f"Gymnasium knows no environment '{name}'. {cure}")


def gym_make(id: str, **params: Any) -> gym.Env:
    """`gymnasium.make`, with a suggestion for a misspelt id."""
    return gym.make(registered_spec(id).id, **{"disable_env_checker": True, **params})


def env_factory(env: Any) -> EnvFactory:
    """Takes an instance (which is copied), an id, a constructor, or `(constructor, kwargs)`."""
    if isinstance(env, gym.Env):
        return partial(copy.deepcopy, env)
    if isinstance(env, str):
        return partial(gym_make, env)
    if isinstance(env, tuple | list) and len(env) == 2:
        return partial(import_dotted(env[0]), **(env[1] or {}))
    if callable(env):
        return env
    raise UserError(
        f"{env!r} is not an environment. Give a gymnasium.Env, an id or (constructor, kwargs)."
    )


def time_limit(env: gym.Env) -> int | None:
    """The number of steps after which `env` truncates an episode, if it declares one."""
    *wrappers, core = layers(env)
    limits = [w._max_episode_steps for w in wrappers if isinstance(w, gym.wrappers.TimeLimit)]
    limits.append(getattr(core, "max_episode_steps", 0))
    return min((int(limit) for limit in limits if limit), default=None)
