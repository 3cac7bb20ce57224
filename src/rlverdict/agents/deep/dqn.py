"""Deep Q-networks."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.deep.off_policy import OffPolicyAgent, ReplayBatch, adam, polyak_update
from rlverdict.agents.deep.settings import FusableSettings, OffPolicySettings


class DQNSettings(OffPolicySettings, FusableSettings):
    learning_rate: float = Field(1e-4, gt=0)
    batch_size: int = Field(32, ge=1)
    train_freq: int = Field(4, ge=1)
    tau: float = Field(1.0, gt=0, le=1)
    target_update_interval: int = Field(10_000, ge=1)
    """Steps of the environment between two moves of the target network."""
    exploration_fraction: float = Field(0.1, ge=0)
    """The share of the budget over which ε goes from its initial to its final value."""
    exploration_initial_eps: float = Field(1.0, ge=0, le=1)
    """ε, the chance of a random action, at the start."""
    exploration_final_eps: float = Field(0.05, ge=0, le=1)
    """ε after `exploration_fraction` of the budget."""
    max_grad_norm: float | None = Field(10.0, gt=0)
    """Limit on the gradient's norm; null for none."""
    double: bool = False
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = False
    """The network gives a value and advantages, rather than Q itself."""
    q_net_fn: Callable[..., Any] | str | None = None
    """Makes the network from (n_inputs, n_outputs, **q_net_kwargs)."""
    q_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes` and `activation`."""


class Dueling(nn.Module):
    """Q = V + A − mean A (Wang et al. 2016), where the last input is V. Unlike the paper's, the
    two share every layer but the last."""

    def forward(self, outputs: Tensor) -> Tensor:
        advantages, value = outputs[:, :-1], outputs[:, -1:]
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class DQNAgent(OffPolicyAgent):
    """DQN (Mnih et al. 2015), with optional double Q-learning (van Hasselt et al. 2016), dueling
    outputs and n-step returns. As in Stable-Baselines3, it uses Adam and the Huber loss."""

    Settings = DQNSettings
    action_spaces = (Discrete,)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self.target_net = copy.deepcopy(self.q_net)
        self.optimizer = self._shipped_optimizer = adam(self.q_net, self.settings.max_grad_norm)
        self._best_by_state: NDArray[np.float64] | None = None

    def loss(self, batch: ReplayBatch) -> Tensor:
        """The Huber loss of Q(s, a) against r + discount·Q̄(s′, a′), for the best a′."""
        with torch.no_grad():
            next_values = self.target_net(batch.next_features)
            ranking = self.q_net(batch.next_features) if self.settings.double else next_values
            next_value = next_values.gather(1, ranking.argmax(dim=1, keepdim=True)).squeeze(1)
            targets = batch.rewards + batch.discounts * next_value
        values = self.q_net(batch.features).gather(1, batch.choices.unsqueeze(1)).squeeze(1)
        return nn.functional.smooth_l1_loss(values, targets)

    def update(self, batch: ReplayBatch) -> dict[str, float]:
        loss = self.loss(batch)
        self.optimizer.step(loss, self.learning_rate)
        return {"q_loss": loss.item()}

    def explore(self, row: NDArray[Any]) -> int:
        epsilon = 1.0 if self.is_warming_up else self.exploration_rate
        draw = self.training_rng.random()
        if draw < epsilon:  # Given that, draw / ε is uniform too.
            return int(draw / epsilon * self.n_actions)
        return self._backend.best_action(self, row)

    def to_action(self, choice: Any) -> int:
        return self.first_action + int(choice)

    @property
    def exploration_rate(self) -> float:
        first, last, span = self._epsilon_schedule()
        return first + min(1.0, self.history.spent(self._budget) / span) * (last - first)

    def policy(self, observation: Any, h: int = 0) -> int:
        """The action of the highest value."""
        if h == 0 and self._backend.is_outdated(self):
            self._choose_backend()
        return self.to_action(self._backend.best_action(self, self._policy_row(observation, h)))

    def action_probabilities(self, h: int = 0) -> NDArray[np.float64] | None:
        # Kept, because exact evaluation asks again at every stage.
        if self._best_by_state is None and (values := self._scores_by_state()) is not None:
            self._best_by_state = np.eye(self.n_actions)[values.argmax(axis=1)]
        return self._best_by_state

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        polyak_update(self.target_net, self.q_net, 1.0)
        self._best_by_state = None

    @property
    def implementation(self) -> dict[str, str]:
        """Which code computes the updates, and which plays the training environment."""
        return dict(self._choose_backend().implementation)

    def fit_statistics(self) -> dict[str, Any]:
        return {**super().fit_statistics(), "implementation": self.implementation}

    def cautions(self) -> list[str]:
        return super().cautions() + self._backend.cautions

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            **super().sample_parameters(trial),
            "target_update_interval": trial.suggest_categorical(
                "target_update_interval", [10, 100, 1000, 10_000]
            ),
            "exploration_fraction": trial.suggest_float("exploration_fraction", 0.01, 0.5),
            "exploration_final_eps": trial.suggest_float("exploration_final_eps", 0.0, 0.2),
        }

    def _epsilon_schedule(self) -> tuple[float, float, float]:
        """Its first and last values, and how much of the budget lies between them."""
        settings = self.settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if first == last or settings.exploration_fraction == 0:
            return last, last, math.inf
        return first, last, settings.exploration_fraction * self.budget.amount

    def _blank_choice(self) -> np.int64:
        return np.int64(0)

    def _after_step(self) -> None:
        self._best_by_state = None
        if self.history.steps % self.settings.target_update_interval == 0:
            self._backend.move_target(self)

    def _move_target(self) -> None:
        polyak_update(self.target_net, self.q_net, self.settings.tau)

    def _best(self, row: NDArray[Any]) -> int:
        return int(self._outputs(self.q_net, row).argmax())

    def _build_networks(self) -> None:
        actions: Any = self.env.action_space
        self.n_actions, self.first_action = int(actions.n), int(actions.start)
        dueling = self.settings.dueling
        body = self._network("q_net", self.n_actions + dueling, None, usual={"activation": "relu"})
        self.q_net = nn.Sequential(body, Dueling()).eval() if dueling else body

    def _modules(self) -> nn.Module:
        return self.q_net

    _actor = _decider = _modules
