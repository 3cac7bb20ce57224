"""A Stable-Baselines3 algorithm as an agent."""

import io
import math
import pickle
import sys
import zipfile
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.save_util import load_from_zip_file, recursive_setattr
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from rlverdict.agents.base import Agent, AgentSettings, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.deep.networks import usable_device
from rlverdict.agents.history import Diverged
from rlverdict.agents.sb3.arguments import (
    action_noise,
    algorithm_arguments,
    built,
    parameters_of_algorithm,
)
from rlverdict.agents.sb3.encoder import MinAtarEncoder
from rlverdict.agents.sb3.pacing import Pace, Paced, paced
from rlverdict.agents.sb3.spaces import env_action, model_observation, model_space
from rlverdict.agents.sb3.vectorised import for_training, one_copy_in
from rlverdict.common.arguments import Parameters, checked_arguments, parameters_of
from rlverdict.common.errors import SettingError, UserError, under_key

_NORMALISER = "vec_normalize.pkl"
_STEPS_BETWEEN_RECORDS = 100


class SB3Settings(AgentSettings):
    n_envs: int | None = Field(None, ge=1)
    """Copies of the environment; by default those of a vectorised constructor, or else one."""
    normalize: bool | dict[str, Any] = False
    """Train in a `VecNormalize` that has the algorithm's `gamma`. A mapping gives its arguments."""
    frame_stack: int = Field(1, ge=1)
    """How many of the latest observations the policy sees, after normalising; zeros at first."""
    action_noise_std: float = Field(0.1, ge=0)
    """σ for `action_noise: normal` or `ornstein_uhlenbeck`."""
    encoder: Literal["auto", "minatar"] = "auto"
    """`minatar` makes MinAtar's network the default: 16 filters of 3×3, then 128 units."""


class SB3Agent(Agent):
    """Learns exactly what `algorithm(policy, env, seed=seed).learn(budget)` would.

    It pauses only between rollouts, so it overshoots a limit as `learn` does. Like SB3, it seeds
    and draws from the process-wide generators. `adapter_for` makes the subclass for an algorithm.
    """

    algorithm: ClassVar[type[BaseAlgorithm]]
    Settings = SB3Settings
    action_spaces = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    default_budget = Budget(steps=100_000)
    _frames: StackedObservations | None = None  # that `policy` was shown in this episode

    def __init__(self, env: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in self.algorithm_parameters() if name in kwargs}
        super().__init__(env, **kwargs)
        try:
            self.model = self._build_model(given)
        except Exception:
            self.close()  # the caller knows nothing of the further copies
            raise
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

    def policy(
        self, observation: Any, h: int = 0, deterministic: bool = True, action_mask: Any = None
    ) -> Any:
        """Sampling with gSDE draws new noise at an episode's start, and then every
        `sde_sample_freq` steps if that is positive."""
        model, env = self.model, self.env
        observation = model_observation(env.observation_space, observation)
        if normaliser := model.get_vec_normalize_env():
            observation = normaliser.normalize_obs(observation)
        if self.settings.frame_stack > 1:
            observation = self._stacked(observation, h)
        if model.use_sde and not deterministic:
            every = model.sde_sample_freq
            if h == 0 or (every > 0 and h % every == 0):
                with torch.no_grad():
                    model.policy.reset_noise()  # type: ignore[operator]
        takes_mask = action_mask is not None and "action_masks" in parameters_of(model.predict)[0]
        masks: dict[str, Any] = {"action_masks": action_mask} if takes_mask else {}
        action, self._memory = model.predict(
            observation, state=self._memory if h else None, deterministic=deterministic, **masks
        )
        action = env_action(env.action_space, action)
        return int(action) if isinstance(env.action_space, spaces.Discrete) else action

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

    def _build_model(self, given: dict[str, Any]) -> Paced:
        env = self.env
        if not env.observation_space.is_np_flattenable:
            problem = f"needs observations of a fixed size, not {env.observation_space}."
            raise UnsupportedEnvironment(f"{self.algorithm.__name__} {problem}")
        declared = one_copy_in(env)
        for _ in range((self.settings.n_envs or (declared.n_envs if declared else 1)) - 1):
            self.add_env()
        device = given.get("device", "cpu")
        model = self._model_on(usable_device(device), given)
        # `auto` depends on the networks, which only the model knows how to build.
        if device == "auto" and (chosen := usable_device(device, model.policy)) != model.device:
            model = self._model_on(chosen, given)
        model.pace = Pace(self.history, self.budget)
        model.set_logger(Logger(folder=None, output_formats=[]))
        return model

    def _model_on(self, device: torch.device, given: dict[str, Any]) -> Paced:
        if "device" in self.algorithm_parameters():
            given = given | {"device": str(device)}
        settings, env = self.settings, self.env
        if settings.encoder == "minatar":
            usual = {"features_extractor_class": MinAtarEncoder, "net_arch": []}
            given = given | {"policy_kwargs": usual | (given.get("policy_kwargs") or {})}
        arguments = algorithm_arguments(self.algorithm, given, model_space(env.observation_space))
        if isinstance(kind := arguments.get("action_noise"), str):
            with under_key("action_noise"):
                arguments["action_noise"] = action_noise(
                    kind, settings.action_noise_std, env.action_space
                )
        try:
            venv = self._vectorised(arguments.get("gamma", 0.99))
            return paced(self.algorithm)(env=venv, seed=self.seed, **arguments)
        except AssertionError as error:
            if "only supports" not in str(error):
                raise
            name, kind = self.algorithm.__name__, type(self.env.action_space).__name__
            raise UnsupportedEnvironment(f"{name} cannot act in a {kind} action space.") from None

    def _vectorised(self, gamma: float) -> VecEnv:
        venv, settings = for_training(self.envs), self.settings
        if settings.normalize is not False:
            with under_key("normalize"):
                if isinstance(venv, VecNormalize):
                    raise UserError("the environment is in a VecNormalize already; remove one.")
                given = {} if settings.normalize is True else settings.normalize
                arguments = checked_arguments(VecNormalize, {"gamma": gamma} | given, skip=1)
            venv = VecNormalize(venv, **arguments)
        return VecFrameStack(venv, settings.frame_stack) if settings.frame_stack > 1 else venv

    def _stacked(self, observation: Any, h: int) -> Any:
        """As `VecFrameStack` shows it in training."""
        is_dict = isinstance(observation, dict)
        batch: Any = (
            {key: np.array([part]) for key, part in observation.items()}
            if is_dict
            else np.array([observation])
        )
        if h == 0 or self._frames is None:
            normaliser = self.model.get_vec_normalize_env()
            space: Any = model_space(self.env.observation_space)
            space = normaliser.observation_space if normaliser else space
            self._frames = StackedObservations(1, self.settings.frame_stack, space)
            stack = self._frames.reset(batch)
        else:
            stack, _ = self._frames.update(batch, np.zeros(1, bool), [{}])
        return (
            {key: part[0] for key, part in stack.items()} if isinstance(stack, dict) else stack[0]
        )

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
