"""An environment as an experiment names it."""

import copy
import importlib
import os
import sys
from typing import Annotated, Any, Self

import gymnasium as gym
from pydantic import BeforeValidator, Field, field_validator, model_validator

from rlverdict.agents.sb3.detection import import_with_extra, is_vectorised
from rlverdict.common.arguments import checked_arguments, match_arguments, parameters_of
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.common.model import FrozenModel
from rlverdict.config.common_mistakes import refuse_environment_mistakes
from rlverdict.config.rlberry_names import our_name
from rlverdict.envs.layers import layers
from rlverdict.envs.making import gym_make, registered_spec

_OPTIONS_OF_MAKE = ("max_episode_steps", "disable_env_checker", "render_mode")


Patterns = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(
        lambda given: [
            os.fspath(each) if isinstance(each, os.PathLike) else each
            for each in (given if isinstance(given, list | tuple) else [given])
        ]
    ),
]
"""Paths, globs and `$VARIABLE`s; one needs no list."""


def short_name(constructor: Any) -> str:
    if isinstance(constructor, str):
        return constructor.rpartition(".")[2]
    return getattr(constructor, "__name__", type(constructor).__name__)


class Component(FrozenModel):
    """A wrapper, collector or callback: `name`, `{name: params}` or `{constructor, params}`."""

    constructor: Any
    """A dotted name, or the short name of a built-in."""
    params: dict[str, Any] = {}
    """Its arguments."""

    @model_validator(mode="wrap")
    @classmethod
    def _from_short_forms(cls, value: Any, validate: Any) -> Self:
        if isinstance(value, str) or callable(value):
            value = {"constructor": value}
        elif isinstance(value, tuple) and len(value) == 2:
            value = {"constructor": value[0], "params": value[1]}
        elif isinstance(value, dict) and len(value) == 1 and "constructor" not in value:
            [(constructor, params)] = value.items()
            value = {"constructor": constructor, "params": params}
        return validate(value)


