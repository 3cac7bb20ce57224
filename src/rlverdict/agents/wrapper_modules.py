"""A policy's wrappers as torch modules, for `to_torch`."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlverdict.common.errors import UserError
from rlverdict.envs.roles import only_changes
from rlverdict.envs.wrapper_state import PolicyWrappers


class Normalised(nn.Module):
    """Gymnasium's `NormalizeObservation`, frozen."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Any, deviation: Any, policy: nn.Module) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))
        self.policy = policy

    def forward(self, observations: Tensor, *mask: Any, **named: Any) -> Tensor:
        return self.policy(((observations - self.mean) / self.deviation).float(), *mask, **named)


class Observed(nn.Module):
    """Calls the wrappers' own Python code on each row, so it cannot be exported."""

    def __init__(self, wrappers: PolicyWrappers, policy: nn.Module) -> None:
        super().__init__()
        for wrapper in wrappers.wrappers:
            if not only_changes(type(wrapper), gym.ObservationWrapper):
                raise UserError(
                    f"to_torch sees one observation at a time, but {type(wrapper).__name__} may "
                    "need earlier ones. Use `policy`, or make it a gymnasium.ObservationWrapper."
                )
        self.wrappers, self.policy = wrappers, policy

    def forward(self, observations: Tensor, *mask: Any, **named: Any) -> Tensor:
        rows = [self.wrappers.observe(row, 0) for row in observations.numpy(force=True)]
        return self.policy(torch.as_tensor(np.stack(rows)), *mask, **named)
