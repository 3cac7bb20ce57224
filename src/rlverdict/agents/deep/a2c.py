"""Advantage actor-critic."""

from typing import Any, Literal

from pydantic import Field

from rlverdict.agents.base import Trial
from rlverdict.agents.deep.on_policy import OnPolicyAgent
from rlverdict.agents.deep.rollout import Batch, standardised
from rlverdict.agents.deep.settings import OnPolicySettings


class A2CSettings(OnPolicySettings):
    n_steps: int = Field(5, ge=1)
    gae_lambda: float = Field(1.0, ge=0, le=1)
    learning_rate: float = Field(7e-4, gt=0)
    optimizer: Literal["adam", "rmsprop"] = "rmsprop"
    normalize_advantage: bool = False


class A2CAgent(OnPolicyAgent):
    """The synchronous form of A3C (Mnih et al. 2016): one gradient step for each rollout, with
    the policy loss −mean(log π·Â)."""

    Settings = A2CSettings

    def update(self, batch: Batch) -> dict[str, float]:
        log_probs, entropy = self.log_prob_and_entropy(batch.features, batch.choices)
        advantages = batch.advantages
        if self.settings.normalize_advantage:
            advantages = standardised(advantages)
        return self.descend(-(log_probs * advantages).mean(), entropy, batch)

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            **super().sample_parameters(trial),
            "n_steps": trial.suggest_categorical("n_steps", [5, 8, 16, 32, 64]),
        }
