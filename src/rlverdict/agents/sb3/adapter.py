"""A Stable-Baselines3 algorithm as an agent."""

import io
import math
import pickle
import sys
import zipfile
from functools import cache
from numbers import Real
from typing import Any, ClassVar

import stable_baselines3
from gymnasium import spaces
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.save_util import load_from_zip_file, recursive_setattr

from rlverdict.agents.base import Agent, AgentSettings, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.history import Diverged
from rlverdict.agents.sb3.arguments import algorithm_arguments, built, parameters_of_algorithm
from rlverdict.agents.sb3.pacing import Pace, Paced, paced
from rlverdict.agents.sb3.vectorised import for_training, one_copy_in
from rlverdict.common.arguments import Parameters, parameters_of
from rlverdict.common.errors import SettingError

_NORMALISER = "vec_normalize.pkl"
_STEPS_BETWEEN_RECORDS = 100
_FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class SB3Settings(AgentSettings):
    n_envs: int | None = Field(None, ge=1)
    """Copies of the environment; by default those of a vectorised constructor, or else one."""


class SB3Agent(Agent):
    """Learns exactly what `algorithm(policy, env, seed=seed).learn(budget)` would.

    It pauses only between rollouts, so it overshoots a limit as `learn` does. Like SB3, it seeds
    and draws from the process-wide generators. `adapter_for` makes the subclass for an algorithm.
    """

    algorithm: ClassVar[type[BaseAlgorithm]]
    Settings = SB3Settings
    observation_spaces = (*_FLAT_SPACES, spaces.Dict)
    action_spaces = _FLAT_SPACES
    default_budget = Budget(steps=100_000)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in self.algorithm_parameters() if name in kwargs}
        super().__init__(env, **kwargs)
        try:
            self.model = self._build_model(given)
        except Exception:
            self.close()  # the caller knows nothing of the further copies
            raise
        self.resumed_exactly = True
        self._rollouts = self._recorded_at = 0
        self._memory: Any = None  # of a recurrent policy

    @classmethod
    def algorithm_parameters(cls) -> Parameters:
        """The arguments that are passed on to the algorithm."""
        if not hasattr(cls, "algorithm"):
            problem = "name the algorithm itself, such as stable_baselines3.PPO."
            raise SettingError(("agent_class",), problem)
        return parameters_of_algorithm(cls.algorithm)

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        known, values = cls.algorithm_parameters(), {}
        if "learning_rate" in known:
            values["learning_rate"] = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
        if "gamma" in known:
            values["gamma"] = 1 - trial.suggest_float("one_minus_gamma", 1e-3, 0.1, log=True)
        return values

    @property
    def implementation(self) -> dict[str, Any]:
        return {
            "stable_baselines3": stable_baselines3.__version__,
            "policy_class": self.model.policy_class.__name__,
            "n_envs": self.model.n_envs,
            "device": self.model.device.type,
        }

    def advance(self, limit: Limit, callback: Any = None, log_interval: int | None = None) -> None:
        """`callback` is SB3's. Scalars are recorded every `log_interval` rollouts, or by default
        after each one that ends at least 100 steps past the last record."""
        model, budget = self.model, self.budget
        has_started = model.pace.has_started
        model.pace.budget = budget
        if has_started and self.env.first_seed is not None:
            model.start_new_episodes()
        # Without an interval of its own, SB3 leaves its scalars for us to read.
        arguments: dict[str, Any] = {
            "callback": None if has_started else built(callback),
            "log_interval": None,
        }
        while not self.history.reached(limit):
            try:
                model.learn(budget.steps or sys.maxsize, **arguments)
            except (ValueError, RuntimeError) as error:
                # Torch's distributions meet a NaN before the update has reported its loss.
                if "but found invalid values" in str(error):
                    raise Diverged("the policy's distribution has invalid parameters") from error
                self._require_finite_weights()
                raise
            self._record_scalars(log_interval)

    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> Any:
        if normaliser := self.model.get_vec_normalize_env():
            observation = normaliser.normalize_obs(observation)
        action, self._memory = self.model.predict(
            observation, state=self._memory if h else None, deterministic=deterministic
        )
        return int(action) if isinstance(self.env.action_space, spaces.Discrete) else action

    def export_archive(self) -> bytes:
        """What `model.save` writes, with the statistics of a `VecNormalize` as one more member."""
        self._require_finite_weights()
        file = io.BytesIO()
        self.model.save(file)
        if normaliser := self.model.get_vec_normalize_env():
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(_NORMALISER, pickle.dumps(normaliser))
        return file.getvalue()

    def import_archive(self, data: bytes) -> None:
        """Unlike `load`, this suits a subclass whose constructor has arguments of its own."""
        model = self.model
        saved, weights, variables = load_from_zip_file(io.BytesIO(data), device=model.device)
        # The action space stays the environment's, which an evaluation seeds.
        vars(model).update(saved or {}, action_space=model.action_space)
        model.set_parameters(weights, device=model.device)
        for name, variable in (variables or {}).items():
            if variable is not None:
                recursive_setattr(model, f"{name}.data", variable.data)
        if normaliser := model.get_vec_normalize_env():
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                vars(normaliser).update(
                    vars(pickle.loads(archive.read(_NORMALISER))), venv=normaliser.venv
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A checkpoint does not hold a GPU's generator.
        self.resumed_exactly &= self.model.device.type == "cpu"

    def _build_model(self, given: dict[str, Any]) -> Paced:
        name, env = self.algorithm.__name__, self.env
        if "action_masks" in parameters_of(self.algorithm.predict)[0]:
            problem = f"{name} cannot be scored: a policy sees observations, not action masks."
            raise SettingError(("agent_class",), problem)
        for space in (env.observation_space, env.action_space):
            if isinstance(space, spaces.Discrete) and space.start != 0:
                raise UnsupportedEnvironment(f"{name} needs {space} to start at 0.")
        arguments = algorithm_arguments(self.algorithm, given, env.observation_space)
        declared = one_copy_in(env)
        for _ in range((self.settings.n_envs or (declared.n_envs if declared else 1)) - 1):
            self.add_env()
        try:
            model = paced(self.algorithm)(env=for_training(self.envs), seed=self.seed, **arguments)
        except AssertionError as error:
            if "only supports" not in str(error):
                raise
            kind = type(env.action_space).__name__
            raise UnsupportedEnvironment(f"{name} cannot act in a {kind} action space.") from None
        model.pace = Pace(self.history, self.budget)
        model.set_logger(Logger(folder=None, output_formats=[]))
        return model

    def _record_scalars(self, log_interval: int | None) -> None:
        self._rollouts += 1
        is_due = self.history.steps - self._recorded_at >= _STEPS_BETWEEN_RECORDS
        if log_interval:
            is_due = self._rollouts % log_interval == 0
        latest = self.model.logger.name_to_value
        for key, value in latest.items():
            name = key.removeprefix("train/").removeprefix("rollout/")
            # A loss that is not finite is logged at once, which ends the run.
            if isinstance(value, Real) and (
                is_due if math.isfinite(value) else name.endswith("loss")
            ):
                self.log(name, float(value))
        if is_due:
            self._recorded_at = self.history.steps
            self.model.logger.dump()

    def _require_finite_weights(self) -> None:
        for name, weights in self.model.policy.named_parameters():
            if not weights.isfinite().all():
                raise Diverged(f"the policy's weights '{name}' are not finite")


@cache
def adapter_for(algorithm: type[BaseAlgorithm]) -> type[SB3Agent]:
    return type(algorithm.__name__, (SB3Agent,), {"algorithm": algorithm})
