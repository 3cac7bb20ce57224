"""Finite MDPs as sparse tables, and the exact returns that follow from them."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.envs.base import checked_index
from rlverdict.envs.layers import (
    RENDERING_WRAPPERS,
    definitions,
    layers,
    without_harmless_wrappers,
)

Floats = NDArray[np.float64]
StagePolicy = Callable[[int], Floats]
"""From a stage h to the probabilities of a policy at that stage, as [state, action]."""

Outcome = tuple[int, float, bool]


class TransitionTable(NamedTuple):
    """The outcomes of action a in state s are the entries `row_start[i]:row_start[i + 1]` of
    the four arrays that follow it, where i = s · n_actions + a.

    Every pair has at least one outcome, and none has probability 0. A next state may be
    listed twice, with different rewards for instance.
    """

    n_states: int
    n_actions: int
    row_start: NDArray[np.int64]
    next_state: NDArray[np.int64]
    probability: Floats
    reward: Floats
    terminated: NDArray[np.bool_]
    initial: Floats

    @classmethod
    def empty(cls) -> "TransitionTable":
        """No states, for compiled code that takes a table whether or not it reads one."""
        whole, real = np.zeros(0, np.int64), np.zeros(0)
        return cls(0, 0, whole, whole, real, real, np.zeros(0, bool), real)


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


def read_table(env: gym.Env) -> TransitionTable | None:
    """The table of one of our finite MDPs, or of an environment with `P` and
    `initial_state_distrib` in the manner of Gymnasium's toy-text ones.

    None if a wrapper, an option or a subclass may make `env` differ from that table.
    """
    core = without_harmless_wrappers(env)
    if isinstance(core, gym.Wrapper) or getattr(core, "fickle_passenger", False):
        return None
    if any(len(definitions(core, method)) > 1 for method in ("step", "reset")):
        return None
    states, actions = _count(core.observation_space), _count(core.action_space)
    if not (states and actions):
        return None
    table = getattr(core, "table", None)
    return table if isinstance(table, TransitionTable) else _from_toy_text(core, states, actions)


def simulated_by_table(env: gym.Env) -> bool:
    """Whether a loop that draws as `TableSampler` does, once from `env.np_random` for each reset
    and each step, may stand in for `env`. Such a loop would leave a video without frames."""
    return (
        getattr(env.unwrapped, "draws_from_table", False)
        and not any(isinstance(layer, RENDERING_WRAPPERS) for layer in layers(env))
        and read_table(env) is not None
    )


def _count(space: gym.Space) -> int | None:
    return int(space.n) if isinstance(space, gym.spaces.Discrete) and space.start == 0 else None


def _from_toy_text(env: Any, n_states: int, n_actions: int) -> TransitionTable | None:
    try:
        initial = np.array(env.initial_state_distrib, np.float64).reshape(n_states)
        rows = [
            [(p, following, reward, end) for p, following, reward, end in env.P[s][a] if p != 0]
            for s in range(n_states)
            for a in range(n_actions)
        ]
        outcomes = np.array([outcome for row in rows for outcome in row], np.float64)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None  # `P` is missing, or is something else by the same name.
    if not all(rows):
        return None
    row_start = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    probability, following, reward, terminated = outcomes.T.copy()
    totals = np.append(np.add.reduceat(probability, row_start[:-1]), initial.sum())
    is_model = (
        np.allclose(totals, 1, rtol=0, atol=1e-6)
        and min(probability.min(), initial.min()) >= 0
        and np.isin(following, np.arange(n_states)).all()
        and np.isfinite(reward).all()
    )
    if not is_model:
        return None
    columns = following.astype(np.int64), probability, reward, terminated.astype(bool)
    return TransitionTable(n_states, n_actions, row_start, *columns, initial)


def state_values(table: TransitionTable, probabilities: StagePolicy, horizon: int) -> Floats:
    """Each state's expected undiscounted return over `horizon` steps, starting at stage 0."""
    return _backward_induction(table, horizon, lambda h, q: (probabilities(h) * q).sum(axis=1))


def expected_return(table: TransitionTable, probabilities: StagePolicy, horizon: int) -> float:
    return float(table.initial @ state_values(table, probabilities, horizon))


def optimal_return(table: TransitionTable, horizon: int) -> float:
    """The largest expected undiscounted return that any policy has over `horizon` steps."""
    return float(table.initial @ _backward_induction(table, horizon, lambda h, q: q.max(axis=1)))


def _backward_induction(
    table: TransitionTable, horizon: int, value_of: Callable[[int, Floats], Floats]
) -> Floats:
    """V_H = 0; Q_h = E[r + V_{h+1}(s′) unless terminated]; V_h = value_of(h, Q_h)."""
    n_pairs = table.n_states * table.n_actions
    pair = np.repeat(np.arange(n_pairs), np.diff(table.row_start))
    mean_reward = np.bincount(pair, table.probability * table.reward, n_pairs)
    goes_on = table.probability * ~table.terminated
    values = np.zeros(table.n_states)
    for h in reversed(range(horizon)):
        q: NDArray[Any] = mean_reward + np.bincount(
            pair, goes_on * values[table.next_state], n_pairs
        )
        values = value_of(h, q.reshape(table.n_states, table.n_actions))
    return values
