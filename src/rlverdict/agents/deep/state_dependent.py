"""Generalised state-dependent exploration, gSDE (Raffin et al. 2021).

The noise on an action is z·W, where z is the actor's last hidden layer and W is a random matrix
that is kept for many steps. So the agent pushes one way for a while, rather than shaking.
"""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.common.errors import SettingError


class StateDependentActor(nn.Module):
    """Its outputs are the mean action, then the deviation that z·W has, then z."""

    def __init__(
        self, agent: Any, network: Any, trains_hidden: bool, mean_limit: float = np.inf
    ) -> None:
        """`trains_hidden` lets the noise's gradient into the layers that give z."""
        super().__init__()
        if agent.settings.policy_net_fn or not isinstance(agent.env.action_space, Box):
            problem = "needs continuous actions and the default policy network. Remove it."
            raise SettingError(("use_sde",), problem)
        self.hidden, self.mean = network[:-1], network[-1]
        self.trains_hidden, self.mean_limit = trains_hidden, mean_limit
        shape = self.mean.in_features, self.mean.out_features
        self.log_std = nn.Parameter(torch.full(shape, agent.settings.log_std_init))
        self.eval()

    def forward(self, features: Tensor) -> Tensor:
        z = self.hidden(features)
        mean = self.mean(z).clamp(-self.mean_limit, self.mean_limit)
        z = z if self.trains_hidden else z.detach()
        deviation = (z.square() @ (2 * self.log_std).exp() + 1e-6).sqrt()
        return torch.cat([mean, deviation, z], dim=1)

    def parts(self, outputs: Any) -> tuple[Any, Any, Any]:
        n = self.mean.out_features
        return outputs[:, :n], outputs[:, n : 2 * n], outputs[:, 2 * n :]

    def matrices(self, count: int, rng: np.random.Generator) -> NDArray[np.float32]:
        """One W for each of `count` copies of the environment."""
        deviations = np.exp(self.log_std.numpy(force=True))
        return deviations * rng.standard_normal((count, *deviations.shape), np.float32)

    def explored(self, outputs: NDArray[Any], matrices: NDArray[Any]) -> NDArray[Any]:
        mean, _, z = self.parts(outputs)
        return mean + (z[:, :, None] * matrices).sum(axis=1)


def is_redrawn(step: int, every: int) -> bool:
    """Whether W is drawn anew before this step, counted from the last round of updates."""
    return step == 0 or (every > 0 and step % every == 0)
