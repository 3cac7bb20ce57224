"""The ball, the twin rooms, the mountain car and the discretising wrapper."""

import copy
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from rlverdict.envs import (
    Chain,
    DiscretizeStateWrapper,
    FourRoom,
    MountainCar,
    PBall2D,
    TwinRooms,
    get_benchmark_env,
)
from rlverdict.envs.making import time_limit
from rlverdict.envs.model import sampler

coordinates = st.floats(-1, 1)


def next_states(env, state, action):
    """With 1,000 draws, a mean is within 0.13 deviations and a deviation within 9 % (4 sigma)."""
    env.reset(seed=0)
    return np.array([env.sample(state, action)[0] for _ in range(1000)])


@pytest.mark.parametrize(
    ("level", "state", "reward"),
    [
        (0, (0.5, 0.5), 0),
        (1, (0.25, 0.25), 0.5),
        (2, (0.4, 0.5), 0.5),
        (3, (0.4, 0.5), 0.5),
        (4, (0.5, 0.5), 0.1),
        (4, (-0.5, -0.5), 1),
        (5, (0.25, 0.25), 0.05),
    ],
)
def test_benchmark_rewards(level, state, reward):
    env = get_benchmark_env(level)
    assert env.sample(state, 1)[1] == pytest.approx(reward)
    assert env.reward_range == (0, 1)


@pytest.mark.parametrize(
    ("level", "sigma"), list(enumerate([0.01, 0.01, 0.01, 0.025, 0.01, 0.025]))
)
def test_benchmark_actions_and_noise(level, sigma):
    action = level % 5
    move = [(0, 0), (0.05, 0), (-0.05, 0), (0, 0.05), (0, -0.05)][action]
    states = next_states(get_benchmark_env(level), (0, 0), action)
    np.testing.assert_allclose(states.mean(axis=0), move, atol=0.13 * sigma)
    np.testing.assert_allclose(states.std(axis=0), sigma, rtol=0.09)


def test_the_benchmark_truncates_after_30_steps_and_shows_where_it_ended():
    env = gym.make("rlverdict/BallBenchmark-v0", level=2)
    assert time_limit(env) == 30
    assert time_limit(PBall2D()) is None
    for seed in (0, None):
        env.reset(seed=seed)
        steps = [env.step(1) for _ in range(30)]
        assert [step[2:4] for step in steps] == [(False, False)] * 29 + [(False, True)]
        assert steps[-1][0][0] > 0.9


@given(st.sampled_from([1, 2, 3.5, 40, math.inf]), coordinates, coordinates)
def test_the_ball_follows_its_formulas_in_any_norm(p, x, y):
    A, B, u = np.array([[1, 2], [0, -1]]), np.array([[1, 0, 2], [0, 1, 0]]), [0.1, 0.2, 0.3]
    env = PBall2D(p, [u], [0.5], [1.5], [[0.2, 0]], A, B, sigma=0)
    free = A @ (x, y) + B @ u
    expected = free.clip(-1, 1) if p == math.inf else free / max(1, np.linalg.norm(free, p))
    following, reward, *_ = env.sample((x, y), 0)
    np.testing.assert_allclose(following, expected, atol=1e-12)
    assert reward == pytest.approx(0.5 * max(0, 1 - np.linalg.norm((x - 0.2, y), p) / 1.5))
    assert type(reward) is float


def test_overlapping_bumps_widen_the_declared_range():
    env = PBall2D(
        reward_amplitudes=[1, 0.5], reward_smoothness=[1, 1], reward_centers=[[0, 0], [0, 0]]
    )
    assert env.sample((0, 0), 0)[1] == env.reward_range[1] == 1.5


@pytest.mark.parametrize("state", [0, (0, 0, 0), (np.nan, 0), "here"])
def test_a_state_that_is_no_point_is_refused(state):
    with pytest.raises(UserError, match="two finite numbers"):
        PBall2D().sample(state, 0)


def test_twin_rooms():
    env = TwinRooms(0, 0)
    env.reset(seed=0)
    starts = [tuple(env.reset()[0]) for _ in range(400)]
    assert set(starts) == {(0.1, 0.1), (1.1, 0.1)}
    assert starts.count((0.1, 0.1)) == pytest.approx(200, abs=40)
    for state, action, following, reward in [
        ((0.9, 0.5), 0, (0.95, 0.5), 0),
        ((1.1, 0.5), 1, (1.05, 0.5), 0),
        ((0.8, 0.8), 2, (0.8, 0.9), 1),
        ((1.8, 0.85), 3, (1.8, 0.75), 0.5),
        ((2.0, 0.95), 2, (2.0, 1.0), 0),
    ]:
        np.testing.assert_allclose(np.hstack(env.sample(state, action)[:2]), [*following, reward])