class EnvSpec(FrozenModel):
    id: str | None = None
    """A Gymnasium id; `package:Id-v0` imports the package first."""
    constructor: Any = None
    """Instead of an id, the dotted name of a class or function that makes the environment."""
    params: dict[str, Any] = {}
    """Arguments of the environment. With an id, also `max_episode_steps`."""
    wrappers: tuple[Component, ...] = ()
    """Applied in order, innermost first."""
    name: str | None = Field(None, min_length=1)
    """Its name in tables; by default the id or the constructor's name."""
    depends_on: Patterns = ()
    """Files, folders, globs or `$VARIABLE`s that it uses unseen, as compiled code does."""

    @model_validator(mode="wrap")
    @classmethod
    def _from_short_forms(cls, value: Any, validate: Any) -> Self:
        if isinstance(value, str):
            value = {"id": value}
        elif isinstance(value, gym.Env):
            value = {"constructor": copy.deepcopy, "params": {"x": value}}
        elif isinstance(value, tuple) and len(value) == 2:
            value = {"constructor": value[0], "params": value[1]}
        elif callable(value):
            value = {"constructor": value}
        refuse_environment_mistakes(value, TaskSpec.model_fields)
        if isinstance(value, dict) and "constructor" not in value and _is_dotted(value.get("id")):
            value = {**value, "id": None, "constructor": value["id"]}
        spec = validate(value)
        if (spec.id is None) == (spec.constructor is None):
            raise ValueError("give either `id` or `constructor`.")
        return spec

    @field_validator("id")
    @classmethod
    def _as_registered(cls, env_id: str | None) -> str | None:
        # An id behind a module is checked when it is made, once that module can be found.
        return env_id if env_id is None or ":" in env_id else registered_spec(env_id.strip()).id

    @field_validator("constructor")
    @classmethod
    def _ours_for_rlberry(cls, constructor: Any) -> Any:
        return our_name(constructor)

    def __getstate__(self) -> dict[Any, Any]:
        """With the id's registration, which a worker lacks if a script made it."""
        return super().__getstate__() | {"registration": gym.registry.get(self.id or "")}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        if registration := state.get("registration"):
            gym.registry.setdefault(registration.id, registration)
        super().__setstate__(state)

    @property
    def label(self) -> str:
        if self.constructor in (gym_make, "rlverdict.envs.gym_make") and "id" in self.params:
            return self.name or str(self.params["id"])
        if self.constructor is copy.deepcopy:
            instance = self.params["x"]
            own = instance.spec.id if instance.spec else type(instance.unwrapped).__name__
            return self.name or own
        env_id = self.id or self.params.get("env_id")  # as Stable-Baselines3's constructors say
        own = env_id if isinstance(env_id, str) else short_name(self.constructor)
        return self.name or own.rpartition(":")[2]

    def describe(self) -> str:
        if self.constructor is copy.deepcopy:
            return self.label
        params = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        text = (self.id or short_name(self.constructor)) + (f"({params})" if params else "")
        return " in ".join([text, *(short_name(wrapper.constructor) for wrapper in self.wrappers)])

    def entry_point(self) -> Any:
        with under_key("id" if self.id else "constructor"):
            return registered_spec(self.id).entry_point if self.id else self.constructor

    def make(self, **more_params: Any) -> gym.Env:
        """A new environment; of a vectorised one, a single copy."""
        env, n_envs = self._make_bare({**self.params, **more_params})
        for index, wrapper in enumerate(self.wrappers):
            with under_key("wrappers", index):
                wrap = import_with_extra(our_name(wrapper.constructor))
                env = wrap(_suited_to(wrap, env), **checked_arguments(wrap, wrapper.params, skip=1))
        if is_vectorised(type(env)):
            from rlverdict.agents.sb3.vectorised import OneCopy

            return OneCopy(env, n_envs)
        # An id may be registered with a class. Importing its module makes that an input of the run.
        for module in (type(layer).__module__ for layer in layers(env)):
            if module in sys.modules and not module.startswith(("gymnasium.", "__main__")):
                importlib.import_module(module)
        return env

    def _make_bare(self, params: dict[str, Any]) -> tuple[Any, int]:
        entry_point = self.entry_point()
        with under_key("id" if self.id else "constructor"):
            constructor = import_with_extra(entry_point)
        with under_key("params"):
            if self.id is None:
                env, n_envs = _constructed(constructor, checked_arguments(constructor, params))
            else:
                parameters, takes_any = parameters_of(constructor)
                given = {**registered_spec(self.id).kwargs, **params}
                also = [*_OPTIONS_OF_MAKE, *(given if takes_any else ())]
                env, n_envs = gym_make(self.id, **match_arguments(parameters, given, also)), 1
        if not (isinstance(env, gym.Env) or is_vectorised(type(env))):
            raise UserError(f"{self.label} made a {type(env).__name__}, not a gymnasium.Env.")
        return env, n_envs


def _is_dotted(name: Any) -> bool:
    parts = name.split(".") if isinstance(name, str) and name not in gym.registry else []
    return len(parts) > 1 and all(part.isidentifier() for part in parts)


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


class Normalisation(FrozenModel):
    """Scores become (score − low) / (high − low). Declare them; never take them from the runs."""

    low: float
    """The score that becomes 0, such as that of a random policy."""
    high: float
    """The score that becomes 1."""

    @model_validator(mode="after")
    def _is_increasing(self) -> Self:
        if self.high <= self.low:
            raise SettingError(("high",), f"must be above low ({self.low:g}).")
        return self


class TaskSpec(EnvSpec):
    """An environment to train on, with what belongs to it in a suite."""

    other_spellings = {"normalize": "normalise"}

    normalise: Normalisation | None = None
    """With one on each environment, the tables gain rows for the whole, named `suite`."""
    eval_env: EnvSpec | None = None
    """Where this environment's policies are scored."""
    eval_horizon: int | None = Field(None, ge=1)
    """Replaces the experiment's `eval_horizon` here."""

    def environment(self) -> EnvSpec:
        return EnvSpec.model_construct(**{key: getattr(self, key) for key in EnvSpec.model_fields})
