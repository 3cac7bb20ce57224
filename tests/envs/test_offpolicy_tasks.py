import gymnasium as gym
import numpy as np
import pytest

from rlverdict.envs import ClassicMountainCar, Counterexample, PuddleWorld
from rlverdict.envs.making import time_limit
from rlverdict.envs.puddle_world import wade


@pytest.mark.parametrize(
    ("x", "y", "reward"), [(0.3, 0.75, -41), (0.3, 0.7, -21), (0.45, 0.75, -81), (0.9, 0.1, -1)]
)
def test_a_puddle_costs_its_depth_where_the_step_lands(x, y, reward):
    assert wade(x - 0.05, y, 2, 0, 0) == pytest.approx((x, y, reward, False))


def test_puddle_world_moves_with_noise_and_shows_its_last_state():
    env = PuddleWorld()
    starts = np.array([env.reset(seed=seed)[0] for seed in range(200)])
    np.testing.assert_allclose([starts.min(0), starts.max(0)], [[0.3, 0.7], [0.4, 0.8]], atol=0.005)
    for action, move in enumerate([(0, 0.05), (0, -0.05), (0.05, 0), (-0.05, 0)]):
        moves = np.array([env.sample((0.5, 0.5), action)[0] for _ in range(500)]) - 0.5
        np.testing.assert_allclose([moves.mean(0), moves.std(0)], [move, (0.01, 0.01)], atol=0.002)
    state, reward, terminated, *_ = env.sample((1, 0.99), 2)
    assert terminated and reward == -1 and state[0] == 1


def test_the_counterexample_ends_after_two_steps():
    env, returns = Counterexample(), np.zeros((2, 2))
    for first, second in np.ndindex(2, 2):
        assert env.reset()[0] == 0
        assert env.step(first)[:3] == (1 + first, 0, False)
        _, returns[first, second], terminated, *_ = env.step(second)
        assert terminated
    assert returns.tolist() == [[2, 0], [0, 1]]


def test_classic_mountain_car_is_gymnasiums_without_the_limit():
    ours, theirs = ClassicMountainCar(), gym.make("MountainCar-v0").unwrapped
    state, terminated = ours.reset(seed=4)[0], False
    np.testing.assert_allclose(state, theirs.reset(seed=4)[0], atol=1e-6)
    while not terminated:
        action = 2 * int(state[1] >= 0)
        (state, reward, terminated, *_), expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(state, expected[0], atol=1e-6)
        assert (reward, terminated) == expected[1:3]
    assert time_limit(gym.make("rlverdict/ClassicMountainCar-v0")) is None
