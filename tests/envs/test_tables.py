"""Reading a model out of an environment, and exact returns."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.envs import Chain, DiscretizeStateWrapper, FiniteMDP, FourRoom, GridWorld, PBall2D
from rlverdict.envs.grid_view import grid_view
from rlverdict.envs.model import reward_range, sampler
from rlverdict.envs.table_sampler import simulated_by_table
from rlverdict.envs.tables import optimal_return, read_table, state_values
from tests.agents.tabular.tasks import expected_return
from tests.envs.test_finite import TWO_REWARDS


class Coin(gym.Env):
    """A user's own environment with a toy-text table, in which a next state repeats."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)
    initial_state_distrib = (1.0,)

    def __init__(self, outcomes=((0.5, 0, 2, False), (0.0, 0, 99, False), (0.5, 0, 0, True))):
        self.P = {0: {0: list(outcomes)}}

    def step(self, action):
        raise NotImplementedError


class WindyLake(FrozenLakeEnv):
    def step(self, action):
        return super().step(0)


class WindyGrid(GridWorld):
    def step(self, action):
        return super().step(0)


class LateStart(Chain):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.state = 2
        return 2, {}


class StickyLimit(wrappers.TimeLimit):
    def step(self, action):
        return super().step(0)


def uniform(table):
    return lambda h: np.full((table.n_states, table.n_actions), 1 / table.n_actions)


@pytest.mark.parametrize(
    ("make", "horizon", "expected"),
    [
        (lambda: gym.make("FrozenLake-v1"), 100, 0.744190),
        (lambda: gym.make("Taxi-v4"), 200, 7.93),
        (lambda: gym.make("CliffWalking-v1"), 100, -13),  # Up, eleven to the right, down.
        (GridWorld, 20, 0.999490779),
        (lambda: GridWorld(**TWO_REWARDS), 20, 1.09983071),
        (Chain, 20, 13.6738796),
        (Chain, 10, 4.7938596),
        (Coin, 3, 1 + 1 / 2 + 1 / 4),
    ],
)
def test_optimal_returns(make, horizon, expected):
    assert optimal_return(read_table(make()), horizon) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("env", "expected"),
    [(GridWorld(), 0.0380517), (GridWorld(**TWO_REWARDS), 0.1721988), (Chain(), 2.7456431)],
)
def test_returns_of_the_uniform_policy(env, expected):
    assert expected_return(env.table, uniform(env.table), 20) == pytest.approx(expected, abs=1e-7)


def test_the_policy_is_asked_for_each_stage():
    """Staying pays 0.1 a step; leaving pays 0.5 one step later, and ends the episode."""
    P = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    table = FiniteMDP([[0.1, 0], [0.5, 0.5]], P, terminal_states=[1]).table
    values = state_values(table, lambda h: np.eye(2)[[int(h == 18)] * 2], 20)
    np.testing.assert_allclose(values, [2.3, 0.5])
    assert optimal_return(table, 20) == pytest.approx(2.3)


@given(st.integers(0, 2**32), st.integers(0, 6))
def test_backward_induction_agrees_with_pushing_the_distribution_forwards(seed, horizon):
    rng = np.random.default_rng(seed)
    R, P = rng.normal(size=(4, 3)), rng.dirichlet(np.ones(4), (4, 3))
    occupancy, policy = rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(3), (horizon, 4))
    table, total = FiniteMDP(R, P, occupancy, terminal_states=[3]).table, 0
    for probabilities in policy:
        pairs = occupancy[:, None] * probabilities
        total += (pairs * R).sum()
        occupancy = np.einsum("sa,sat->t", pairs[:3], P[:3])
    assert expected_return(table, policy.__getitem__, horizon) == pytest.approx(total)
    assert total <= optimal_return(table, horizon) + 1e-12


def test_every_source_gives_the_same_array_types():
    """Numba compiles again for each new type or layout."""
    for env in (GridWorld(), gym.make("CliffWalking-v1")):
        table = read_table(env)
        assert type(table.n_states) is type(table.n_actions) is int
        assert [array.dtype for array in table[2:]] == ["i8", "i8", "f8", "f8", "?", "f8"]
        assert all(array.flags.c_contiguous and array.flags.writeable for array in table[2:])


