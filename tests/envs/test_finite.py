"""FiniteMDP, Chain and the grids."""

import tracemalloc

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.envs import Chain, FiniteMDP, FourRoom, GridWorld, NRoom
from rlverdict.envs.finite_mdp import SparseTransitions
from rlverdict.envs.tables import optimal_return

LEFT, RIGHT, UP, DOWN = range(4)
TWO_REWARDS = {
    "nrows": 3,
    "ncols": 10,
    "reward_at": {(1, 1): 0.1, (2, 9): 1.0},
    "walls": ((1, 4), (2, 4), (1, 5)),
}


def outcomes(grid, cell, action):
    row = grid.P[grid.states[cell], action]
    return {tuple(grid.cells[s].tolist()): pytest.approx(row[s]) for s in np.flatnonzero(row)}


def cells_where(grid, values):
    return {tuple(cell) for cell in grid.cells[values != 0].tolist()}


def rewards(grid):
    return {cell: grid.R[grid.states[cell], 0] for cell in cells_where(grid, grid.R[:, 0])}


def test_the_end_comes_one_step_late():
    """The terminal state's own row is ignored, even though it is no distribution."""
    env = FiniteMDP([[0.0], [0.5]], [[[0, 1]], [[7, 0]]], terminal_states=[1])
    env.reset(seed=0)
    assert env.step(0)[:3] == (1, 0.0, False)
    assert env.sample(0, 0)[:3] == (1, 0.0, False)
    assert env.step(0)[:3] == (1, 0.5, True)
    env.reset()
    assert env.sample(1, 0)[:3] == (1, 0.5, True)
    assert env.reward_range == (0.0, 0.5)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 2**32))
def test_each_reset_and_step_is_one_draw_through_the_running_sum(n_states, n_actions, seed):
    rng = np.random.default_rng(seed)
    P = rng.random((n_states, n_actions, n_states))
    P[P.mean(axis=2, keepdims=True) > P] = 0
    P /= P.sum(axis=2, keepdims=True)
    R, initial = rng.normal(size=P.shape[:2]), P[0, 0]
    env, draws = FiniteMDP(R, P, initial), np.random.default_rng(seed)
    np.testing.assert_array_equal(env.P, P)
    np.testing.assert_array_equal(env.R, R)

    state = np.argmax(initial.cumsum() > draws.random())
    assert env.reset(seed=seed)[0] == state
    for action in rng.integers(n_actions, size=20):
        following = np.argmax(P[state, action].cumsum() > draws.random())
        assert env.step(action)[:2] == (following, R[state, action])
        assert env.state == following
        state = following


@pytest.mark.parametrize(("draw", "state"), [(0.0, 1), (0.5, 2), (1 - 1e-12, 2)])
def test_draws_at_the_edges_never_reach_an_impossible_state(draw, state):
    class FixedDraw:
        def random(self):
            return draw

    row = [0, 0.5, 0.5 - 1e-10, 0]
    env = FiniteMDP(np.zeros((4, 1)), [[row]] * 4, row)
    env.np_random = FixedDraw()
    assert env.reset()[0] == env.step(0)[0] == state


@pytest.mark.parametrize("beyond", [-1, 2])
def test_a_sparse_transition_stays_among_the_states(beyond):
    P = SparseTransitions(np.array([0, 1]), np.array([0, 0]), np.array([1, beyond]), np.ones(2))
    with pytest.raises(ValueError, match="next states run from 0 to 1"):
        FiniteMDP(np.zeros((2, 1)), P)


def test_the_tables_cannot_be_edited_in_vain():
    with pytest.raises(ValueError, match="read-only"):
        Chain().R[0, 0] = 1


def test_chain():
    env = Chain(3, fail_prob=0.25)
    np.testing.assert_array_equal(env.P[:, 1], [[0.25, 0.75, 0], [0.25, 0, 0.75], [0, 0.25, 0.75]])
    np.testing.assert_array_equal(env.P[:, 0], env.P[::-1, 1, ::-1])
    np.testing.assert_array_equal(env.R, [[0.05, 0.05], [0, 0], [1, 1]])
    assert not env.table.terminated.any()
    assert Chain(2).reward_range == (0, 1)


def test_default_grid():
    grid = GridWorld()
    assert (grid.observation_space.n, grid.reset()[0], grid.states[4, 4]) == (23, 0, 22)
    assert outcomes(grid, (0, 0), RIGHT) == {(0, 1): 0.9, (1, 0): 0.1}
    assert outcomes(grid, (0, 2), RIGHT) == {(0, 3): 0.9, (0, 1): 0.05, (1, 2): 0.05}
    slips = dict.fromkeys([(3, 2), (2, 3), (4, 3)], 1 / 30)
    assert outcomes(grid, (3, 3), RIGHT) == {(3, 4): 0.9, **slips}
    assert outcomes(grid, (1, 0), UP) == {(0, 0): 0.9, (2, 0): 0.1}
    assert outcomes(grid, (0, 1), DOWN) == {(0, 1): 1}
    assert outcomes(grid, (0, 0), LEFT) == {(0, 0): 1}


