"""Playing a finite MDP from its table."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.envs.base import checked_index
from rlverdict.envs.layers import RENDERING_WRAPPERS, layers
from rlverdict.envs.making import time_limit
from rlverdict.envs.tables import Floats, TransitionTable, read_table

Outcome = tuple[int, float, bool]


class TableSampler:
    """Turns one uniform number into a start or an outcome: the first whose running sum of
    probabilities exceeds it, or the last possible one if rounding leaves none that does."""

    def __init__(self, table: TransitionTable) -> None:
        self.table = table
        self._starts: list[int] = np.flatnonzero(table.initial).tolist()
        self._start_bounds = _bounds(table.initial[self._starts])
        # Python reads lists several times faster than arrays; rows are converted on first use.
        self._rows: dict[tuple[int, int], tuple[list[float], list[Outcome]]] = {}

    def start(self, uniform: float) -> int:
        return self._starts[bisect_right(self._start_bounds, uniform)]

    def outcome(self, state: int, action: int, uniform: float) -> Outcome:
        """(next state, reward, terminated)."""
        try:
            bounds, outcomes = self._rows[state, action]
        except (KeyError, TypeError):
            bounds, outcomes = self._row(state, action)
        return outcomes[bisect_right(bounds, uniform)]

    def _row(self, state: Any, action: Any) -> tuple[list[float], list[Outcome]]:
        table = self.table
        state = checked_index(state, table.n_states, "state")
        action = checked_index(action, table.n_actions, "action")
        pair = state * table.n_actions + action
        row = slice(table.row_start[pair], table.row_start[pair + 1])
        columns = (table.next_state[row], table.reward[row], table.terminated[row])
        outcomes = list(zip(*(column.tolist() for column in columns), strict=True))
        self._rows[state, action] = _bounds(table.probability[row]), outcomes
        return self._rows[state, action]


def _bounds(probabilities: Floats) -> list[float]:
    return list(accumulate(probabilities[:-1].tolist()))


def simulated_by_table(env: gym.Env) -> bool:
    """Whether a loop that draws as `TableSampler` does, once from `env.np_random` for each reset
    and each step, may stand in for `env`. Such a loop would leave a video without frames."""
    return (
        getattr(env.unwrapped, "draws_from_table", False)
        and time_limit(env.unwrapped) is None  # a loop would keep it, and the table's step does not
        and not any(isinstance(layer, RENDERING_WRAPPERS) for layer in layers(env))
        and read_table(env) is not None
    )
