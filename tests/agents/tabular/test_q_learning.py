import gymnasium as gym
import numpy as np
import pytest

from rlverdict.agents import QLearningAgent
from rlverdict.envs import FiniteMDP, GridWorld
from tests.agents.tabular.tasks import exact_return, fit_and_record, random_mdp


def one_state(rewards, terminal_states=()):
    return FiniteMDP([rewards], np.ones((1, len(rewards), 1)), terminal_states=terminal_states)


@pytest.mark.parametrize(
    ("env", "horizon", "future"),
    [
        (one_state([1, 2]), 1, 18),
        (gym.wrappers.TimeLimit(one_state([1, 2]), 1), None, 18),
        (one_state([1, 2], terminal_states=(0,)), None, 0),
    ],
)
def test_truncation_bootstraps_and_termination_does_not(env, horizon, future):
    """γ·V* = 0.9 · 2 / (1 − 0.9) = 18 if the task goes on."""
    agent = QLearningAgent(env, gamma=0.9, horizon=horizon, n_episodes=9000, seed=0)
    agent.fit()
    np.testing.assert_allclose(agent.Q[0], [1 + future, 2 + future], rtol=1e-6)


def test_updates_follow_the_formula():
    settings = {"gamma": 0.8, "learning_rate": 0.3, "initial_value": 2.0}
    agent = QLearningAgent(random_mdp(0, low=-1), budget={"steps": 300}, seed=0, **settings)
    q = np.full((5, 3), 2.0)
    for s, a, reward, following, terminated, *_ in fit_and_record(agent):
        q[s, a] += 0.3 * (reward + 0.8 * (not terminated) * q[following].max() - q[s, a])
    np.testing.assert_allclose(agent.Q, q)


@pytest.mark.parametrize("epsilon", [0, 0.4, 1])
def test_training_actions_are_epsilon_greedy_with_fair_ties(epsilon):
    agent = QLearningAgent(one_state([0] * 4), epsilon=epsilon, seed=0)
    agent.Q[0] = 0, 1, 0, 1
    shares = np.bincount([agent.act(0, 0) for _ in range(4000)], minlength=4) / 4000
    np.testing.assert_allclose(shares, epsilon / 4 + (1 - epsilon) * agent.Q[0] / 2, atol=0.03)
    assert agent.policy(0, h=999) == 1


@pytest.mark.parametrize("seed", range(3))
def test_defaults_solve_a_sparse_grid(seed):
    agent = QLearningAgent(GridWorld(), seed=seed)
    agent.fit()
    assert exact_return(agent, GridWorld(), 20) > 0.97  # a random policy earns 0.038
