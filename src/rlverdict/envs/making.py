"""From the ways to name an environment to a function that makes fresh copies of it."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.envs import simulators
from rlverdict.envs.copying import copy_env
from rlverdict.envs.layers import layers

EnvFactory = Callable[[], gym.Env]


def registered_spec(env_id: str) -> gym.envs.registration.EnvSpec:
    """Gymnasium's record of an id, in any letter case; `module:Id-v0` imports the module first."""
    module, _, name = env_id.rpartition(":")
    if module:
        simulators.require_extra(module, name)
        try:
            with users_code_from_source():
                importlib.import_module(module)
        except ImportError as error:
            raise UserError(f"'{env_id}' needs the module '{module}': {error}.") from None
    if name not in gym.registry:
        simulators.register_family(name)
    spec = gym.registry.get(name)
    spec = spec or next(
        (s for id, s in gym.registry.items() if id.casefold() == name.casefold()), None
    )
    if spec and not _is_retired(spec):
        return spec
    unversioned = name.casefold().rsplit("-v", 1)[0]
    versions = [
        known
        for known, spec in gym.registry.items()
        if unversioned in (spec.name.casefold(), f"{spec.namespace}/{spec.name}".casefold())
        and not _is_retired(spec)
    ]
    versions.sort(key=lambda known: ("/" not in known, known))
    hint = f"Did you mean '{versions[-1]}'?" if versions else did_you_mean(name, gym.registry)
    version = name.rpartition("-v")[2]
    if versions and version.isdigit() and int(version) < (gym.registry[versions[-1]].version or 0):
        hint = f"It no longer runs that version. {hint}"
    cure = hint or "If a package registers it, write package:Id-v0."
    raise UserError(f"Gymnasium knows no environment '{name}'. {cure}")


def _is_retired(spec: gym.envs.registration.EnvSpec) -> bool:
    """MuJoCo's v2 and v3 are registered only to raise an error."""
    return getattr(spec.entry_point, "__name__", None) == "_raise_mujoco_py_error"


def gym_make(id: str, **params: Any) -> gym.Env:
    """`gymnasium.make`, which also finds the ids of Atari, MinAtar and MiniGrid, and has a
    suggestion for a misspelt id."""
    spec = registered_spec(id)
    simulators.require_extra(spec.entry_point, spec.id)
    simulators.redirect_warnings(spec.entry_point)
    # By its id, Gymnasium would call the versions out of date on which results are published.
    return simulators.repeatable(gym.make(spec, **{"disable_env_checker": True, **params}))


def env_factory(env: Any) -> EnvFactory:
    """Takes an instance (which is copied), an id, a constructor, or `(constructor, kwargs)`."""
    if isinstance(env, gym.Env):
        return partial(_prepared, copy_env, env)
    if isinstance(env, str):
        return partial(_prepared, gym_make, env)
    if isinstance(env, tuple | list) and len(env) == 2:
        return partial(import_dotted(env[0]), **(env[1] or {}))
    if callable(env):
        return env
    raise UserError(
        f"{env!r} is not an environment. Give a gymnasium.Env, an id or (constructor, kwargs)."
    )


def _prepared(make: Callable[[Any], gym.Env], source: Any) -> gym.Env:
    return simulators.prepared(make(source))


def time_limit(env: gym.Env) -> int | None:
    """The number of steps after which `env` truncates an episode, if it declares one."""
    *wrappers, core = layers(env)
    limits = [w._max_episode_steps for w in wrappers if isinstance(w, gym.wrappers.TimeLimit)]
    limits += [getattr(core, "max_episode_steps", 0), simulators.own_step_limit(core) or 0]
    return min((int(limit) for limit in limits if limit), default=None)
