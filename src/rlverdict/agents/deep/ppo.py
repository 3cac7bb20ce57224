"""Proximal policy optimisation."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from rlverdict.agents.base import Trial
from rlverdict.agents.deep.on_policy import OnPolicyAgent
from rlverdict.agents.deep.rollout import Batch
from rlverdict.agents.deep.settings import OnPolicySettings, Schedule


def clipped_surrogate_loss(ratio: Tensor, advantages: Tensor, eps_clip: float) -> Tensor:
    """−mean min(ρÂ, clip(ρ, 1 − ε, 1 + ε)·Â), where ρ = π / π_old."""
    clipped = ratio.clamp(1 - eps_clip, 1 + eps_clip)
    return -torch.minimum(ratio * advantages, clipped * advantages).mean()


class PPOSettings(OnPolicySettings):
    other_spellings: ClassVar[Mapping[str, str]] = {
        **OnPolicySettings.other_spellings,
        "clip_range": "eps_clip",
        "clip_range_schedule": "eps_clip_schedule",
        "n_epochs": "k_epochs",
    }

    n_steps: int = Field(2048, ge=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    learning_rate: float = Field(3e-4, gt=0)
    optimizer: Literal["adam", "rmsprop"] = "adam"
    normalize_advantage: bool = True
    batch_size: int = Field(64, ge=1)
    """Transitions in a minibatch. The last one of an epoch may be smaller."""
    k_epochs: int = Field(10, ge=1)
    """Passes over each rollout."""
    eps_clip: float = Field(0.2, gt=0)
    """How far π / π_old may move from 1 and still earn a gradient."""
    eps_clip_schedule: Schedule = "constant"
    """`linear` falls to 0 at the end of the budget."""

    @property
    def rows_per_step(self) -> int:
        return min(self.batch_size, super().rows_per_step)


class PPOAgent(OnPolicyAgent):
    """PPO with the clipped objective (Schulman et al. 2017) and generalised advantages.

    Beyond the paper, and as in Stable-Baselines3, it standardises advantages within each
    minibatch, clips the gradient's norm and starts from orthogonal weights.
    """

    Settings = PPOSettings

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        eps_clip = self.scheduled(self.settings.eps_clip, self.settings.eps_clip_schedule)
        ratio = (log_probs - batch.log_probs).exp()
        return clipped_surrogate_loss(ratio, batch.advantages, eps_clip)

    def update(self, batch: Batch) -> dict[str, float]:
        """One gradient step for each minibatch of each epoch."""
        steps = [
            self._backend.gradient_step(self, self._gradient_step, minibatch)
            for minibatch in self._minibatches(batch)
        ]
        return {name: fmean(each[name] for each in steps) for name in steps[0]}

    def _minibatches(self, batch: Batch) -> Iterator[Batch]:
        return map(Batch._make, self._shuffled(batch))

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            **super().sample_parameters(trial),
            "batch_size": trial.suggest_categorical("batch_size", [32, 64, 128, 256]),
            "k_epochs": trial.suggest_categorical("k_epochs", [1, 5, 10, 20]),
            "eps_clip": trial.suggest_categorical("eps_clip", [0.1, 0.2, 0.3]),
        }
