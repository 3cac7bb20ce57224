import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import MBQVIAgent, ValueIterationAgent
from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP, GridWorld
from tests.agents.tabular.tasks import (
    STAY_OR_LEAVE,
    Renumbered,
    corridor,
    exact_return,
    random_mdp,
    stay_or_leave,
)


def two_rewards():
    rewards, walls = {(1, 1): 0.1, (2, 9): 1.0}, ((1, 4), (2, 4), (1, 5))
    return GridWorld(nrows=3, ncols=10, reward_at=rewards, walls=walls)


def wide():
    return GridWorld(nrows=5, ncols=10)


def start_value(agent):
    return agent.export_policy()["values"][0]


# From an independent dense computation: the start's value and the greedy policy's 20-step
# return, with absorbing terminal states and then with stopping ones.
@pytest.mark.parametrize(
    ("make", "gamma", "horizon", "absorbing", "stop"),
    [
        (GridWorld, 0.1, None, (6.66317878e-9, 0.999491), (5.9968609e-9, 0.999491)),
        (GridWorld, 0.1, 20, (6.66317878e-9, 0.999491), (5.9968609e-9, 0.999491)),
        (GridWorld, 0.95, None, (12.5558468, 0.999491), (0.62779234, 0.999491)),
        (GridWorld, 0.99, None, (91.2316167, 0.999491), (0.912316167, 0.999491)),
        (GridWorld, 0.99, 20, (9.44117687, 0.999491), (0.911902211, 0.999491)),
        (GridWorld, 1, 20, (10.8553931, 0.999491), (0.999490779, 0.999491)),
        (two_rewards, 0.1, None, (9.09088622e-4, 0.80971), (9.09088622e-4, 0.80971)),
        (two_rewards, 0.1, 20, (9.09088622e-4, 0.80971), (9.09088622e-4, 0.80971)),
        (two_rewards, 0.95, None, (10.2522343, 1.001635), (0.832768023, 0.80971)),
        (two_rewards, 0.99, None, (87.6222655, 1.001635), (4.43076012, 0.80971)),
        (two_rewards, 0.99, 20, (5.85703702, 1.002887), (0.956786105, 1.099209)),
        (two_rewards, 1, 20, (6.85402025, 1.002887), (1.09983071, 1.099831)),
        (wide, 1, 20, (5.25241701, None), (0.975651569, None)),
        (corridor, 0.99, 10, (5.6213935, 1), (0.96059601, 1)),
        (Chain, 1, 20, (13.6738796, 13.6738796), (13.6738796, 13.6738796)),
        (Chain, 1, 10, (4.7938596, None), (4.7938596, None)),
        (Chain, 0.99, None, (84.869933, None), (84.869933, None)),
    ],
)
def test_known_values(make, gamma, horizon, absorbing, stop):
    for terminal, (value, total) in {"absorbing": absorbing, "stop": stop}.items():
        env, epsilon = make(), value * 1e-10
        agent = ValueIterationAgent(
            env, gamma=gamma, horizon=horizon, terminal=terminal, epsilon=epsilon
        )
        assert start_value(agent) == pytest.approx(value, rel=1e-6, abs=0)
        if total is not None:
            assert exact_return(agent, env, horizon or 20) == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "gamma", "epsilon", "sweeps", "value"),
    [
        (GridWorld, 0.99, 1e-6, 1376, 91.2315181),
        (GridWorld, 0.1, 1e-6, 7, 0),
        (two_rewards, 0.1, 1e-3, 4, 0.0009),
        (two_rewards, 0.99, 1e-3, 689, 87.5239438),
    ],
)
def test_stopping_rule(make, gamma, epsilon, sweeps, value):
    agent = ValueIterationAgent(make(), gamma=gamma, epsilon=epsilon, terminal="absorbing")
    assert agent.fit() == {"n_iterations": sweeps, "precision": epsilon}
    assert agent.V[0] == pytest.approx(value, rel=1e-8)


@given(st.integers(0, 999), st.floats(0, 0.95), st.sampled_from([1e-1, 1e-4]))
def test_error_is_within_the_contraction_bound(seed, gamma, epsilon):
    env = random_mdp(seed, low=-2)
    moves, greedy = env.P * ~env.terminal[:, None, None], np.zeros(5, int)
    for _ in range(20):  # policy iteration, which is exact
        values = np.linalg.solve(
            np.eye(5) - gamma * moves[range(5), greedy], env.R[range(5), greedy]
        )
        optimal = env.R + gamma * moves @ values
        greedy = optimal.argmax(axis=1)
    agent = ValueIterationAgent(env, gamma=gamma, epsilon=epsilon)
    assert np.abs(agent.Q - optimal).max() <= epsilon * gamma / (1 - gamma) + 1e-12


