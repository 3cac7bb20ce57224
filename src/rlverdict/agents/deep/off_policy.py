"""What DQN, SAC and TD3 share: replay, the rhythm of updates, and target networks."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.backend import warn_once
from rlverdict.agents.base import AgentSettings, Trial
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.agent import DeepAgent
from rlverdict.agents.deep.features import RewardScaler
from rlverdict.agents.deep.optimizer import BAD_WEIGHTS, Optimizer
from rlverdict.agents.deep.replay import Replay
from rlverdict.agents.deep.settings import OffPolicySettings
from rlverdict.agents.history import Diverged
from rlverdict.agents.training_env import Transition, finite
from rlverdict.envs.making import time_limit

ADAM_EPSILON = 1e-8
LOG_INTERVAL = 1000
BAD_NETWORK_OUTPUTS = "a network gave a NaN or an infinite number"


class ReplayBatch(NamedTuple):
    """The target of each row is reward + discount·V(next_features)."""

    features: Tensor
    choices: Tensor
    rewards: Tensor
    next_features: Tensor
    discounts: Tensor
    """0 after termination, and otherwise γ to the number of rewards summed."""

    @property
    def next_action_masks(self) -> Tensor | None:
        return None


class MaskedReplayBatch(NamedTuple):
    """In place of `ReplayBatch`, which users unpack, where the environment has action masks."""

    features: Tensor
    choices: Tensor
    rewards: Tensor
    next_features: Tensor
    discounts: Tensor
    next_action_masks: Tensor
    """[row, action]: whether it is allowed in the next state."""


class OffPolicyAgent(DeepAgent):
    """Learns from replayed transitions. A subclass writes `explore`, `to_action`, `update` and
    `_blank_choice`, and the methods that `DeepAgent` asks for."""

    Settings: ClassVar[type[AgentSettings]] = OffPolicySettings
    _Batch = ReplayBatch
    _episode_steps = 0

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings, no_frames = self.settings, self.features.packed([])
        frame = np.zeros(no_frames.shape[1], no_frames.dtype)
        self._choice = self._blank_choice()
        self.replay = Replay(settings.buffer_size, settings.frame_stack, frame, self._choice)
        self.n_updates = 0
        self._scale_rewards = RewardScaler(1, settings.gamma)
        self._sums: dict[str, float] = {}
        self._n_updates_logged = 0

    def explore(self, row: NDArray[Any]) -> Any:
        """The choice to train with, as replay keeps it. `row` is a batch of one."""
        raise NotImplementedError

    def to_action(self, choice: Any) -> Any:
        raise NotImplementedError

    def update(self, batch: ReplayBatch) -> dict[str, float]:
        """One gradient step, which returns the scalars to log."""
        raise NotImplementedError

    def advance(self, limit: Limit) -> None:
        if self.history.reached(limit):
            return
        backend = self._choose_backend()
        warn_once(self, backend.cautions + (self.cautions() if self.history.steps == 0 else []))
        with backend.training(self):
            backend.collect(self, limit)  # `_collect`, or the same in less time

    def act(self, observation: Any, h: int) -> Any:
        self._choice = self.explore(self.features([observation], learn=True))
        return self.to_action(self._choice)

    def learn(self, transition: Transition) -> None:
        settings, steps = self.settings, self.history.steps
        self._remember(transition)
        self._after_step()
        if self._steps_into_round() == 0 and steps > settings.learning_starts:
            self._episode_steps = transition.h + 1
            self._backend.update(self)  # `_train`, or the same in less time
        if steps % LOG_INTERVAL == 0:
            self._log_progress()

    @property
    def learning_rate(self) -> float:
        return self.scheduled(self.settings.learning_rate, self.settings.learning_rate_schedule)

    @property
    def is_warming_up(self) -> bool:
        return self.history.steps < self.settings.learning_starts

    def cautions(self) -> list[str]:
        settings, budget = self.settings, self._budget  # This does not count as reading it.
        period = 1 if settings.train_freq == "episode" else settings.train_freq
        first_update = (settings.learning_starts // period + 1) * period
        most = budget.steps or budget.amount * (self.horizon or time_limit(self.env) or 0)
        if not most or most >= first_update:
            return super().cautions()
        return [
            f"{type(self).__name__} will learn nothing: its budget of {budget} ends before its "
            f"first update, at step {first_update:,}. Lower learning_starts or raise the budget.",
            *super().cautions(),
        ]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.99]),
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "batch_size": trial.suggest_categorical("batch_size", [32, 64, 128, 256]),
            "n_steps": trial.suggest_categorical("n_steps", [1, 3, 5]),
        }

    def _blank_choice(self) -> Any:
        """Of the shape and type that `explore` returns."""
        raise NotImplementedError

    def _collect(self, limit: Limit) -> None:
        """`act` and `learn`, step by step."""
        super().advance(limit)

    def _steps_into_round(self) -> int:
        period = self.settings.train_freq
        return self.env.h if period == "episode" else self.history.steps % period

    def _after_step(self) -> None:
        """Called when a step is in replay, before any update that follows it."""

    def _remember(self, transition: Transition) -> None:
        settings, reward = self.settings, self.reward_to_learn(transition)
        step = self._unstacked(transition)
        frame, next_frame = self.features.packed([step.observation, step.next_observation])
        columns = frame, self._choice, reward, next_frame, step.terminated, step.h
        self.replay.add(*columns, next_mask=self._usable(self.env.action_mask))
        if settings.normalize:
            self._scale_rewards(np.array([[reward]]), np.array([[step.h > 0]]))

    def _train(self) -> None:
        self._train_on_batches(self._batch)

    def _train_on_batches(self, draw: Callable[[], Any]) -> None:
        step, count = self._backend.gradient_step, self.settings.updates_per_round
        with self._training_mode():
            for _ in range(self._episode_steps if count == "episode" else count):
                self._count_update(step(self, self.update, draw()) or {})

    def _count_update(self, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._sums[name] = self._sums.get(name, 0.0) + value
        self.n_updates += 1

    def _batch(self) -> Any:
        """Replay keeps raw values, so that a batch is normalised by today's statistics."""
        settings, features, device = self.settings, self.features, self.device
        scaled: Any = self._scale_rewards.moments.scaled if settings.normalize else np.asarray
        draws = self.training_rng.random(settings.batch_size)
        sample = self.replay.sample(draws, settings.n_steps, settings.gamma, scaled)
        batch = ReplayBatch(
            features.tensor(features.normalised(sample.rows), device),
            torch.from_numpy(sample.choices).to(device, copy=True),
            torch.from_numpy(sample.rewards).to(device, torch.float32),
            features.tensor(features.normalised(sample.next_rows), device),
            torch.from_numpy(sample.discounts).to(device, torch.float32),
        )
        if (next_masks := self.replay.next_masks(draws, settings.n_steps)) is None:
            return batch
        return MaskedReplayBatch(*batch, torch.tensor(next_masks, device=device))

    def _updates_per_value(self, name: str) -> int:
        """Above 1 for a scalar that only every so many updates return."""
        return 1

    def _log_progress(self) -> None:
        for name, total in self._sums.items():
            every = self._updates_per_value(name)
            self.log(name, total / (self.n_updates // every - self._n_updates_logged // every))
        self._sums, self._n_updates_logged = {}, self.n_updates
        self.log_bonus()
        if not all(weights.isfinite().all() for weights in self._modules().parameters()):
            raise Diverged(BAD_WEIGHTS)

    def _outputs(self, network: nn.Module, row: NDArray[Any]) -> NDArray[np.float32]:
        outputs = self._backend.outputs(self, network, row)[0]
        return finite(outputs, BAD_NETWORK_OUTPUTS)


def adam(module: nn.Module, max_grad_norm: float | None = None) -> Optimizer:
    return Optimizer(module.parameters(), "adam", max_grad_norm, epsilon=ADAM_EPSILON)


def polyak_update(target: nn.Module, network: nn.Module, tau: float) -> None:
    """θ̄ ← (1 − τ)·θ̄ + τ·θ. Running statistics are copied."""
    with torch.no_grad():
        for old, new in zip(target.parameters(), network.parameters(), strict=True):
            old.lerp_(new, tau)
        for old_statistic, statistic in zip(target.buffers(), network.buffers(), strict=True):
            old_statistic.copy_(statistic)


follow = polyak_update  # Its name in release 1.