def test_harmless_wrappers_are_seen_through():
    env = wrappers.RecordEpisodeStatistics(gym.make("rlverdict/Chain-v0", max_episode_steps=5))
    assert read_table(env) is env.unwrapped.table
    assert simulated_by_table(env)
    filmed = gym.make("rlverdict/Chain-v0", render_mode="rgb_array_list")
    assert read_table(filmed) is filmed.unwrapped.table
    assert not simulated_by_table(filmed)
    assert not simulated_by_table(gym.make("FrozenLake-v1"))


def patched_chain():
    env = Chain()
    env.step = lambda action: (0, 0.0, False, False, {})
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("Blackjack-v1"),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        lambda: wrappers.TimeLimit(wrappers.ClipReward(GridWorld(), 0, 0.5), 9),
        lambda: wrappers.StickyAction(gym.make("FrozenLake-v1"), 0.5),
        lambda: wrappers.FlattenObservation(GridWorld()),
        lambda: DiscretizeStateWrapper(gym.make("MountainCar-v0"), 4),
        lambda: StickyLimit(GridWorld(), 9),
        lambda: Coin([(0.5, 0, 0, False)]),
        lambda: Coin([(1.0, 1, 0, False)]),
        lambda: Coin([(1.0, 0, 0)]),
        lambda: Coin([]),
        patched_chain,
        WindyGrid,
        WindyLake,
    ],
)
def test_no_model_is_offered_where_it_could_be_wrong(make):
    env = make()
    assert read_table(env) is None
    assert sampler(env) is None
    assert grid_view(env) is None
    assert not simulated_by_table(env)


@pytest.mark.parametrize("env", [LateStart(), FourRoom(array_observation=True)])
def test_other_starts_or_observations_lose_the_table_and_keep_the_sampler(env):
    assert read_table(env) is None
    assert not simulated_by_table(env)
    assert sampler(env) == env.sample


def test_a_toy_text_sampler_draws_from_the_table_and_pickles():
    env = gym.make("FrozenLake-v1")
    env.reset(seed=0)
    sample = sampler(env)
    twin = pickle.loads(pickle.dumps(sample))
    draws = [sample(14, 2)[:3] for _ in range(900)]
    assert draws == [twin(14, 2)[:3] for _ in range(900)]
    for outcome in [(14, 0, False), (15, 1, True), (10, 0, False)]:
        assert draws.count(outcome) == pytest.approx(300, abs=4 * 200**0.5)
    assert env.unwrapped.s == 0


def test_reward_ranges():
    assert reward_range(gym.make("Taxi-v4")) == (-10, 20)
    assert reward_range(Coin()) == (0, 2)
    assert reward_range(gym.make("rlverdict/FourRoom-v0", difficulty=2)) == (-0.005, 1)
    assert reward_range(wrappers.FlattenObservation(Chain())) == (0, 1)
    assert reward_range(DiscretizeStateWrapper(PBall2D(), 3)) == (0, 1)
    assert reward_range(gym.make("CartPole-v1")) is None
    scaled = wrappers.TransformReward(Chain(), lambda reward: 10 * reward)
    assert reward_range(scaled) is None
    scaled.reward_range = (0, 10)
    assert reward_range(scaled) == (0, 10)
    scaled.reward_range = (0, np.inf)
    assert reward_range(scaled) is None


@pytest.mark.parametrize(
    ("env", "ends"),
    [
        (GridWorld(3, 4, success_probability=1), [[2, 3]]),
        (gym.make("FrozenLake-v1", is_slippery=False), [[1, 1], [1, 3], [2, 3], [3, 0], [3, 3]]),
        (gym.make("CliffWalking-v1"), [[3, 11]]),
    ],
)
def test_a_grid_view_agrees_with_where_the_actions_lead(env, ends):
    view, sample = grid_view(env), sampler(env)
    assert np.argwhere(view.terminal).tolist() == ends
    shifts = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
    assert sorted(view.moves) == sorted(shifts)
    walled = np.pad(view.states, 1, constant_values=-1)
    for cell in np.argwhere((view.states >= 0) & ~view.terminal):
        for action, move in enumerate(view.moves):
            if (neighbour := walled[tuple(cell + 1 + shifts[move])]) >= 0:
                assert sample(view.states[tuple(cell)], action)[0] == neighbour


def test_other_finite_environments_have_no_grid_view():
    assert grid_view(Chain()) is None
