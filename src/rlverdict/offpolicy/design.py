"""An off-policy experiment, checked: its configurations, its checkpoints and its sources."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.linear.ace import ACELearner
from rlverdict.common.arguments import checked_arguments, parameters_of
from rlverdict.common.dotted import describe_exception, import_dotted
from rlverdict.common.errors import Key, SettingError, UserError, under_key
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel
from rlverdict.config.limits import MOST_STORED_POLICIES
from rlverdict.config.models import Experiment
from rlverdict.config.offpolicy import Objective, OffPolicySpec
from rlverdict.engine.groups import groups_of
from rlverdict.envs import roles
from rlverdict.envs.making import time_limit
from rlverdict.offpolicy import experience
from rlverdict.offpolicy.rollouts import require_settable_state
from rlverdict.offpolicy.slices import Array, Index
from rlverdict.store.code_digest import Sources
from rlverdict.store.fingerprint import to_json
from rlverdict.store.identity import Identity, registration
from rlverdict.store.runs import RunGroup

_CHECKPOINT_INTERVAL, _HORIZON = 5000, 1000
_LARGEST_ELEMENT = 2**31 - 2**20  # NumPy's limit on one element of a structured array, in bytes
_UNUSED = ("envs", "tuning", "published", "collectors", "callbacks", "horizon", "last_episodes")
_UNUSED_KWARGS = ("global_fit_kwargs", "global_policy_kwargs")
_UNUSED_OF_AGENT = (
    "search",
    "budget",
    "train_env",
    "eval_env",
    "fit_kwargs",
    "policy_kwargs",
    "wrappers",
    "per_env",
    "zoo",
)
_LEARNER = ("learn", "probabilities", "weights")


@dataclass(frozen=True)
class Configuration:
    group: RunGroup
    identity: Identity
    settings: dict[str, Any]
    """The hyperparameters in force, as JSON."""
    shape: Index
    """Of its weights."""


def build_learner(group: RunGroup, env: gym.Env, seed: int) -> Any:
    """An object with `learn(experience)`, `weights` and `probabilities(weights, observation)`."""
    with under_key("agent_class"):
        named = import_dotted(group.recipe.agent_class)
        cls: Any = getattr(named, "Learner", named)
        if not callable(cls) or Agent in getattr(cls, "__mro__", ()):
            raise UserError("cannot learn from recorded experience. See docs/offpolicy.md.")
    seeding = {"seed": seed} if "seed" in parameters_of(cls)[0] else {}
    with under_key("init_kwargs"):
        learner = cls(env, **checked_arguments(cls, seeding | group.recipe.init_kwargs, skip=1))
    for name in (name for name in _LEARNER if getattr(learner, name, None) is None):
        problem = f"an off-policy learner needs `{name}`. See docs/offpolicy.md."
        raise SettingError(("agent_class",), problem)
    return learner


class Design:
    """Building one finds the experiment's faults, before any work is done."""

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.offpolicy is not None
        self.experiment = experiment
        self.spec: OffPolicySpec = experiment.offpolicy
        self.n_runs, self.steps = _size(experiment)
        every = _CHECKPOINT_INTERVAL if experiment.eval_every is None else experiment.eval_every
        if every and self.steps > every * MOST_STORED_POLICIES:
            raise SettingError(("eval_every",), "would store too many policies; raise it.")
        self.checkpoints = (*range(0, self.steps, every or self.steps), self.steps)
        groups = groups_of(experiment)
        self.group = groups[0]
        """For all that the configurations have in common, such as the environment."""
        with under_key("statistics"):
            experiment.statistics.check_names(experiment.agents, self.env_names.values())
            self.statistics = type(experiment.statistics).parse(
                {**dict(experiment.statistics), "paired": True}
            )
        with under_key("train_env"):
            env = self.group.recipe.env.make()
        with closing(env):
            with under_key("train_env"):
                self.experience_type = experience.experience_type(env)
                for name in roles.names_of(roles.sorted_out(env), lambda each: each.is_of_policy):
                    raise UserError(
                        f"{name} learns from the observations, which a recording cannot hold. "
                        "Scale them in a fixed way instead."
                    )
            self.start_type = np.dtype([("s_t", self.experience_type["s_t"])])
            self._check_behaviour(env)
            self.horizon = self._checked_horizon(env)
            self.files = {
                "experience": self._brought("experience", env),
                "excursion_starts": self._brought("excursion_starts", env),
            }
            code_of = cache(Sources)  # reading the source takes longer than ACE takes to learn
            self.configurations = [_configuration(group, env, code_of) for group in groups]
        self.weights_shape = self._common_shape()

    @property
    def env_names(self) -> dict[Objective, str]:
        """Each objective is reported as an environment of its own."""
        return {name: f"{self.group.env}/{name}" for name in self.spec.objectives}

    def rollouts(self, objective: Objective) -> int:
        return self.experiment.n_sim if objective == "episodic" else self.spec.n_excursions

    def layout(self, source: str) -> tuple[np.dtype, int]:
        """The type and the number of a run's rows of `experience` or `excursion_starts`."""
        if source == "experience":
            return self.experience_type, self.steps
        return self.start_type, self.spec.n_excursions

    def _check_behaviour(self, env: gym.Env) -> None:
        with under_key("offpolicy", "behaviour"):
            policy = experience.behaviour_policy(self.spec.behaviour, env)
            try:
                chances = policy(env.reset(seed=0)[0])
            except Exception as error:
                raise UserError(f"it raised {describe_exception(error)}") from None
            experience.sample_action(chances, len(experience.actions_of(env)), 0)

    def _checked_horizon(self, train_env: gym.Env) -> int:
        with under_key(*self.group.env_keys["eval"]):
            env = self.group.evaluation.env.make(for_scoring=True)
        with closing(env):
            with under_key("eval_env"):
                is_alike = experience.experience_type(env) == self.experience_type
            states = env.observation_space, train_env.observation_space
            if isinstance(states[0], gym.spaces.Discrete):
                is_alike &= states[0] == states[1]
            if not is_alike or env.action_space != train_env.action_space:
                raise SettingError(("eval_env",), "needs the states and actions of train_env.")
            if "excursions" in self.spec.objectives:
                with under_key("offpolicy", "objectives"):
                    require_settable_state(env)
            limit, wanted = time_limit(env), self.group.evaluation.horizon
        return min(filter(None, (limit, wanted)), default=_HORIZON)

    def _brought(self, source: str, env: gym.Env) -> Array | None:
        if (name := getattr(self.spec, source)) is None:
            return None
        with under_key("offpolicy", source):
            places = [folder / typed_path(name) for folder in (*self.experiment.folders, Path())]
            if (path := next(filter(Path.is_file, places), None)) is None:
                raise UserError(f"there is no file '{name}' beside the experiment's.")
            dtype, n_rows = self.layout(source)
            rows = experience.brought(path, dtype, self.n_runs, n_rows, env)
            lacks_mu = source == "experience" and "mu_t" not in (rows.dtype.names or ())
            if lacks_mu and self.spec.behaviour is None:
                raise UserError(f"{path} has no field 'mu_t'. Add it, or name the `behaviour`.")
            return rows

    def _common_shape(self) -> Index:
        shapes = [each.shape for each in self.configurations]
        rank = max(map(len, shapes))
        shape = tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)))
        numbers = max(math.prod(shape) + 1, *map(self.rollouts, self.spec.objectives))
        if 8 * numbers * len(self.checkpoints) * self.n_runs > _LARGEST_ELEMENT:
            problem = "one configuration's checkpoints or returns would pass 2 GB; raise it."
            raise SettingError(("eval_every",), problem)
        return shape


