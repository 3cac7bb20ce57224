"""A fitted policy as one torch module, from raw observations to actions.

No `forward` touches NumPy or a space. Up to torch 2.6, `torch.export` reads the code itself by
default, and can follow neither.
"""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlverdict.agents.action_parts import DISCRETE_SPACES, ActionParts, masked
from rlverdict.agents.deep.features import ObservationFeatures, Part
from rlverdict.common.errors import UserError


def torch_policy(
    features: ObservationFeatures,
    network: nn.Module,
    actions: spaces.Space,
    values_whole_actions: bool = False,
    uses_mask: bool = False,
) -> nn.Sequential:
    """`network` gives scores for discrete actions, or a continuous action before clipping."""
    choose: nn.Module
    if isinstance(actions, spaces.Discrete):
        choose = Best(actions)
    elif isinstance(actions, DISCRETE_SPACES):
        choose = BestParts(ActionParts(actions), values_whole_actions)
    else:
        choose, uses_mask = Clipped(actions), False
    policy = Policy(Features(features), copy.deepcopy(network).cpu(), choose)
    policy.uses_mask = uses_mask
    return policy.eval().requires_grad_(False)


class Policy(nn.Sequential):
    uses_mask = False

    def forward(self, observations: Any, action_mask: Tensor | None = None) -> Tensor:
        """`action_mask` is [batch, entry]."""
        *layers, last = self
        for layer in layers:
            observations = layer(observations)
        if action_mask is None or not self.uses_mask:
            return last(observations)
        return last(observations, action_mask.bool())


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
        self.encoders = nn.ModuleList(map(PartEncoder, [*features.images, *features.others]))
        self.n_frames = features.frame_stack
        for name, values in zip(("mean", "deviation", "limit"), features.scaling(), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "parts" in state:  # as release 1 pickled it
            self.encoders = nn.ModuleList(map(PartEncoder, vars(self).pop("parts")))

    def forward(self, observations: Any) -> Tensor:
        frames = torch.cat([encoder(observations) for encoder in self.encoders], dim=1)
        frames = ((frames - self.mean) / self.deviation).clamp(-self.limit, self.limit)
        return frames.reshape(-1, self.n_frames * frames.shape[1])


class PartEncoder(nn.Module):
    """One part of the observations as [frame, feature], over all frames of the batch."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        space = part.space
        if not isinstance(space, (spaces.Box, *DISCRETE_SPACES)):
            raise UserError(f"to_torch needs observations that are tensors, not {space}.")
        self.path, self.shape = part.path, tuple(map(int, part.space.shape))
        self.size = int(np.prod(self.shape))
        self.has_channels_last = bool(part.is_image and part.has_channels_last)
        self.brightest = 255 if part.is_image and not part.is_grid else 1
        self.one_hots: list[tuple[int, int]] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            parts = ActionParts(space)
            self.one_hots = list(zip(parts.starts.tolist(), parts.counts.tolist(), strict=True))

    def forward(self, observations: Any) -> Tensor:
        for key in self.path:
            observations = observations[key]
        if self.has_channels_last:
            observations = observations.reshape(-1, *self.shape).permute(0, 3, 1, 2)
        values = observations.reshape(-1, self.size)
        if not self.one_hots:
            return values.float() / self.brightest
        columns = [
            nn.functional.one_hot(values[:, i].long() - start, count)
            for i, (start, count) in enumerate(self.one_hots)
        ]
        return torch.cat(columns, dim=1).float()


class Best(nn.Module):
    def __init__(self, space: spaces.Discrete) -> None:
        super().__init__()
        self.first_action = int(space.start)

    def forward(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            scores = masked(scores, mask | ~mask.any(dim=1, keepdim=True))
        return self.first_action + scores.argmax(dim=1)


class BestParts(nn.Module):
    """`ActionParts` in torch. The scores are those of whole actions, or of each part's choices."""

    entries: Tensor
    part_of_entry: Tensor
    starts: Tensor
    combinations: Tensor | None

    def __init__(self, parts: ActionParts, of_whole_actions: bool) -> None:
        super().__init__()
        self.is_binary = parts.is_binary
        self.register_buffer("entries", torch.tensor(parts.entries))
        self.register_buffer("part_of_entry", torch.repeat_interleave(torch.tensor(parts.counts)))
        starts = parts.starts.reshape(parts.shape).astype(parts.dtype)
        self.register_buffer("starts", torch.tensor(starts))
        combinations = torch.tensor(parts.combinations) if of_whole_actions else None
        self.register_buffer("combinations", combinations)

    def forward(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            mask = mask | ~mask[:, self.entries].any(dim=2)[:, self.part_of_entry]
            if self.combinations is not None:
                mask = mask[:, self.entries[:, 0] + self.combinations].all(dim=2)
            scores = masked(scores, mask)
        if self.combinations is not None:
            choices = self.combinations[scores.argmax(dim=1)]
        else:
            choices = scores > 0 if self.is_binary else scores[:, self.entries].argmax(dim=2)
        return (self.starts.long() + choices.reshape(-1, *self.starts.shape)).to(self.starts.dtype)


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
