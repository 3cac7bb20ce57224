"""What SAC and TD3 share: an actor whose choices lie in [−1, 1], and critics of those choices."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rlverdict.agents.base import Trial, UnsupportedEnvironment
from rlverdict.agents.deep.off_policy import OffPolicyAgent, adam
from rlverdict.agents.deep.settings import FusableSettings, OffPolicySettings, TrainFrequency
from rlverdict.envs.boxes import is_bounded_box


class ContinuousSettings(OffPolicySettings, FusableSettings):
    batch_size: int = Field(256, ge=1)
    train_freq: TrainFrequency = 1
    tau: float = Field(0.005, gt=0, le=1)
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


class SquashedMean(nn.Module):
    """From the actor's outputs, which start with μ, to tanh(μ) stretched to the space's bounds."""

    low: Tensor
    high: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(space.low).flatten())
        self.register_buffer("high", torch.tensor(space.high).flatten())

    def forward(self, outputs: Tensor) -> Tensor:
        return self.low + (outputs[:, : len(self.low)].tanh() + 1) / 2 * (self.high - self.low)


class Critics(nn.ModuleList):
    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """[batch, critic]."""
        inputs = torch.cat([features, actions], dim=1)
        return torch.cat([critic(inputs) for critic in self], dim=1)


class ContinuousAgent(OffPolicyAgent):
    """Choices are stretched to the action space only for the environment."""

    action_spaces = (Box,)
    _hidden_sizes: ClassVar[tuple[int, ...]]

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self.target_critics = copy.deepcopy(self.critics)
        self.actor_optimizer, self.critic_optimizer = adam(self.policy_net), adam(self.critics)

    def to_action(self, choice: Any) -> NDArray[Any]:
        low, high = self._actions.low, self._actions.high
        action = low + (choice.reshape(low.shape) + 1) / 2 * (high - low)
        # Rounding can overshoot a bound.
        return np.asarray(np.minimum(np.maximum(action, low), high), low.dtype)

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        tau = trial.suggest_categorical("tau", [0.001, 0.005, 0.02, 0.08])
        return {**super().sample_parameters(trial), "tau": tau}

    def _uniform_choice(self) -> NDArray[np.float32]:
        return self.training_rng.uniform(-1, 1, self.n_dimensions).astype(np.float32)

    def _blank_choice(self) -> NDArray[np.float32]:
        return np.zeros(self.n_dimensions, np.float32)

    def _build_networks(self) -> None:
        actions: Any = self.env.action_space
        if actions.dtype.kind != "f" or not is_bounded_box(actions):
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs actions in a bounded Box of floats, not {actions}."
            )
        self._actions: Box = actions
        self.n_dimensions = size = actions.low.size
        usual = {"hidden_sizes": self._hidden_sizes, "activation": "relu"}
        self.policy_net = self._build_actor(usual)
        self.critics = Critics(
            self._network("q_net", 1, None, size, usual) for _ in range(self.settings.n_critics)
        )

    def _build_actor(self, usual: Mapping[str, Any]) -> nn.Module:
        return self._network("policy_net", self.n_dimensions, None, usual=usual)

    def _modules(self) -> nn.Module:
        return nn.ModuleList([self.policy_net, self.critics])

    def _actor(self) -> nn.Module:
        return self.policy_net

    def _decider(self) -> nn.Module:
        return nn.Sequential(self.policy_net, SquashedMean(self._actions))
