"""The hyperparameters that PPO and A2C share."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from rlverdict.agents.deep.agent import DeepSettings


class OnPolicySettings(DeepSettings):
    """Defaults and meanings are those of Stable-Baselines3."""

    other_spellings: ClassVar[Mapping[str, str]] = {
        **DeepSettings.other_spellings,
        "ent_coef": "entr_coef",
    }

    n_envs: int = Field(1, ge=1)
    """Copies of the environment that step in turn."""
    n_steps: int = Field(ge=1)
    """Steps of each copy between two updates."""
    gae_lambda: float = Field(ge=0, le=1)
    """0 gives one-step advantages, and 1 gives the discounted return minus the value."""
    optimizer: Literal["adam", "rmsprop"]
    """Either has ε = 1e-5."""
    entr_coef: float = Field(0.0, ge=0)
    """Weight of the entropy bonus."""
    vf_coef: float = Field(0.5, ge=0)
    """Weight of the critic's squared error."""
    max_grad_norm: float | None = Field(0.5, gt=0)
    """Limit on the norm of both networks' gradients together."""
    normalize_advantage: bool
    """Standardise the advantages of each gradient step."""
    log_std_init: float = Field(0.0, ge=-20, le=20)
    """Logarithm of the first deviation of continuous actions."""
    policy_net_fn: Callable[..., Any] | str | None = None
    """Makes the actor from (n_inputs, n_outputs, **policy_net_kwargs)."""
    policy_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes` and `activation`."""
    value_net_fn: Callable[..., Any] | str | None = None
    """Makes the critic from (n_inputs, 1, **value_net_kwargs)."""
    value_net_kwargs: dict[str, Any] = Field({})
    """As `policy_net_kwargs`, for the critic."""
    fused: bool = True
    """Use compiled code for small MLPs. With False, everything runs in torch and Gymnasium."""
    compiled_env: bool = True
    """Train on the environment's compiled twin, if it has one."""

    @property
    def rows_per_step(self) -> int:
        """The most transitions that one gradient step learns from."""
        return self.n_steps * self.n_envs
