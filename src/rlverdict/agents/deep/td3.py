"""Twin delayed deep deterministic policy gradients."""

import copy
import math
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.deep.continuous import ContinuousAgent, ContinuousSettings
from rlverdict.agents.deep.off_policy import ReplayBatch, polyak_update

_THETA, _DT = 0.15, 0.01  # Stable-Baselines3's, for Ornstein-Uhlenbeck noise


class TD3Settings(ContinuousSettings):
    learning_rate: float = Field(1e-3, gt=0)
    policy_delay: int = Field(2, ge=1)
    """Updates of the critics for each one of the actor and the target networks."""
    target_policy_noise: float = Field(0.2, ge=0)
    """Deviation of the noise on the target's next action, which lies in [−1, 1]."""
    target_noise_clip: float = Field(0.5, ge=0)
    """Limit on that noise."""
    action_noise: Literal["normal", "ornstein_uhlenbeck"] | None = None
    """Noise on the actions of training. With null, only the warm-up explores."""
    action_noise_std: float = Field(0.1, ge=0)
    """σ of that noise, for actions scaled to [−1, 1]."""


class TD3Agent(ContinuousAgent):
    """TD3 (Fujimoto et al. 2018), with the defaults of Stable-Baselines3. Unlike the paper's,
    these add no noise to the actions of training: `action_noise: normal` does."""

    Settings = TD3Settings
    _hidden_sizes = (400, 300)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self.target_policy_net = copy.deepcopy(self.policy_net)
        self._drift = np.zeros(self.n_dimensions)

    def critic_loss(self, batch: ReplayBatch) -> Tensor:
        """The sum of the critics' mean squared errors against r + discount·min_i Q̄_i(s′, ã),
        where ã is the target actor's action with clipped noise."""
        settings = self.settings
        draws = self.training_rng.standard_normal(batch.choices.shape, np.float32)
        noise = settings.target_policy_noise * torch.tensor(draws, device=self.device)
        noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
        with torch.no_grad():
            next_actions = (self.target_policy_net(batch.next_features).tanh() + noise).clamp(-1, 1)
            next_values = self.target_critics(batch.next_features, next_actions).amin(dim=1)
            targets = batch.rewards + batch.discounts * next_values
        errors = self.critics(batch.features, batch.choices) - targets.unsqueeze(1)
        return errors.square().mean(dim=0).sum()

    def actor_loss(self, batch: ReplayBatch) -> Tensor:
        """−mean Q₁(s, μ(s))."""
        actions = self.policy_net(batch.features).tanh()
        return -self.critics[0](torch.cat([batch.features, actions], dim=1)).mean()

    def update(self, batch: ReplayBatch) -> dict[str, float]:
        settings, learning_rate = self.settings, self.learning_rate
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.step(critic_loss, learning_rate)
        if (self.n_updates + 1) % settings.policy_delay:
            return {"critic_loss": critic_loss.item()}

        actor_loss = self.actor_loss(batch)
        self.actor_optimizer.step(actor_loss, learning_rate)
        polyak_update(self.target_critics, self.critics, settings.tau)
        polyak_update(self.target_policy_net, self.policy_net, settings.tau)
        return {"critic_loss": critic_loss.item(), "actor_loss": actor_loss.item()}

    def explore(self, row: NDArray[Any]) -> NDArray[np.float32]:
        choice = self._uniform_choice() if self.is_warming_up else self._choose(row)
        if self.settings.action_noise is None:
            return choice
        return (choice + self._action_noise()).clip(-1, 1).astype(np.float32)

    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> NDArray[Any]:
        """The actor's action. As in Stable-Baselines3, `deterministic` changes nothing."""
        return self.to_action(self._choose(self._policy_row(observation, h)))

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        polyak_update(self.target_policy_net, self.policy_net, 1.0)

    def cautions(self) -> list[str]:
        settings = self.settings
        if settings.action_noise or "action_noise_std" not in settings.model_fields_set:
            return super().cautions()
        unused = "action_noise_std has no effect without action_noise. Add action_noise: normal."
        return [*super().cautions(), unused]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        kinds = ["normal", "ornstein_uhlenbeck"]
        return {
            **super().sample_parameters(trial),
            "action_noise": trial.suggest_categorical("action_noise", kinds),
            "action_noise_std": trial.suggest_float("action_noise_std", 0.05, 0.5),
        }

    def _choose(self, row: NDArray[Any]) -> NDArray[np.float32]:
        return np.tanh(self._outputs(self.policy_net, row))

    def _action_noise(self) -> NDArray[np.float64]:
        """σξ, or x ← x − θ·dt·x + σ·√dt·ξ from x = 0 in each episode."""
        draw = self.settings.action_noise_std * self.training_rng.standard_normal(self.n_dimensions)
        if self.settings.action_noise == "normal":
            return draw
        kept = 1 - _THETA * _DT if self.env.h else 0
        self._drift = kept * self._drift + math.sqrt(_DT) * draw
        return self._drift

    def _updates_per_value(self, name: str) -> int:
        return self.settings.policy_delay if name == "actor_loss" else 1
