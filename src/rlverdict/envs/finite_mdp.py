"""A Markov decision process given by its tables."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from rlverdict.common.errors import SettingError, under_key
from rlverdict.envs.base import Environment, Step, checked_index
from rlverdict.envs.parameters import checked, finite_array
from rlverdict.envs.table_sampler import TableSampler
from rlverdict.envs.tables import Floats, TransitionTable

_TOLERANCE = 1e-9


class SparseTransitions(NamedTuple):
    """The entries of P[state, action, next_state], in any order. Repeated ones add up."""

    state: NDArray[np.int64]
    action: NDArray[np.int64]
    next_state: NDArray[np.int64]
    probability: Floats


class FiniteMDP(Environment):
    """A step pays R[s, a] and draws the next state from P[s, a].

    The end comes one step late: entering a terminal state does not end the episode. The next
    step pays that state's reward, stays in place and reports termination.

    `initial_state_distribution` is a state or a vector of probabilities.
    """

    draws_from_table = True

    @checked
    def __init__(
        self,
        R: Any,
        P: Any,
        initial_state_distribution: Any = 0,
        terminal_states: tuple[int, ...] | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        rewards = finite_array("R", R, (None, None))
        n_states, n_actions = rewards.shape
        self.terminal = np.zeros(n_states, bool)
        with under_key("terminal_states"):
            for state in terminal_states or ():
                self.terminal[checked_index(state, n_states, "state")] = True
        if not isinstance(P, SparseTransitions):
            dense = finite_array("P", P, (n_states, n_actions, n_states))
            states, actions, following = np.nonzero(dense)
            P = SparseTransitions(states, actions, following, dense[states, actions, following])
        elif not ((P.next_state >= 0) & (P.next_state < n_states)).all():
            raise SettingError(("P",), f"next states run from 0 to {n_states - 1}.")
        initial = _initial_distribution(initial_state_distribution, n_states)
        self._sampler = TableSampler(_build_table(rewards, P, self.terminal, initial))
        self.observation_space = Discrete(n_states)
        self.action_space = Discrete(n_actions)
        self.reward_range = (float(rewards.min()), float(rewards.max()))
        self.state = self._sampler.start(0.0)

    @property
    def table(self) -> TransitionTable:
        return self._sampler.table

    @property
    def R(self) -> Floats:
        """The rewards as [state, action]."""
        table = self.table
        return _read_only(table.reward[table.row_start[:-1]].reshape(-1, table.n_actions))

    @property
    def P(self) -> Floats:
        """The transitions as a dense [state, action, next state] array, built on each request."""
        table = self.table
        dense = np.zeros((table.n_states * table.n_actions, table.n_states))
        dense[table.pair, table.next_state] = table.probability
        return _read_only(dense.reshape(table.n_states, table.n_actions, table.n_states))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self._sampler.start(self.np_random.random())
        return self._observation(self.state), {}

    def step(self, action: Any) -> Step:
        uniform = self.np_random.random()
        self.state, reward, terminated = self._sampler.outcome(self.state, action, uniform)
        return self._observation(self.state), reward, terminated, False, {}

    def sample(self, state: Any, action: Any) -> Step:
        following, reward, terminated = self._sampler.outcome(
            state, action, self.np_random.random()
        )
        return self._observation(following), reward, terminated, False, {}

    def render(self) -> Any:
        """The states in rows, as on a page, coloured by their best reward."""
        from rlverdict.envs.drawing import draw_cells

        n_states = self.table.n_states
        width = min(n_states, max(16, int(np.ceil(np.sqrt(n_states)))))
        cells = np.append(np.arange(n_states), np.full(-n_states % width, -1))
        return draw_cells(cells.reshape(-1, width), self.R.max(axis=1), self.terminal, self.state)

    def _observation(self, state: int) -> Any:
        return state


def _read_only(array: Floats) -> Floats:
    """An edit of a derived array would change nothing, so it should fail."""
    array.flags.writeable = False
    return array


def _initial_distribution(start: Any, n_states: int) -> Floats:
    key = "initial_state_distribution"
    if isinstance(start, Integral):
        initial = np.zeros(n_states)
        with under_key(key):
            initial[checked_index(start, n_states, "state")] = 1
        return initial
    initial = finite_array(key, start, (n_states,))
    if initial.min() < 0 or abs(initial.sum() - 1) > _TOLERANCE:
        raise SettingError((key,), "should be a state, or probabilities that sum to 1.")
    return initial


def _build_table(
    rewards: Floats, entries: SparseTransitions, terminal: NDArray[np.bool_], initial: Floats
) -> TransitionTable:
    """Outcomes are sorted by next state, so that equal models give equal trajectories."""
    n_states, n_actions = rewards.shape
    kept = ~terminal[entries.state] & (entries.probability != 0)
    places = (entries.state * n_actions + entries.action) * n_states + entries.next_state
    ending_pairs = np.flatnonzero(np.repeat(terminal, n_actions))
    self_loops = ending_pairs * n_states + ending_pairs // n_actions
    places, merged = np.unique(np.append(places[kept], self_loops), return_inverse=True)
    weights = np.append(entries.probability[kept], np.ones(len(self_loops)))
    probability = np.bincount(merged, weights).astype(np.float64)
    pair, next_state = np.divmod(places.astype(np.int64), n_states)
    _require_distributions(pair, probability, rewards.shape)
    row_start = np.searchsorted(pair, np.arange(rewards.size + 1)).astype(np.int64)
    outcomes = next_state, probability, rewards.ravel()[pair], terminal[pair // n_actions]
    return TransitionTable(n_states, n_actions, row_start, *outcomes, initial)


def _require_distributions(
    pair: NDArray[np.int64], probability: Floats, shape: tuple[int, ...]
) -> None:
    if (probability < 0).any():
        state, action = divmod(int(pair[probability.argmin()]), shape[1])
        raise SettingError(("P", state, action), "holds a negative probability.")
    totals = np.bincount(pair, probability, shape[0] * shape[1])
    worst = int(np.abs(totals - 1).argmax())
    if abs(totals[worst] - 1) > _TOLERANCE:
        problem = f"the probabilities should sum to 1, but sum to {totals[worst]:.12g}."
        raise SettingError(("P", *divmod(worst, shape[1])), problem)
