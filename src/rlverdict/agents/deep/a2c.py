"""Advantage actor-critic."""

from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from rlverdict.agents.base import Trial
from rlverdict.agents.deep.on_policy import OnPolicyAgent
from rlverdict.agents.deep.rollout import Batch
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

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        return -(log_probs * batch.advantages).mean()

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            **super().sample_parameters(trial),
            "n_steps": trial.suggest_categorical("n_steps", [5, 8, 16, 32, 64]),
        }
