"""An environment as an experiment names it."""

import copy
import os
import weakref
from contextvars import ContextVar
from typing import Annotated, Any, Literal, Self

import gymnasium as gym
from pydantic import BeforeValidator, Field, field_validator, model_validator

from rlverdict.agents.budget import Budget
from rlverdict.agents.sb3.detection import import_with_extra
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.common.model import FrozenModel
from rlverdict.config import making
from rlverdict.config.common_mistakes import refuse_environment_mistakes
from rlverdict.config.rlberry_names import our_name
from rlverdict.envs.layers import layers
from rlverdict.envs.making import gym_make, registered_spec
from rlverdict.envs.probing import Profile, profile_of
from rlverdict.envs.roles import is_known

_SIMULATORS = ("gymnasium.envs.", "rlverdict.", "ale_py.", "minatar.", "minigrid.")

is_for_scripts = ContextVar("is_for_scripts", default=False)
"""While an experiment is read whose agents all make their own environments."""

_profiles: dict[int, Profile] = {}
"""By the `id` of a spec, since a frozen model's copies would share an attribute."""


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
    role: Literal["task", "training"] | None = None
    """For a wrapper: `task` if the rewards and episodes that it gives are the ones to score, and
    `training` if they only help learning."""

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

    @property
    def call(self) -> tuple[Any, dict[str, Any]]:
        """What makes two the same, whatever their roles."""
        return self.constructor, self.params

    def resolved(self) -> Any:
        return import_with_extra(our_name(self.constructor))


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
        if env_id is None or ":" in env_id:
            return env_id
        try:
            return registered_spec(env_id.strip()).id
        except UserError:
            if is_for_scripts.get():
                return env_id.strip()
            raise

    @field_validator("constructor")
    @classmethod
    def _ours_for_rlberry(cls, constructor: Any) -> Any:
        return our_name(constructor)

    def __getstate__(self) -> dict[Any, Any]:
        """With the id's registration, which a worker lacks if a script made it."""
        known = {
            "registration": gym.registry.get(self.id or ""),
            "profile": _profiles.get(id(self)),
        }
        return super().__getstate__() | known

    def __setstate__(self, state: dict[Any, Any]) -> None:
        if registration := state.get("registration"):
            gym.registry.setdefault(registration.id, registration)
        super().__setstate__(state)
        if profile := state.get("profile"):
            self.adopt(profile)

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

    @property
    def is_well_known(self) -> bool:
        """Whether it is made only of classes whose behaviour is known without trying them."""
        entry_point, wrapping = self.entry_point(), list[Any]()
        if entry_point is copy.deepcopy:
            *wrapping, entry_point = map(type, layers(self.params["x"]))
        else:
            registered = registered_spec(self.id).additional_wrappers if self.id else ()
            wrapping = [each.entry_point for each in registered]
        wrapping += [our_name(each.constructor) for each in self.wrappers]
        return _name_of(entry_point).startswith(_SIMULATORS) and all(map(is_known, wrapping))

    @property
    def profile(self) -> Profile:
        """What a few steps show. They are taken once, and the answer goes along to workers."""
        if id(self) not in _profiles:

            def declared() -> Any:
                return making.as_declared(making.with_own_params(self))[0]

            self.adopt(Profile() if self.is_well_known else profile_of(declared))
        return _profiles[id(self)]

    def adopt(self, profile: Profile) -> None:
        _profiles[id(self)] = profile
        weakref.finalize(self, _profiles.pop, id(self), None)

    def make(
        self,
        seed: int = 0,
        for_scoring: bool = False,
        trained: "EnvSpec | None" = None,
        **more_params: Any,
    ) -> gym.Env:
        """A new environment. `seed` fixes whatever is drawn as it is built. `trained` is where the
        policies come from that it is to score."""
        of_policy = making.shared_with_policy(self, trained) if trained else ()
        spec = (
            self.model_copy(update={"params": self.params | more_params}) if more_params else self
        )
        return making.make(spec, self.profile, seed, for_scoring or bool(trained), of_policy)


def _name_of(constructor: Any) -> str:
    return (
        constructor
        if isinstance(constructor, str)
        else f"{getattr(constructor, '__module__', '')}."
    )


def _is_dotted(name: Any) -> bool:
    parts = name.split(".") if isinstance(name, str) and name not in gym.registry else []
    return len(parts) > 1 and all(part.isidentifier() for part in parts)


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
    budget: Budget | None = None
    """Replaces the experiment's `budget` here."""
    eval_env: EnvSpec | None = None
    """Where this environment's policies are scored."""
    eval_envs: dict[str, EnvSpec] = {}
    """Instead of `eval_env`, several variants by name. Each gets a row `<environment>/<name>`."""
    eval_horizon: int | None = Field(None, ge=1)
    """Replaces the experiment's `eval_horizon` here."""
    deterministic: bool = False
    """Nothing in it is random, although its episodes differ, as when it goes through a data set."""

    def environment(self) -> EnvSpec:
        return EnvSpec.model_construct(**{key: getattr(self, key) for key in EnvSpec.model_fields})