def _size(experiment: Experiment) -> tuple[int, int]:
    """The number of runs, and of steps in each."""
    unused: list[Key] = [(key,) for key in (*_UNUSED, *_UNUSED_KWARGS) if getattr(experiment, key)]
    for name, agent in experiment.agents.items():
        unused += [("agents", name, key) for key in _UNUSED_OF_AGENT if getattr(agent, key)]
    if experiment.returns == "training":
        unused.append(("returns",))
    if any(task.budget for task in experiment.tasks.values()):
        unused.append(("train_env", "budget"))
    if experiment.references:
        unused.append(("train_env", "normalise"))
    if unused:
        raise SettingError(unused[0], "has no meaning in an off-policy study; remove it.")
    if experiment.n_fit == "auto":
        raise SettingError(("n_fit",), "an off-policy study needs a number of runs.")
    if experiment.n_fit < 2 and any(agent.grid for agent in experiment.agents.values()):
        raise SettingError(("n_fit",), "a grid needs 2 runs: one to choose on and one to report.")
    if experiment.budget is None or experiment.budget.steps is None:
        raise SettingError(("budget",), "give the length of each stream: {steps: 100_000}.")
    return experiment.n_fit, experiment.budget.steps


def _configuration(group: RunGroup, env: gym.Env, code_of: Callable[..., Sources]) -> Configuration:
    with under_key("agents", group.declared_as):
        try:
            learner = build_learner(group, env, 0)
            shape = np.asarray(learner.weights, np.float64).shape
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"building it raised {describe_exception(error)}") from None
        if isinstance(learner, ACELearner) and learner.settings.horizon:
            problem = "all learners share one stream; give train_env max_episode_steps instead."
            raise SettingError(("init_kwargs", "horizon"), problem)
    own: Any = getattr(learner, "settings", None)
    settings = dict(own) if hasattr(own, "model_dump") else group.recipe.init_kwargs
    recipe = group.recipe
    if isinstance(own, FrozenModel):  # typed settings count by their values, however written
        recipe = recipe.model_copy(update={"init_kwargs": _as_validated(recipe.init_kwargs, own)})
    registered = registration(recipe.env)
    identity = Identity.of(recipe, registered, folders=group.folders, sources_of=code_of)
    return Configuration(group, identity, to_json(settings), shape)


def _as_validated(arguments: dict[str, Any], settings: FrozenModel) -> dict[str, Any]:
    named = {settings.other_spellings.get(key, key): value for key, value in arguments.items()}
    return named | {key: value for key, value in settings if key in named}