@pytest.mark.parametrize(("x", "noise"), [(0.5, 0.01), (1.5, 0.05)])
def test_noise_is_that_of_the_room_sampled_from(x, noise):
    states = next_states(TwinRooms(0.01, 0.05), (x, 0.5), 0)
    np.testing.assert_allclose(states.std(axis=0), noise, rtol=0.09)


def test_the_car_swings_up_in_124_steps():
    env = MountainCar()
    np.testing.assert_allclose(env.sample((-0.5, 0), 2)[0], [-0.49917684, 0.00082316], atol=1e-8)
    env.state, endings = np.array([-0.5, 0.0]), []
    for _ in range(124):
        endings.append(env.step(2 if env.state[1] >= 0 else 0)[1:4])
    assert endings == [(0, False, False)] * 123 + [(1, True, False)]
    assert env.sample((-0.5, 0), 1)[1:3] == (0, False)
    assert MountainCar(goal_velocity=0.05).sample((0.49, 0.03), 1)[1:3] == (0, False)


@given(st.floats(-1.2, 0.6), st.floats(-0.07, 0.07), st.integers(0, 2))
def test_the_car_moves_as_gymnasiums_does(position, velocity, action):
    reference = gym.make("MountainCar-v0").unwrapped
    reference.state = (position, velocity)
    expected, _, terminated, *_ = reference.step(action)
    following, reward, arrived, *_ = MountainCar().sample((position, velocity), action)
    np.testing.assert_allclose(following, expected, atol=1e-6)
    assert reward == arrived == terminated


@pytest.mark.parametrize(
    ("point", "state"),
    [((-0.5, 0.001), 53), ((0.6, 0.07), 99), ((-1.2, -0.07), 0), ((9, -9), 9), ((-9, 9), 90)],
)
def test_bins(point, state):
    assert DiscretizeStateWrapper(MountainCar(), 10).observation(point) == state


@given(st.sampled_from(["MountainCar-v0", "Acrobot-v1", "rlverdict/TwinRooms-v0"]), st.data())
def test_a_cell_holds_its_corner_and_its_random_points(env_id, data):
    env = DiscretizeStateWrapper(gym.make(env_id), data.draw(st.integers(1, 12)))
    env.reset(seed=0)
    state = data.draw(st.integers(0, env.observation_space.n - 1))
    corner, inside = env.continuous_state(state), env.continuous_state(state, randomize=True)
    assert env.observation(corner) == env.observation(inside) == state
    assert (inside > corner).all() and inside in env.env.observation_space


def test_discrete_samples_start_anywhere_in_the_cell():
    """Cells are 0.2 wide and a move is 0.05, so a quarter of the moves cross over."""
    env = DiscretizeStateWrapper(PBall2D(sigma=0), 10)
    states = next_states(env, 55, 0)
    assert set(states) == {55, 56}
    assert (states == 56).mean() == pytest.approx(0.25, abs=0.055)


def test_a_discretised_grid_can_be_sampled_from_its_walls():
    env = DiscretizeStateWrapper(FourRoom(array_observation=True), 9)
    env.reset(seed=0)
    assert env.sample(4, 2)[0] in (3, 5)
    assert env.sample(72, 0)[:3] == (72, 1, True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_the_wrapper_passes_the_checker_and_copies_whole(clone):
    env = DiscretizeStateWrapper(gym.make("rlverdict/BallBenchmark-v0", level=3), 20)
    with pytest.warns(UserWarning, match="different from the unwrapped version"):
        check_env(env)
    assert time_limit(env) == 30
    env.reset(seed=0)
    twin = clone(env)
    assert [sampler(twin)(250, 1) for _ in range(9)] == [sampler(env)(250, 1) for _ in range(9)]
    assert twin.step(1) == env.step(1)


def test_the_wrapper_refuses_what_it_cannot_do():
    vast = gym.spaces.Box(0, np.finfo(np.float32).max, (2,))  # as some write "no bound"
    for env in (
        Chain(),
        gym.make("CartPole-v1"),
        gym.wrappers.TransformObservation(PBall2D(), abs, vast),
    ):
        with pytest.raises(UserError, match="bounded Box"):
            DiscretizeStateWrapper(env, 5)
    for n_bins in (0, 10**10):
        with pytest.raises(UserError, match="n_bins"):
            DiscretizeStateWrapper(PBall2D(), n_bins)
    wrapped = DiscretizeStateWrapper(gym.wrappers.ClipReward(PBall2D(), 0, 0.5), 5)
    with pytest.raises(UserError, match="offers no sample"):
        wrapped.sample(0, 0)
    with pytest.raises(FloatingPointError):
        wrapped.observation((np.nan, 0))
