"""The task on which a semi-gradient off-policy actor-critic learns the worse policy."""

import numpy as np

from rlverdict.envs.finite_mdp import FiniteMDP
from rlverdict.envs.parameters import checked


class Counterexample(FiniteMDP):
    """The three states of Imani, Graves and White (2018). From state 0, action 0 leads to state 1
    and action 1 to state 2. The next step ends the episode: state 1 pays 2 for action 0, and
    state 2 pays 1 for action 1.

    The trap needs an actor that cannot tell states 1 and 2 apart: ACE's `actor_groups=[0, 1, 1]`.
    """

    @checked
    def __init__(self, render_mode: str | None = None) -> None:
        transitions = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
        rewards = [[0, 0], [2, 0], [0, 1]]
        super().__init__(rewards, transitions, terminal_states=(1, 2), render_mode=render_mode)
