"""A fitted policy as one torch module, from raw observations to actions."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlverdict.agents.deep.features import ObservationFeatures, Part
from rlverdict.common.errors import UserError

_AS_TENSORS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def torch_policy(
    features: ObservationFeatures, network: nn.Module, actions: spaces.Space
) -> nn.Sequential:
    """`network` gives a score for each discrete action, or a continuous action before clipping."""
    choose = Best(actions) if isinstance(actions, spaces.Discrete) else Clipped(actions)
    policy = nn.Sequential(Features(features), copy.deepcopy(network).cpu(), choose)
    return policy.eval().requires_grad_(False)


class Features(nn.Module):
    """`ObservationFeatures` in torch, with its statistics frozen.

    It takes a tensor, or a dict or tuple of them in the manner of the space. Each is [batch, …],
    or [batch, frame, …] where frames are stacked.
    """

    mean: Tensor
    deviation: Tensor
    limit: Tensor

    def __init__(self, features: ObservationFeatures) -> None:
        super().__init__()
        for part in features.others:
            if not isinstance(part.space, _AS_TENSORS):
                raise UserError(f"to_torch needs observations that are tensors, not {part.space}.")
        self.parts = copy.deepcopy([*features.images, *features.others])
        self.n_frames = features.frame_stack
        for name, values in zip(("mean", "deviation", "limit"), features.scaling(), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, observations: Any) -> Tensor:
        frames = torch.cat([_encoded(part, part.of(observations)) for part in self.parts], dim=1)
        frames = ((frames - self.mean) / self.deviation).clamp(-self.limit, self.limit)
        return frames.reshape(-1, self.n_frames * frames.shape[1])


def _encoded(part: Part, values: Tensor) -> Tensor:
    """[frame, feature], over all frames of the batch."""
    space = part.space
    if part.is_image:
        pixels = values.reshape(-1, *space.shape) / 255
        return (pixels.permute(0, 3, 1, 2) if part.has_channels_last else pixels).flatten(1).float()
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return values.reshape(-1, spaces.flatdim(space)).float()
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    columns = values.reshape(-1, len(counts)).long().unbind(1)
    one_hots = [
        nn.functional.one_hot(column - start, count)
        for column, start, count in zip(
            columns, np.ravel(space.start).tolist(), counts, strict=True
        )
    ]
    return torch.cat(one_hots, dim=1).float()


class Best(nn.Module):
    def __init__(self, space: spaces.Discrete) -> None:
        super().__init__()
        self.first_action = int(space.start)

    def forward(self, scores: Tensor) -> Tensor:
        return self.first_action + scores.argmax(dim=1)


class Clipped(nn.Module):
    low: Tensor
    high: Tensor

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(space.low))
        self.register_buffer("high", torch.tensor(space.high))

    def forward(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(-1, *self.low.shape).to(self.low.dtype)
        return actions.clamp(self.low, self.high)
