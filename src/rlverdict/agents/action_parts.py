"""Discrete actions of one part or several, and the masks that rule some of them out."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray

from rlverdict.agents.base import AgentSettings, UnsupportedEnvironment
from rlverdict.common.errors import UserError
from rlverdict.envs.masks import Mask

DISCRETE_SPACES = (Discrete, MultiBinary, MultiDiscrete)
PENALTY = 1e8
"""Taken from a masked score. Infinity would make the entropy NaN."""

_MOST_COMBINATIONS = 1024


class MaskSettings(AgentSettings):
    use_action_mask: bool = True
    """Keep to the actions that the environment's mask allows, if it has one."""


def masked(scores: Any, masks: Any) -> Any:
    """`scores`, far lower where `masks` is 0, in NumPy or torch. A bit has two entries in a mask,
    and one score: the logit of 1."""
    penalties = masks * PENALTY - PENALTY
    if penalties.shape[-1] == scores.shape[-1]:
        return scores + penalties
    return scores + penalties[..., 1::2] - penalties[..., ::2]


class ActionParts:
    """An action as one choice, counted from 0, for each part. A mask has an entry for each choice
    of the first part, then for each of the second, and so on."""

    def __init__(self, space: Any) -> None:
        self.shape, self.dtype, self.is_binary = space.shape, space.dtype, False
        if isinstance(space, MultiBinary):
            self.is_binary, counts, starts = True, np.full(self.shape, 2), np.zeros(self.shape)
        else:
            counts, starts = space.n if isinstance(space, Discrete) else space.nvec, space.start
        self.counts, self.starts = (np.ravel(each).astype(np.int64) for each in (counts, starts))
        self.n_entries = int(self.counts.sum())
        self.first_entries = self.counts.cumsum() - self.counts
        choices = np.arange(self.counts.max())
        self.is_choice = choices < self.counts[:, None]
        self.entries = self.first_entries[:, None] + choices * self.is_choice
        """[part, choice]. A short row is filled with its first entry, which wins any tie."""

    def to_action(self, choices: NDArray[Any]) -> Any:
        action = self.starts + choices.astype(np.int64)
        return action.reshape(self.shape).astype(self.dtype) if self.shape else int(action[0])

    def usable(self, mask: Any) -> Mask:
        """A part for which nothing is allowed, as after an episode's end, may take any choice."""
        mask = np.asarray(mask, bool).ravel()
        if len(mask) != self.n_entries:
            raise UserError(
                f"the action mask has {len(mask)} entries, but the action space needs "
                f"{self.n_entries}: one for each choice of each part, and two for a bit. "
                "Fix the mask, or give the agent use_action_mask: false."
            )
        return mask | ~np.logical_or.reduceat(mask, self.first_entries).repeat(self.counts)

    # For agents that keep a value for each whole action

    @cached_property
    def combinations(self) -> NDArray[np.int64]:
        """[action, part]: the choices of every whole action."""
        if self.shape and (count := math.prod(self.counts.tolist())) > _MOST_COMBINATIONS:
            raise UnsupportedEnvironment(
                f"Q-learning keeps a value for each whole action, and this space has {count:,} of "
                f"them, which is more than {_MOST_COMBINATIONS:,}. Use ppo or a2c, which choose "
                "each part separately."
            )
        return np.array(list(np.ndindex(*self.counts)), np.int64)

    def of_combinations(self, mask: Mask) -> Mask:
        """Whether each whole action is allowed."""
        return mask[self.first_entries + self.combinations].all(axis=1) if self.shape else mask
