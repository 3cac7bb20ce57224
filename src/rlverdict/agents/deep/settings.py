"""The hyperparameters that several deep agents share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rlverdict.agents.action_parts import MaskSettings
from rlverdict.agents.bonuses.bonus import BonusSettings

TrainFrequency = Annotated[int, Field(ge=1)] | Literal["episode"]
Schedule = Literal["constant", "linear"]


class DeepSettings(BonusSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""
    learning_rate: float = Field(gt=0)
    """The optimiser's step size."""
    learning_rate_schedule: Schedule = "constant"
    """`linear` falls to 0 at the end of the budget."""
    normalize: bool = False
    """Standardise observations, and scale rewards, by running statistics."""
    frame_stack: int = Field(1, ge=1)
    """How many of the latest observations the networks see."""
    encoder: Literal["auto", "minatar"] = "auto"
    """`auto` puts a CNN before images of bytes. `minatar` puts MinAtar's before a grid of bits."""
    device: str = "cpu"
    """A torch device, or `auto` for a GPU where the networks are heavy enough to gain by one."""
    fused: bool = True
    """Use compiled code for small networks. With False, everything runs in torch and Gymnasium."""
    compile: bool | None = None
    """True compiles the gradient step with your own loss and network. Null compiles only ours."""


class FusableSettings(DeepSettings):
    """Of an agent that can play a compiled environment."""

    compiled_env: bool = True
    """Train on a compiled copy of the environment, if there is one."""

    @property
    def allows_compiled_env(self) -> bool:
        """A compiled environment gives raw steps, which nothing in Python can then change."""
        return self.compiled_env and not self.normalize and self.frame_stack == 1

    @property
    def allows_twin(self) -> bool:
        """The name by which copies of release 1's dqn.py ask."""
        return self.allows_compiled_env


class StateDependentSettings(DeepSettings):
    use_sde: bool = False
    """Explore continuous actions by state-dependent noise (gSDE), which lasts for many steps."""
    sde_sample_freq: int = Field(-1, ge=-1)
    """Steps after which that noise is drawn again; −1 keeps it until the next update."""


class OnPolicySettings(MaskSettings, StateDependentSettings, FusableSettings):
    """Defaults and meanings are those of Stable-Baselines3."""

    other_spellings: ClassVar[Mapping[str, str]] = {"ent_coef": "entr_coef"}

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
    """Logarithm of the first deviation of continuous actions, or of gSDE's matrix."""
    ortho_init: bool = True
    """Start the default networks from orthogonal weights, rather than from torch's own."""
    policy_net_fn: Callable[..., Any] | str | None = None
    """Makes the actor from (n_inputs, n_outputs, **policy_net_kwargs)."""
    policy_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes` and `activation`."""
    value_net_fn: Callable[..., Any] | str | None = None
    """Makes the critic from (n_inputs, 1, **value_net_kwargs)."""
    value_net_kwargs: dict[str, Any] = Field({})
    """As `policy_net_kwargs`, for the critic."""

    @property
    def rows_per_step(self) -> int:
        """The most transitions that one gradient step learns from."""
        return self.n_steps * self.n_envs


class OffPolicySettings(DeepSettings):
    """Defaults and meanings are those of Stable-Baselines3."""

    buffer_size: int = Field(1_000_000, ge=1)
    """The most transitions that replay keeps."""
    learning_starts: int = Field(100, ge=0)
    """Steps of uniformly random actions before the first update."""
    batch_size: int = Field(ge=1)
    """Transitions in a minibatch."""
    train_freq: TrainFrequency
    """Steps between two rounds of updates, or `episode` for a round after each episode."""
    gradient_steps: int = Field(1, ge=-1)
    """Updates in a round; −1 means one for each step of the round."""
    n_steps: int = Field(1, ge=1)
    """Rewards in a return, before it bootstraps."""
    tau: float = Field(gt=0, le=1)
    """The share of the gap that a target network closes when it moves."""

    @property
    def updates_per_round(self) -> Any:
        """`episode` means as many as the episode had steps."""
        return self.train_freq if self.gradient_steps == -1 else self.gradient_steps
