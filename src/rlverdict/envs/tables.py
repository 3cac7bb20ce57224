"""Finite MDPs as sparse tables, and the exact returns that follow from them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.envs.layers import definitions, without_harmless_wrappers

Floats = NDArray[np.float64]
StagePolicy = Callable[[int], Floats]
"""From a stage h to the probabilities of a policy at that stage, as [state, action]."""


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

    @property
    def pair(self) -> NDArray[np.int64]:
        """The i of each outcome."""
        return np.repeat(np.arange(self.n_states * self.n_actions), np.diff(self.row_start))

    @classmethod
    def empty(cls) -> "TransitionTable":
        """No states, for compiled code that takes a table whether or not it reads one."""
        whole, real = np.zeros(0, np.int64), np.zeros(0)
        return cls(0, 0, whole, whole, real, real, np.zeros(0, bool), real)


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


def optimal_return(table: TransitionTable, horizon: int) -> float:
    """The largest expected undiscounted return that any policy has over `horizon` steps."""
    return float(table.initial @ _backward_induction(table, horizon, lambda h, q: q.max(axis=1)))


def _backward_induction(
    table: TransitionTable, horizon: int, value_of: Callable[[int, Floats], Floats]
) -> Floats:
    """V_H = 0; Q_h = E[r + V_{h+1}(s′) unless terminated]; V_h = value_of(h, Q_h)."""
    n_pairs, pair = table.n_states * table.n_actions, table.pair
    mean_reward = np.bincount(pair, table.probability * table.reward, n_pairs)
    goes_on = table.probability * ~table.terminated
    values = np.zeros(table.n_states)
    for h in reversed(range(horizon)):
        q: NDArray[Any] = mean_reward + np.bincount(
            pair, goes_on * values[table.next_state], n_pairs
        )
        values = value_of(h, q.reshape(table.n_states, table.n_actions))
    return values
