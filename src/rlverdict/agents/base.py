"""The class that every agent extends, and the loop that they share."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.history import Diverged, History
from rlverdict.agents.training_env import TrainingEnv, Transition
from rlverdict.agents.wrapped_policy import WrappedPolicy
from rlverdict.common.errors import UserError
from rlverdict.common.model import FrozenModel
from rlverdict.envs import making, roles

Arrays = Mapping[str, NDArray[Any]]


class AgentSettings(FrozenModel):
    """Hyperparameters. An agent may extend this model, or take its own in `__init__`."""

    horizon: int | None = Field(None, ge=1)
    """Cut episodes after this many steps."""


class Trial(Protocol):
    """What `sample_parameters` may ask of a tuning trial."""

    def suggest_float(self, name: str, low: float, high: float, *, log: bool = ...) -> float: ...
    def suggest_int(self, name: str, low: int, high: int, *, log: bool = ...) -> int: ...
    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...


class ScalarWriter(NamedTuple):
    log: Callable[[str, float], None]

    def add_scalar(self, tag: str, scalar_value: float, global_step: int | None = None) -> None:
        self.log(tag, scalar_value)


class UnsupportedEnvironment(UserError):
    """The agent cannot work on this environment."""


class Agent:
    """One agent with one seed, its own copy of the environment, and its training history.

    Write `act`, `learn` and `policy`, and draw random numbers from `self.rng`. An agent with a
    loop of its own overrides `advance` instead of `act` and `learn`. One that cannot pause
    overrides `fit`, and goes without checkpoints and evaluation curves.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    observation_spaces: ClassVar[tuple[type[gym.Space], ...]] = (gym.Space,)
    action_spaces: ClassVar[tuple[type[gym.Space], ...]] = (gym.Space,)
    plans_by_stage: ClassVar[bool] = False
    """Whether `policy` has no answer for a step at or past `horizon`."""
    default_budget: ClassVar[Budget] = Budget(episodes=1000)

    def __init__(
        self,
        env: Any,
        *,
        seed: int | None = None,
        budget: Budget | Mapping[str, int] | None = None,
        n_episodes: int | None = None,
        env_factory: making.EnvFactory | None = None,
        **settings: Any,
    ) -> None:
        """`env` is an instance, an id or `(constructor, kwargs)`. An instance is copied, unless
        `env_factory` says how to make more like it. `n_episodes` counts if there is no `budget`."""
        self.settings: Any = self.Settings.parse(settings)
        if budget is None:
            budget = self.default_budget if n_episodes is None else {"episodes": n_episodes}
        self._budget = Budget.parse(budget)
        self.has_read_budget = False
        self.seed = seed
        own_stream, self._env_seeds = np.random.SeedSequence(seed).spawn(2)
        self.rng = np.random.default_rng(own_stream)
        self.history = History()
        self.envs: list[TrainingEnv] = []
        self._horizon: int | None = self.settings.horizon
        self.env_factory = env_factory or partial(_metered, making.env_factory(env))
        self.env = self._train_on(env if env_factory else self.env_factory())
        self._require("observation", self.env.observation_space, self.observation_spaces)
        self._require("action", self.env.action_space, self.action_spaces)

    # What an agent writes

    def act(self, observation: Any, h: int) -> Any:
        """The action to take while training, at step `h` of an episode."""
        raise NotImplementedError(f"{type(self).__name__} needs a method act(observation, h).")

    def learn(self, transition: Transition) -> None:
        """Update from one step."""

    def end_episode(self) -> None:
        """Called after `learn` has seen an episode's last step."""

    def policy(self, observation: Any, h: int = 0) -> Any:
        """The action of the policy learnt so far. It must not change what is learnt."""
        raise NotImplementedError(f"{type(self).__name__} needs a method policy(observation, h).")

    def advance(self, limit: Limit) -> None:
        """Train until `self.history.reached(limit)`. Where it pauses must not change the result."""
        env, history = self.env, self.history
        while not history.reached(limit):
            observation = env.observe()
            transition = env.play(self.act(observation, env.h))
            self.learn(transition)
            if transition.terminated or transition.truncated:
                self.end_episode()

    # What an agent may add

    def export_policy(self) -> Arrays | None:
        """The arrays that `policy` needs. With None, the agent is stored as a pickle."""
        return None

    def import_policy(self, arrays: Arrays) -> None:
        """Make a new agent, built with the same settings, follow an exported policy."""
        raise NotImplementedError(f"{type(self).__name__} needs a method import_policy(arrays).")

    def action_probabilities(self, h: int = 0) -> NDArray[np.float64] | None:
        """`policy` at step `h` as a [state, action] table, which allows exact scores on finite
        MDPs. It receives the same keyword arguments as `policy`."""
        return None

    def fit_statistics(self) -> dict[str, Any]:
        """What `fit` returns."""
        history = self.history
        return {"n_episodes": history.episodes, "episode_rewards": history.episode_rewards()}

    def cautions(self) -> list[str]:
        """Sentences about settings that are valid but unlikely to be meant."""
        return []

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        """Constructor arguments for one tuning trial."""
        return {}

    # What an agent is given

    @property
    def budget(self) -> Budget:
        """The whole budget, for schedules. A run that never asks can go on under a larger one."""
        self.has_read_budget = True
        return self._budget

    @property
    def horizon(self) -> int | None:
        """The step at which training episodes are cut, and the default length of evaluations."""
        return self._horizon

    @horizon.setter
    def horizon(self, horizon: int | None) -> None:
        self._horizon = horizon
        for env in self.envs:
            env.horizon = horizon

    def change_budget(self, budget: Budget) -> None:
        """For the engine, when a run that never read its budget goes on under a larger one."""
        self._budget = budget

    @property
    def writer(self) -> ScalarWriter:
        """`log` in the manner of TensorBoard's and rlberry's writers."""
        return ScalarWriter(self.log)

    def add_env(self) -> TrainingEnv:
        """One more copy of the environment, with its own seed, that shares the history."""
        return self._train_on(self.env_factory())

    def log(self, name: str, value: float) -> None:
        """Record a scalar at the current step. A `…loss` that is not finite ends the run."""
        value = float(value.detach() if hasattr(value, "detach") else value)  # or torch warns
        if name.endswith("loss") and not math.isfinite(value):
            raise Diverged(f"{name} is {value}")
        self.history.add_scalars(name, [self.history.steps], [value])

    def fit(self) -> dict[str, Any]:
        """Train to the end of the budget."""
        return self.partial_fit(1.0)

    def partial_fit(self, fraction: float) -> dict[str, Any]:
        """Train for that share of the whole budget more, and never past its end."""
        budget = self._budget
        self.advance(budget.limit(self.history.spent(budget) + budget.share(fraction)))
        return self.fit_statistics()

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def next_env_seed(self) -> int:
        return int(self._env_seeds.spawn(1)[0].generate_state(1)[0] >> 1)

    def _with_wrappers(self, module: Any) -> Any:
        """A stored policy's torch module takes the task's own observations, as `policy` does."""
        return self.policy.before(module) if isinstance(self.policy, WrappedPolicy) else module

    def _train_on(self, env: gym.Env) -> TrainingEnv:
        self.envs.append(TrainingEnv(env, self.history, self.next_env_seed(), self._horizon))
        return self.envs[-1]

    def _require(self, kind: str, space: gym.Space, allowed: tuple[type[gym.Space], ...]) -> None:
        if not isinstance(space, allowed):
            wanted = " or ".join(space_type.__name__ for space_type in allowed)
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs a {wanted} {kind} space, "
                f"but this environment's is {type(space).__name__}."
            )


def _metered(make: making.EnvFactory) -> gym.Env:
    env = make()
    return roles.for_training(env, roles.sorted_out(env))
