"""Deep Q-networks."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rlverdict.agents.action_parts import masked
from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.deep.epsilon_greedy import EpsilonGreedy, EpsilonSettings
from rlverdict.agents.deep.off_policy import OffPolicyAgent, ReplayBatch, adam, polyak_update
from rlverdict.agents.deep.settings import FusableSettings, OffPolicySettings, TrainFrequency
from rlverdict.common.methods import names_in
from rlverdict.envs.masks import Mask


class DQNSettings(EpsilonSettings, OffPolicySettings, FusableSettings):
    learning_rate: float = Field(1e-4, gt=0)
    batch_size: int = Field(32, ge=1)
    train_freq: TrainFrequency = 4
    tau: float = Field(1.0, gt=0, le=1)
    target_update_interval: int = Field(10_000, ge=1)
    """Steps of the environment between two moves of the target network."""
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


class DQNAgent(EpsilonGreedy, OffPolicyAgent):
    """DQN (Mnih et al. 2015), with optional double Q-learning (van Hasselt et al. 2016), dueling
    outputs and n-step returns. As in Stable-Baselines3, it uses Adam and the Huber loss."""

    Settings = DQNSettings

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self.target_net = copy.deepcopy(self.q_net)
        self.optimizer = self._shipped_optimizer = adam(self.q_net, self.settings.max_grad_norm)

    def loss(self, batch: ReplayBatch) -> Tensor:
        """The Huber loss of Q(s, a) against r + discount·Q̄(s′, a′), for the best allowed a′."""
        with torch.no_grad():
            next_values = self.target_net(batch.next_features)
            ranking = self.q_net(batch.next_features) if self.settings.double else next_values
            if batch.next_action_masks is not None:
                ranking = masked(ranking, batch.next_action_masks)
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
        mask = None if self.env.action_mask is None else self._training_mask(self.env)
        if draw >= epsilon:
            return self._backend.best_action(self, row, mask)
        # Given that the draw is below ε, draw / ε is uniform too.
        if mask is None:
            return int(draw / epsilon * self.n_actions)
        allowed = np.flatnonzero(mask)
        return int(allowed[int(draw / epsilon * len(allowed))])

    def policy(self, observation: Any, h: int = 0, action_mask: Any = None) -> Any:
        """The allowed action of the highest value."""
        if h == 0 and self._backend.is_outdated(self):
            self._choose_backend()
        row, mask = self._policy_row(observation, h), self._usable(action_mask)
        return self.to_action(self._backend.best_action(self, row, mask))

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        polyak_update(self.target_net, self.q_net, 1.0)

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

    def _why_not_masks(self) -> str | None:
        # A loss that calls another, as through `super()`, is taken to leave the target to that one.
        names = names_in(self.loss)
        if names and {"next_action_masks", "loss"}.isdisjoint(names):
            return "its loss does not read batch.next_action_masks. Mask the next values with it"
        return super()._why_not_masks()

    def _blank_choice(self) -> np.int64:
        return np.int64(0)

    def _after_step(self) -> None:
        self._best_by_state = None
        if self.history.steps % self.settings.target_update_interval == 0:
            self._backend.move_target(self)

    def _move_target(self) -> None:
        polyak_update(self.target_net, self.q_net, self.settings.tau)

    def _best(self, row: NDArray[Any], mask: Mask | None = None) -> int:
        values = self._outputs(self.q_net, row)
        return int((values if mask is None else masked(values, mask)).argmax())

    def _build_networks(self) -> None:
        self._count_actions()
        dueling = self.settings.dueling
        body = self._network("q_net", self.n_actions + dueling, None, usual={"activation": "relu"})
        self.q_net = nn.Sequential(body, Dueling()).eval() if dueling else body