@pytest.mark.parametrize(
    ("params", "gamma", "horizon", "absorbing", "stop"),
    [
        ({}, 0.99, 20, 9.44117687, 0.911902211),
        ({}, 1, 20, 10.8553931, 0.999490779),
        (TWO_REWARDS, 0.99, 20, 5.85703702, 0.956786105),
        (TWO_REWARDS, 0.95, 500, 10.2522343, 0.832768023),
        ({"ncols": 10}, 1, 20, 5.25241701, 0.975651569),
        (
            {"nrows": 2, "ncols": 4, "walls": None, "success_probability": 1},
            0.99,
            10,
            sum(0.99**t for t in range(4, 10)),
            0.99**4,
        ),
    ],
)
def test_grids_have_the_independently_computed_values(params, gamma, horizon, absorbing, stop):
    grid = GridWorld(**params)
    R, P = grid.R, grid.P
    for goes_on, expected in [(1, absorbing), (~grid.terminal[:, None], stop)]:
        values = np.zeros(len(R))
        for _ in range(horizon):
            values = (R + gamma * goes_on * (P @ values)).max(axis=1)
        assert values[0] == pytest.approx(expected, rel=1e-6)


def test_a_dead_end_always_succeeds_and_an_enclosed_cell_stays():
    grid = GridWorld(layout="S.#.")
    assert outcomes(grid, (0, 0), RIGHT) == {(0, 1): 1}
    assert all(outcomes(grid, (0, 3), action) == {(0, 3): 1} for action in range(4))


@given(st.integers(1, 5), st.integers(1, 5))
def test_default_walls_never_cover_the_goal(nrows, ncols):
    grid = GridWorld(nrows, ncols)
    assert rewards(grid) == {(nrows - 1, ncols - 1): 1}
    assert optimal_return(grid.table, 100) == pytest.approx(1)


def test_the_corner_is_terminal_unless_told_otherwise():
    grid = GridWorld(reward_at={(0, 1): 2}, default_reward=-1)
    assert cells_where(grid, grid.terminal) == {(4, 4)}
    assert grid.reward_range == (-1, 2)
    assert not GridWorld(terminal_states=[]).terminal.any()


@pytest.mark.parametrize(
    "text",
    [
        "{nrows: 2, ncols: 3, start_coord: [1, 0], walls: [[0, 1]], terminal_states: "
        "[[0, 2], [0, 0]], reward_at: [[0, 2, 1], [[1, 1], 0.5]]}",
        "{layout: ['T#G', 'S..'], reward_at: {'1, 1': 0.5}}",
        "layout: |\n  T # R\n  I r O\nreward_at: {'(1,1)': 5e-1}",
    ],
)
def test_yaml_describes_the_same_grid_as_python(text):
    expected = GridWorld(2, 3, (1, 0), ((0, 2), (0, 0)), 0.9, {(0, 2): 1, (1, 1): 0.5}, ((0, 1),))
    np.testing.assert_equal(GridWorld(**yaml.safe_load(text)).table, expected.table)


def test_several_starts_are_equally_likely():
    np.testing.assert_array_equal(GridWorld(layout="S.SG").table.initial, [0.5, 0, 0.5, 0])


def test_a_large_grid_stays_sparse():
    """A dense model of 10,000 states would take 3.2 GB."""
    tracemalloc.start()
    try:
        grid = GridWorld(100, 100)
        optimal_return(grid.table, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6


def test_four_rooms():
    grid = FourRoom()
    walls = {(row, 4) for row in (0, 1, 3, 4, 5, 7, 8)} | {(4, c) for c in range(9) if c != 7}
    assert set(map(tuple, np.argwhere(grid.states < 0).tolist())) == walls
    assert grid.observation_space.n == 67
    assert outcomes(grid, (0, 0), RIGHT) == {(0, 1): 0.95, (1, 0): 0.05}
    assert (rewards(grid), cells_where(grid, grid.terminal)) == ({(8, 0): 1}, {(8, 0)})
    assert rewards(FourRoom(difficulty=1)) == {(8, 0): 1, (3, 3): 0.1}
    assert FourRoom(difficulty=2).R[:, 0].sum() == pytest.approx(1.1 - 65 * 0.005)
    assert rewards(FourRoom(difficulty=2, reward_free=True)) == {}


@pytest.mark.parametrize(
    ("nrooms", "shape", "n_states", "start", "goal"),
    [(7, (11, 29), 181, (2, 20), (8, 20)), (5, (5, 29), 129, (2, 14), (2, 26))],
)
def test_a_chain_of_rooms(nrooms, shape, n_states, start, goal):
    grid = NRoom(nrooms)
    assert (grid.states.shape, grid.observation_space.n) == (shape, n_states)
    assert cells_where(grid, grid.table.initial) == {start}
    assert cells_where(grid, grid.terminal) == {goal}
    assert rewards(grid) == {(2, 2): 0.1, start: 0.01, goal: 1}


@given(st.integers(1, 12), st.integers(2, 5))
def test_any_chain_of_rooms_leads_from_the_start_to_a_goal_of_one(nrooms, size):
    grid = NRoom(nrooms, room_size=size, success_probability=1)
    assert grid.observation_space.n == nrooms * size**2 + nrooms - 1
    assert grid.R[grid.terminal, 0].tolist() == [1]
    reached, moves = grid.table.initial > 0, grid.table.next_state.reshape(-1, 4)
    assert not (reached & grid.terminal).any()
    for _ in range(nrooms * (size + 1)):
        reached[moves[reached]] = True
    assert (reached & grid.terminal).any()


def test_room_options():
    traps = NRoom(2, include_traps=True)
    assert cells_where(traps, traps.terminal) == {(3, 3), (3, 9), (2, 8)}
    assert NRoom(remove_walls=True).observation_space.n == 11 * 29
    assert rewards(NRoom(reward_free=True)) == {}
    np.testing.assert_allclose(NRoom(initial_state_distribution="uniform").table.initial, 1 / 181)
    centre = NRoom(array_observation=True).reset()[0]
    np.testing.assert_allclose(centre, [20.5 / 29, 2.5 / 11])
