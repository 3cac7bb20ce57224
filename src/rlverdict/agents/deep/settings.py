"""The hyperparameters that PPO and A2C share."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from rlverdict.agents.base import AgentSettings

Schedule = Literal["constant", "linear"]


class OnPolicySettings(AgentSettings):
    """Defaults and meanings are those of Stable-Baselines3."""

    other_spellings: ClassVar[Mapping[str, str]] = {"ent_coef": "entr_coef"}

    n_envs: int = Field(1, ge=1)
    """Copies of the environment that step in turn."""
    n_steps: int = Field(ge=1)
    """Steps of each copy between two updates."""
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""
    gae_lambda: float = Field(ge=0, le=1)
    """0 gives one-step advantages, and 1 gives the discounted return minus the value."""
    learning_rate: float = Field(gt=0)
    learning_rate_schedule: Schedule = "constant"
    """`linear` falls to 0 at the end of the budget."""
    optimizer: Literal["adam", "rmsprop"]
    entr_coef: float = Field(0.0, ge=0)
    """Weight of the entropy bonus."""
    vf_coef: float = Field(0.5, ge=0)
    """Weight of the critic's squared error."""
    max_grad_norm: float | None = Field(0.5, gt=0)
    """Limit on the norm of both networks' gradients together."""
    normalize_advantage: bool
    """Standardise the advantages of each gradient step."""
    normalize: bool = False
    """Standardise observations, and scale rewards, by running statistics."""
    log_std_init: float = Field(0.0, ge=-20, le=20)
    """Logarithm of the first deviation of continuous actions."""
    policy_net_fn: Callable[..., Any] | str | None = None
    """Makes the actor from (n_inputs, n_outputs, **policy_net_kwargs)."""
    policy_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes` and `activation`."""
    value_net_fn: Callable[..., Any] | str | None = None
    """Makes the critic from (n_inputs, 1, **value_net_kwargs)."""
    value_net_kwargs: dict[str, Any] = Field({})
    device: str = "cpu"
    """A torch device, or `auto` for a GPU if there is one."""
