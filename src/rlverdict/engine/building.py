"""From a recipe to an agent."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from rlverdict.agents.base import Agent
from rlverdict.agents.budget import Budget
from rlverdict.agents.sb3.detection import import_with_extra, is_algorithm
from rlverdict.common.arguments import (
    Parameters,
    checked_arguments,
    match_arguments,
    parameters_of,
)
from rlverdict.common.errors import SettingError, under_key
from rlverdict.store.runs import AgentConfig

_FORWARDING = "def __init__(self, env, …, **kwargs): super().__init__(env, **kwargs)"


class ScriptAgent(Agent):
    """Answers questions about the class of a script, which has none: it cannot pause."""

    def fit(self) -> dict[str, Any]:
        raise NotImplementedError


def agent_class_of(recipe: AgentConfig) -> type[Agent]:
    if recipe.script:
        return ScriptAgent
    with under_key("agent_class"):
        cls = import_with_extra(recipe.agent_class)
    if is_algorithm(cls):
        from rlverdict.agents.sb3.adapter import adapter_for

        return adapter_for(cls)
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        name = getattr(cls, "__name__", cls)
        problem = f"{name} must extend rlverdict.agents.Agent or a Stable-Baselines3 algorithm."
        raise SettingError(("agent_class",), problem)
    return cls


def build_agent(
    recipe: AgentConfig,
    seed: int,
    budget: Budget | None,
    env: gym.Env | None = None,
    env_seed: int = 0,
) -> Agent:
    """A new agent. The caller closes it, or closes `env` if it lends one."""
    cls = agent_class_of(recipe)
    parameters, other_names = constructor_parameters(cls)
    given = copy.deepcopy(recipe.init_kwargs)  # or runs in one process could share a list
    if "n_episodes" in parameters and budget is not None and budget.episodes:
        given["n_episodes"] = budget.episodes
    with under_key("init_kwargs"):
        arguments = match_arguments(parameters, given, other_names)
    make_env = partial(recipe.env.make, env_seed)
    given_env = make_env() if env is None else env
    try:
        agent = cls(given_env, seed=seed, budget=budget, env_factory=make_env, **arguments)
        _check_wiring(agent, seed, given_env)
    except BaseException as error:
        if env is None:
            given_env.close()
        if isinstance(error, SettingError) and error.key[:1] != ("agent_class",):
            raise SettingError(("init_kwargs", *error.key), error.problem) from None
        raise
    agent.has_read_budget |= "n_episodes" in given
    if not hasattr(cls, "algorithm_parameters") and (
        lost := getattr(given_env, "only_for_sb3", ())
    ):
        warnings.warn(
            f"{cls.__name__} trains without what {recipe.env.label} declares for "
            f"Stable-Baselines3 alone: {', '.join(lost)}.",
            stacklevel=1,
        )
    return agent


def constructor_parameters(cls: type[Agent]) -> tuple[Parameters, list[str]]:
    """The parameters of each `__init__` down to `Agent`'s, with those that an adapter passes on,
    and the names in its `Settings`."""
    parameters: Parameters = getattr(cls, "algorithm_parameters", dict)()
    for ancestor in cls.__mro__[: cls.__mro__.index(Agent)]:
        if "__init__" not in vars(ancestor):
            continue
        own, takes_any = parameters_of(vars(ancestor)["__init__"], skip=2)
        if not takes_any:
            raise SettingError(("agent_class",), f"{cls.__name__} needs: {_FORWARDING}")
        is_outermost = vars(ancestor)["__init__"] is cls.__init__
        for name, parameter in own.items():
            # A subclass may supply what its parent requires.
            is_optional = parameter.default is not parameter.empty or is_outermost
            parameters.setdefault(
                name, parameter if is_optional else parameter.replace(default=None)
            )
    for supplied in ("seed", "budget", "env_factory"):
        parameters.pop(supplied, None)
    return parameters, [*cls.Settings.model_fields, *cls.Settings.other_spellings]


def _check_wiring(agent: Agent, seed: int, given_env: gym.Env) -> None:
    name = type(agent).__name__
    if not hasattr(agent, "history") or agent.seed != seed:
        raise SettingError(("agent_class",), f"{name} must pass its **kwargs on: {_FORWARDING}")
    if agent.env is given_env:
        problem = f"{name} replaces self.env, which records training. Remove that assignment."
        raise SettingError(("agent_class",), problem)


def overrides(cls: type[Agent], method: str) -> bool:
    return inspect.getattr_static(cls, method) is not inspect.getattr_static(Agent, method)


def can_pause(cls: type[Agent]) -> bool:
    """Whether training goes through `advance`, and so can stop anywhere."""
    return not overrides(cls, "fit") and not overrides(cls, "partial_fit")


def describes_policy(cls: type[Agent], method: str) -> bool:
    """Whether `method` can speak for `policy`: not if a user's class rewrote only `policy`."""
    first = next(c for c in cls.__mro__ if method in vars(c) or "policy" in vars(c))
    return method in vars(first) or first.__module__.startswith("rlverdict.")


def takes_mask(policy: Callable[..., Any]) -> bool:
    return "action_mask" in parameters_of(policy)[0]


def fit_arguments(agent: Agent, recipe: AgentConfig) -> dict[str, Any]:
    with under_key("fit_kwargs"):
        if can_pause(type(agent)):
            return checked_arguments(agent.advance, recipe.fit_kwargs, skip=1)
        return checked_arguments(agent.fit, recipe.fit_kwargs)


def settings_in_force(agent: Agent, recipe: AgentConfig) -> Mapping[str, Any]:
    """The agent's hyperparameters, defaults included, and what it chose to compute with."""
    parameters, _ = constructor_parameters(type(agent))
    own = {name: recipe.init_kwargs.get(name, p.default) for name, p in parameters.items()}
    own.pop("n_episodes", None)
    settings = {**dict(agent.settings), **own, "horizon": agent.horizon, **recipe.fit_kwargs}
    return {**settings, **getattr(agent, "implementation", {})}
