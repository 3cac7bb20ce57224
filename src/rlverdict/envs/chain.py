"""A corridor with a small reward at hand and a large one at its far end."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rlverdict.envs.finite_mdp import FiniteMDP, SparseTransitions
from rlverdict.envs.parameters import Probability, checked


class Chain(FiniteMDP):
    """States 0 to L − 1, starting at 0. Action 0 goes left and 1 goes right, and with probability
    `fail_prob` the opposite happens. A step from state 0 pays 0.05 and one from the last state
    pays 1. It never terminates."""

    @checked
    def __init__(
        self,
        L: Annotated[int, Field(ge=2)] = 5,
        fail_prob: Probability = 0.1,
        render_mode: str | None = None,
    ) -> None:
        state, action, move = np.indices((L, 2, 2)).reshape(3, -1)
        following = np.clip(state + 2 * move - 1, 0, L - 1)
        probability = np.where(move == action, 1 - fail_prob, fail_prob)
        rewards = np.zeros((L, 2))
        rewards[0], rewards[-1] = 0.05, 1.0
        transitions = SparseTransitions(state, action, following, probability)
        super().__init__(rewards, transitions, render_mode=render_mode)
        self.reward_range = (0.0, 1.0)
