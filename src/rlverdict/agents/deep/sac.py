"""Soft actor-critic."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor, nn

from rlverdict.agents.base import Trial, UnsupportedEnvironment
from rlverdict.agents.deep.off_policy import OffPolicyAgent, ReplayBatch, adam, polyak_update
from rlverdict.agents.deep.settings import OffPolicySettings
from rlverdict.common.numbers import parse_number
from rlverdict.envs.boxes import is_bounded_box

_LOG_STD_RANGE = (-20.0, 2.0)
_USUAL_NETWORK = {"hidden_sizes": (256, 256), "activation": "relu"}


class SACSettings(OffPolicySettings):
    other_spellings: ClassVar[Mapping[str, str]] = {"entr_coef": "ent_coef"}

    learning_rate: float = Field(3e-4, gt=0)
    batch_size: int = Field(256, ge=1)
    train_freq: int = Field(1, ge=1)
    tau: float = Field(0.005, gt=0, le=1)
    target_update_interval: int = Field(1, ge=1)
    """Gradient steps between two moves of the target networks."""
    ent_coef: float | str = "auto"
    """α, the weight of the entropy. `auto` learns it from 1, and `auto_0.1` from 0.1."""
    target_entropy: float | Literal["auto"] = "auto"
    """What a learnt α aims at; `auto` is minus the number of action dimensions."""
    n_critics: int = Field(2, ge=1)
    """Critics, of whose values the least is used."""
    policy_net_fn: Callable[..., Any] | str | None = None
    """Makes the actor from (n_inputs, n_outputs, **policy_net_kwargs)."""
    policy_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes` and `activation`."""
    q_net_fn: Callable[..., Any] | str | None = None
    """Makes a critic from (n_inputs, 1, **q_net_kwargs); the action is its last inputs."""
    q_net_kwargs: dict[str, Any] = Field({})
    """As `policy_net_kwargs`, for the critics."""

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


class SquashedMean(nn.Module):
    """From the actor's outputs to tanh(μ), stretched from [−1, 1] to the space's bounds."""

    low: Tensor
    high: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(space.low).flatten())
        self.register_buffer("high", torch.tensor(space.high).flatten())

    def forward(self, outputs: Tensor) -> Tensor:
        return self.low + (outputs.chunk(2, dim=1)[0].tanh() + 1) / 2 * (self.high - self.low)


class Critics(nn.ModuleList):
    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """[batch, critic]."""
        inputs = torch.cat([features, actions], dim=1)
        return torch.cat([critic(inputs) for critic in self], dim=1)


class SACAgent(OffPolicyAgent):
    """SAC with a learnt temperature (Haarnoja et al. 2018). Choices lie in [−1, 1], and are
    stretched to the action space only for the environment."""

    Settings = SACSettings
    action_spaces = (Box,)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        self.target_critics = copy.deepcopy(self.critics)
        self.actor_optimizer, self.critic_optimizer = adam(self.policy_net), adam(self.critics)
        self.log_alpha: Tensor | None = None
        if isinstance(settings.ent_coef, str):
            first = math.log(float(settings.ent_coef.partition("_")[2] or 1))
            self.log_alpha = nn.Parameter(torch.tensor([first], device=self.device))
            self.alpha_optimizer = adam(nn.ParameterList([self.log_alpha]))
        is_auto = settings.target_entropy == "auto"
        self.target_entropy = -self.n_dimensions if is_auto else settings.target_entropy

    @property
    def alpha(self) -> float:
        return self.settings.ent_coef if self.log_alpha is None else self.log_alpha.exp().item()

    def update(self, batch: ReplayBatch) -> dict[str, float]:
        settings, learning_rate, alpha = self.settings, self.learning_rate, self.alpha
        actions, log_probs = self.sample_actions(batch.features)
        entropy = -log_probs.mean().item()
        if self.log_alpha is not None:
            alpha_loss = self.log_alpha.sum() * (entropy - self.target_entropy)
            self.alpha_optimizer.step(alpha_loss, learning_rate)

        with torch.no_grad():
            next_actions, next_log_probs = self.sample_actions(batch.next_features)
            next_values = self.target_critics(batch.next_features, next_actions).amin(dim=1)
            targets = batch.rewards + batch.discounts * (next_values - alpha * next_log_probs)
        errors = self.critics(batch.features, batch.choices) - targets.unsqueeze(1)
        critic_loss = 0.5 * errors.square().mean(dim=0).sum()
        self.critic_optimizer.step(critic_loss, learning_rate)

        actor_loss = (alpha * log_probs - self.critics(batch.features, actions).amin(dim=1)).mean()
        self.actor_optimizer.step(actor_loss, learning_rate)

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
        noise = self.training_rng.standard_normal((len(features), self.n_dimensions), np.float32)
        return squashed_gaussian(self.policy_net(features), torch.tensor(noise, device=self.device))

    def explore(self, row: NDArray[Any]) -> NDArray[np.float32]:
        if self.is_warming_up:
            return self.training_rng.uniform(-1, 1, self.n_dimensions).astype(np.float32)
        return self._choose(row, self.training_rng)

    def to_action(self, choice: Any) -> NDArray[Any]:
        low, high = self._actions.low, self._actions.high
        action = low + (choice.reshape(low.shape) + 1) / 2 * (high - low)
        return np.asarray(action.clip(low, high), low.dtype)  # Rounding can overshoot a bound.

    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> NDArray[Any]:
        """The squashed mean, or a draw from the policy."""
        row = self._policy_row(observation, h)
        return self.to_action(self._choose(row, None if deterministic else self.rng))

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        tau = trial.suggest_categorical("tau", [0.001, 0.005, 0.02, 0.08])
        return {**super().sample_parameters(trial), "tau": tau}

    def _blank_choice(self) -> NDArray[np.float32]:
        return np.zeros(self.n_dimensions, np.float32)

    def _choose(self, row: NDArray[Any], rng: np.random.Generator | None) -> NDArray[np.float32]:
        mean, log_std = self._outputs(self.policy_net, row).reshape(2, -1)
        if rng is None:
            return np.tanh(mean)
        deviation = np.exp(log_std.clip(*_LOG_STD_RANGE))
        return np.tanh(mean + deviation * rng.standard_normal(len(mean), np.float32))

    def _build_networks(self) -> None:
        actions: Any = self.env.action_space
        if actions.dtype.kind != "f" or not is_bounded_box(actions):
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs actions in a bounded Box of floats, not {actions}."
            )
        self._actions: Box = actions
        self.n_dimensions = size = actions.low.size
        self.policy_net = self._network("policy_net", 2 * size, None, usual=_USUAL_NETWORK)
        self.critics = Critics(
            self._network("q_net", 1, None, size, _USUAL_NETWORK)
            for _ in range(self.settings.n_critics)
        )

    def _modules(self) -> nn.Module:
        return nn.ModuleList([self.policy_net, self.critics])

    def _actor(self) -> nn.Module:
        return self.policy_net

    def _decider(self) -> nn.Module:
        return nn.Sequential(self.policy_net, SquashedMean(self._actions))
