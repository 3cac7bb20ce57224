"""Building the environment that an `EnvSpec` names."""

import importlib
import sys
from collections.abc import Collection
from contextlib import closing
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.sb3.detection import import_with_extra, is_vectorised
from rlverdict.common.arguments import checked_arguments, match_arguments, parameters_of
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.envs import roles
from rlverdict.envs.layers import layers
from rlverdict.envs.making import gym_make, registered_spec
from rlverdict.envs.probing import Profile
from rlverdict.envs.seeding import seeded_construction
from rlverdict.envs.simulators import prepared

if TYPE_CHECKING:
    from rlverdict.config.environment import EnvSpec

_OPTIONS_OF_MAKE = ("max_episode_steps", "disable_env_checker", "render_mode")


def make(
    spec: "EnvSpec", profile: Profile, seed: int, for_scoring: bool, of_policy: Collection[int] = ()
) -> gym.Env:
    """A new environment; of a vectorised one, a single copy. `of_policy` holds the positions in
    `spec.wrappers` of those that a policy applies itself."""
    with seeded_construction(seed):
        spec, made_by = with_own_params(spec), dict[int, list[gym.Env]]()
        env, n_envs, n_applied = as_declared(spec, made_by)
        try:
            for layer in (layer for index in of_policy for layer in made_by.get(index, ())):
                roles.declare(layer, roles.POLICY)
            if isinstance(env, gym.Env):
                found = roles.sorted_out(env, profile.wrappers)
                env = profile.reseeded(
                    (roles.for_scoring if for_scoring else roles.for_training)(env, found)
                )
                if n_applied < len(spec.wrappers):
                    _refuse_statistics(found)
            for index in range(n_applied, len(spec.wrappers)):
                env = _wrapped(env, spec, index)
        except BaseException:
            env.close()
            raise
    if is_vectorised(type(env)):
        from rlverdict.agents.sb3.vectorised import OneCopy

        env = OneCopy(env, n_envs)
        _refuse_statistics(roles.sorted_out(env))
        return env
    # An id may be registered with a class. Importing its module makes that an input of the run.
    for module in (type(layer).__module__ for layer in layers(env)):
        if module in sys.modules and not module.startswith(("gymnasium.", "__main__")):
            importlib.import_module(module)
    return env


def shared_with_policy(scored: "EnvSpec", trained: "EnvSpec") -> list[int]:
    """The positions of the wrappers of `scored` that a policy from `trained` brings with it."""
    if scored.wrappers == trained.wrappers or not (scored.wrappers and trained.wrappers):
        return []
    profile, made_by = trained.profile, dict[int, list[gym.Env]]()
    with seeded_construction(0), closing(as_declared(with_own_params(trained), made_by)[0]) as env:
        found = roles.sorted_out(env, profile.wrappers) if isinstance(env, gym.Env) else []
    own = [each.wrapper for each in found if each.is_of_policy]
    brought, stay = list[Any](), list[Any]()
    for index, made in made_by.items():
        (brought if any(layer in own for layer in made) else stay).append(
            trained.wrappers[index].call
        )
    positions = []
    for index, call in enumerate(wrapper.call for wrapper in scored.wrappers):
        if call in stay:
            stay.remove(call)
        elif call in brought:
            positions.append(index)
    return positions


def with_own_params(spec: "EnvSpec") -> "EnvSpec":
    """A constructor may change its arguments in place."""
    wrappers = tuple(w.model_copy(update={"params": _copied(w.params)}) for w in spec.wrappers)
    return spec.model_copy(update={"params": _copied(spec.params), "wrappers": wrappers})


def as_declared(
    spec: "EnvSpec", made_by: dict[int, list[gym.Env]] | None = None
) -> tuple[Any, int, int]:
    """The environment under its wrappers, as far as the first vectorised one. Also the number of
    copies that it stands for, and of the wrappers that it has. `made_by` gets each one's layers."""
    env, n_envs = _bare(spec)
    for index, wrapper in enumerate(spec.wrappers):
        with under_key("wrappers", index):
            if is_vectorised(type(env)) or is_vectorised(wrapper.resolved()):
                return prepared(env), n_envs, index
        depth = len(layers(env))
        try:
            env = _wrapped(env, spec, index)
        except BaseException:
            env.close()
            raise
        if made_by is not None:
            made_by[index] = layers(env)[:-depth]
    return prepared(env), n_envs, len(spec.wrappers)


def _copied(value: Any) -> Any:
    """Only the containers: another object may be large, or meant to be shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_copied, value))
    return value.copy() if type(value) is np.ndarray else value


def _wrapped(env: Any, spec: "EnvSpec", index: int) -> Any:
    wrapper = spec.wrappers[index]
    with under_key("wrappers", index):
        wrap = wrapper.resolved()
        outer = wrap(_suited_to(wrap, env), **checked_arguments(wrap, wrapper.params, skip=1))
    if wrapper.role and isinstance(outer, gym.Env):
        for layer in layers(outer)[: -len(layers(env))]:
            roles.declare(layer, wrapper.role)
    return outer


def _bare(spec: "EnvSpec") -> tuple[Any, int]:
    entry_point = spec.entry_point()
    with under_key("id" if spec.id else "constructor"):
        constructor = import_with_extra(entry_point)
    with under_key("params"):
        if spec.id is None:
            env, n_envs = _constructed(constructor, checked_arguments(constructor, spec.params))
        else:
            parameters, takes_any = parameters_of(constructor)
            given = {**_copied(registered_spec(spec.id).kwargs), **spec.params}
            also = [*_OPTIONS_OF_MAKE, *(given if takes_any else ())]
            env, n_envs = gym_make(spec.id, **match_arguments(parameters, given, also)), 1
    if not (isinstance(env, gym.Env) or is_vectorised(type(env))):
        raise UserError(f"{spec.label} made a {type(env).__name__}, not a gymnasium.Env.")
    return env, n_envs


def _refuse_statistics(found: list[roles.Layer]) -> None:
    for each in (each for each in found if each.is_of_policy):
        raise UserError(
            f"{each.name} learns from the observations, and cannot be stored with the policy from "
            "inside a vectorised environment. Use VecNormalize in its place."
        )


def _constructed(constructor: Any, arguments: dict[str, Any]) -> tuple[Any, int]:
    """The environment, and the number of copies that it stands for if it is vectorised."""
    copies = parameters_of(constructor)[0].get("n_envs")
    if copies is None:
        return constructor(**arguments), 1
    n_envs = arguments.get("n_envs", copies.default)
    if not isinstance(n_envs, int) or n_envs < 1:
        raise SettingError(("n_envs",), f"should be a whole number from 1, but found {n_envs!r}.")
    if getattr(constructor, "__module__", "").startswith("stable_baselines3."):
        from rlverdict.agents.sb3.vectorised import constructor_arguments

        arguments = constructor_arguments(constructor, arguments)
    env = constructor(**{**arguments, "n_envs": 1})
    if isinstance(env, gym.Env) and n_envs > 1:  # the argument meant something else
        env.close()
        return constructor(**arguments), 1
    return env, n_envs


def _suited_to(wrap: Any, env: Any) -> Any:
    if is_vectorised(wrap) and isinstance(env, gym.Env):
        from rlverdict.agents.sb3.vectorised import vectorise

        return vectorise(env)
    if is_vectorised(type(env)) and isinstance(wrap, type) and issubclass(wrap, gym.Wrapper):
        raise UserError(
            f"{wrap.__name__} wraps a single environment, but this one is vectorised. "
            "Put it before the vectorised wrappers, or give it as params.wrapper_class."
        )
    return env
