"""Soft actor-critic."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor, nn

from rlverdict.agents.deep.continuous import (
    ContinuousAgent,
    ContinuousSettings,
    Critics,  # noqa: F401  (release 1's pickles look for these two here)
    SquashedMean,  # noqa: F401
)
from rlverdict.agents.deep.off_policy import ReplayBatch, adam, polyak_update
from rlverdict.agents.deep.settings import StateDependentSettings
from rlverdict.agents.deep.state_dependent import StateDependentActor, is_redrawn
from rlverdict.common.hooks import loss_by
from rlverdict.common.numbers import parse_number

_LOG_STD_RANGE = (-20.0, 2.0)


class SACSettings(StateDependentSettings, ContinuousSettings):
    other_spellings: ClassVar[Mapping[str, str]] = {"entr_coef": "ent_coef"}

    learning_rate: float = Field(3e-4, gt=0)
    target_update_interval: int = Field(1, ge=1)
    """Gradient steps between two moves of the target networks."""
    ent_coef: float | str = "auto"
    """α, the weight of the entropy. `auto` learns it from 1, and `auto_0.1` from 0.1."""
    target_entropy: float | Literal["auto"] = "auto"
    """What a learnt α aims at; `auto` is minus the number of action dimensions."""
    log_std_init: float = Field(-3.0, ge=-20, le=20)
    """Logarithm of the first deviation of gSDE's matrix. It is used only with `use_sde`."""

    @field_validator("ent_coef")
    @classmethod
    def _is_a_weight(cls, given: float | str) -> float | str:
        text = str(given).strip().lower()
        is_learnt = text.startswith("auto")
        number = 1 if text == "auto" else parse_number(text.removeprefix("auto_"))
        if number is None or not 0 <= number < math.inf or (is_learnt and number == 0):
            raise ValueError(f"give a number from 0 up, auto, or such as auto_0.1, not '{given}'.")
        if not is_learnt:
            return float(number)
        return text if text == "auto" else f"auto_{number}"


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(μ + σ·noise) and log π(a), where `outputs` is [batch, μ then log σ]."""
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*_LOG_STD_RANGE)
    actions = torch.tanh(mean + log_std.exp() * noise)
    log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    return actions, (log_density - torch.log(1 - actions.square() + 1e-6)).sum(dim=1)


class SACAgent(ContinuousAgent):
    """SAC with a learnt temperature (Haarnoja et al. 2018). Choices lie in [−1, 1]."""

    Settings = SACSettings
    _hidden_sizes = (256, 256)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        self.log_alpha: Tensor | None = None
        if isinstance(settings.ent_coef, str):
            first = math.log(float(settings.ent_coef.partition("_")[2] or 1))
            self.log_alpha = nn.Parameter(torch.tensor([first], device=self.device))
            self.alpha_optimizer = adam(nn.ParameterList([self.log_alpha]))
        is_auto = settings.target_entropy == "auto"
        self.target_entropy = -float(self.n_dimensions) if is_auto else settings.target_entropy

    @property
    def alpha(self) -> float:
        return self.settings.ent_coef if self.log_alpha is None else self.log_alpha.exp().item()

    def critic_loss(self, batch: ReplayBatch) -> Tensor:
        """Half the sum of the critics' mean squared errors against
        r + discount·(min_i Q̄_i(s′, a′) − α·log π(a′|s′)), where a′ is drawn from the policy."""
        with torch.no_grad():
            next_actions, next_log_probs = self.sample_actions(batch.next_features)
            next_values = self.target_critics(batch.next_features, next_actions).amin(dim=1)
            targets = batch.rewards + batch.discounts * (next_values - self.alpha * next_log_probs)
        errors = self.critics(batch.features, batch.choices) - targets.unsqueeze(1)
        return 0.5 * errors.square().mean(dim=0).sum()

    def actor_loss(self, actions: Tensor, log_probs: Tensor, batch: ReplayBatch) -> Tensor:
        """mean(α·log π(a|s) − min_i Q_i(s, a)), for `actions` that the policy has just drawn."""
        return (self.alpha * log_probs - self.critics(batch.features, actions).amin(dim=1)).mean()

    def update(self, batch: ReplayBatch) -> dict[str, float]:
        settings, learning_rate, alpha = self.settings, self.learning_rate, self.alpha
        actions, log_probs = self.sample_actions(batch.features)
        critic_loss = loss_by(self, "critic_loss", batch)
        self.critic_optimizer.step(critic_loss, learning_rate)
        actor_loss = loss_by(self, "actor_loss", actions, log_probs, batch)
        self.actor_optimizer.step(actor_loss, learning_rate)

        entropy = -log_probs.mean().item()
        if self.log_alpha is not None:
            alpha_loss = self.log_alpha.sum() * (entropy - self.target_entropy)
            self.alpha_optimizer.step(alpha_loss, learning_rate)
        if self.n_updates % settings.target_update_interval == 0:
            polyak_update(self.target_critics, self.critics, settings.tau)
        return {
            "critic_loss": critic_loss.item(),
            "actor_loss": actor_loss.item(),
            "entropy": entropy,
            "ent_coef": alpha,
        }

    def sample_actions(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Differentiable draws from the policy, and their log-densities."""
        if self.settings.use_sde:
            return self._sample_by_state(features)
        noise = self.training_rng.standard_normal((len(features), self.n_dimensions), np.float32)
        return squashed_gaussian(self.policy_net(features), torch.tensor(noise, device=self.device))

    def explore(self, row: NDArray[Any]) -> NDArray[np.float32]:
        if self.is_warming_up:
            return self._uniform_choice()
        settings, steps = self.settings, self.history.steps
        if not settings.use_sde:
            return self._choose(row, self.training_rng)
        actor: Any = self.policy_net
        is_first = steps == settings.learning_starts
        if is_first or is_redrawn(self._steps_into_round(), settings.sde_sample_freq):
            self._noise_matrix = actor.matrices(1, self.training_rng)
        return np.tanh(actor.explored(self._outputs(actor, row)[None], self._noise_matrix)[0])

    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> NDArray[Any]:
        """The squashed mean, or a draw from the policy."""
        row = self._policy_row(observation, h)
        return self.to_action(self._choose(row, None if deterministic else self.rng))

    def _choose(self, row: NDArray[Any], rng: np.random.Generator | None) -> NDArray[np.float32]:
        mean, spread = self._outputs(self.policy_net, row)[: 2 * self.n_dimensions].reshape(2, -1)
        if rng is None:
            return np.tanh(mean)
        if not self.settings.use_sde:
            spread = np.exp(np.minimum(np.maximum(spread, _LOG_STD_RANGE[0]), _LOG_STD_RANGE[1]))
        return np.tanh(mean + spread * rng.standard_normal(len(mean), np.float32))

    def _sample_by_state(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """As in Stable-Baselines3, one noise matrix serves the whole batch."""
        actor: Any = self.policy_net
        draws = self.training_rng.standard_normal(tuple(actor.log_std.shape), np.float32)
        mean, deviation, z = actor.parts(actor(features))
        noise = z @ (actor.log_std.exp() * torch.tensor(draws, device=self.device))
        return squashed_gaussian(torch.cat([mean, deviation.log()], dim=1), noise / deviation)

    def _build_actor(self, usual: Mapping[str, Any]) -> nn.Module:
        if not self.settings.use_sde:
            return self._network("policy_net", 2 * self.n_dimensions, None, usual=usual)
        return StateDependentActor(self, super()._build_actor(usual), True, mean_limit=2.0)