def test_constant_reward():
    env = FiniteMDP(np.full((3, 2), 2.0), np.full((3, 2, 3), 1 / 3))
    np.testing.assert_allclose(ValueIterationAgent(env, gamma=0.9, epsilon=1e-300).V, 20)
    agent = ValueIterationAgent(env, gamma=1, horizon=4)
    assert agent.partial_fit(0.1) == {"n_iterations": 4, "precision": 0}
    np.testing.assert_allclose(agent.V[:, 0], [8, 6, 4, 2])
    assert agent.policy(0, 3) == 0
    for stage in (-1, 4):
        with pytest.raises(UserError, match="stages 0 to 3"):
            agent.policy(0, stage)


@pytest.mark.parametrize(
    ("name", "horizon", "optimum"),
    [("FrozenLake-v1", 100, 0.744190), ("Taxi-v4", 200, 7.93), ("CliffWalking-v1", 50, -13)],
)
@pytest.mark.parametrize("terminal", ["stop", "absorbing"])
def test_toy_text(name, horizon, optimum, terminal):
    agent = ValueIterationAgent(name, gamma=1, horizon=horizon, terminal=terminal)
    assert exact_return(agent, gym.make(name), horizon) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("planner", [ValueIterationAgent, MBQVIAgent])
@pytest.mark.parametrize(("rewards", "optimum"), STAY_OR_LEAVE)
def test_termination(planner, rewards, optimum):
    agent = planner(stay_or_leave(*rewards), gamma=1, horizon=20)
    assert start_value(agent) == pytest.approx(optimum)


@pytest.mark.parametrize("planner", [ValueIterationAgent, MBQVIAgent])
def test_refusals(planner):
    with pytest.raises(UnsupportedEnvironment):
        planner(gym.wrappers.TransformReward(Chain(), lambda reward: -reward))
    with pytest.raises(UnsupportedEnvironment, match="Discrete"):
        planner("CartPole-v1")
    with pytest.raises(UserError, match="gamma: must be below 1"):
        planner(Chain(), gamma=1)


@pytest.mark.parametrize("terminal", ["stop", "absorbing"])
def test_one_sample_is_enough_without_noise(terminal):
    settings = {"gamma": 0.9, "terminal": terminal}
    agent = MBQVIAgent(Renumbered(corridor()), n_samples=1, **settings)
    assert agent.fit()["total_samples"] == 8 * 4
    exact = ValueIterationAgent(corridor(), **settings)
    np.testing.assert_array_equal(agent.Q, exact.Q)
    assert [agent.policy(s - 3) - 7 for s in range(8)] == [exact.policy(s) for s in range(8)]


def test_estimates_have_the_binomial_deviation():
    """Only state 1 pays, so two steps from any other state are worth the chance of reaching it."""
    n_states, p, n_samples = 201, 0.3, 25
    rewards, moves = np.zeros((n_states, 2)), np.zeros((n_states, 2, n_states))
    rewards[1], moves[..., :2] = 1, (1 - p, p)
    agent = MBQVIAgent(FiniteMDP(rewards, moves), gamma=1, horizon=2, n_samples=n_samples, seed=0)
    estimates, deviation = np.delete(agent.Q[0], 1, axis=0), np.sqrt(p * (1 - p) / n_samples)
    assert estimates.mean() == pytest.approx(p, abs=4 * deviation / 20)
    assert estimates.std() == pytest.approx(deviation, rel=0.15)


def test_samples_depend_on_the_seed_alone():
    asked_early, fitted, other = (MBQVIAgent(Chain(), seed=seed) for seed in (1, 1, 2))
    asked_early.policy(0)
    asked_early.partial_fit(0.5)
    for agent in (asked_early, fitted, other):
        agent.fit()
    np.testing.assert_array_equal(asked_early.Q, fitted.Q)
    assert not np.array_equal(other.Q, fitted.Q)


def test_an_imported_plan_is_followed():
    agent, blank = (MBQVIAgent(GridWorld(), horizon=9, n_samples=1, seed=seed) for seed in (1, 2))
    blank.import_policy(agent.export_policy())
    for h in range(9):
        np.testing.assert_array_equal(blank.action_probabilities(h).argmax(1), agent.Q[h].argmax(1))
