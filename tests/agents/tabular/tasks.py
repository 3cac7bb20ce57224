"""Small tasks with known answers, and ways to watch an agent."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlverdict.envs import FiniteMDP, GridWorld
from rlverdict.envs.tables import read_table, state_values

ONE_HOT = "rlverdict.agents.linear.features.OneHotFeatures"


def stay_or_leave(stay=0.1, leave=0.0, last=0.5):
    """Action 0 stays; action 1 enters a terminal state. With the default rewards and 20 steps
    the best plan stays 18 times: 1.8 + 0.5 = 2.3."""
    moves = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    return FiniteMDP([[stay, leave], [last, last]], moves, terminal_states=(1,))


# Rewards of `stay_or_leave`, and the optimal return in 20 steps.
STAY_OR_LEAVE = [
    ((0.1, 0.0, 0.5), 2.3),
    ((10.0, 0.0, 50.0), 230.0),
    ((5.1, 5.0, 5.5), 18 * 5.1 + 10.5),
    ((-1.0, -2.0, -3.0), -5.0),  # shifted into [0, 2], staying would look best
    ((-0.1, -2.0, -3.0), -2.0),
    ((-1.0, -1.0, 4.0), 3.0),
]


def random_mdp(seed, low=0.0, high=1.0, n_states=5, n_actions=3):
    """Sparse and stochastic, with a random start, a terminal state and rewards in [low, high]."""
    rng = np.random.default_rng(seed)
    rewards = rng.uniform(low, high, (n_states, n_actions))
    rewards[0, :2] = low, high
    moves = rng.dirichlet(np.full(n_states, 0.3), (n_states, n_actions))
    start = np.append(rng.dirichlet(np.ones(n_states - 1)), 0)
    return FiniteMDP(rewards, moves, start, terminal_states=(n_states - 1,))


def corridor():
    """Five steps reach the goal and collect its reward."""
    return GridWorld(nrows=2, ncols=4, walls=None, success_probability=1.0)


class AsPoints(gym.ObservationWrapper):
    """Shows state s of n as the point (s + ½)/n."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(0.0, 1.0, (1,), np.float64)

    def observation(self, observation):
        return np.array([(observation + 0.5) / self.env.observation_space.n])


class Renumbered(gym.Wrapper):
    """Numbers states from −3 and actions from 7."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Discrete(env.observation_space.n, start=-3)
        self.action_space = Discrete(env.action_space.n, start=7)
        self.reward_range = env.reward_range

    def reset(self, **kwargs):
        state, info = self.env.reset(**kwargs)
        return state - 3, info

    def step(self, action):
        state, *rest = self.env.step(action - 7)
        return state - 3, *rest

    def sample(self, state, action):
        following, *rest = self.env.sample(state + 3, action - 7)
        return following - 3, *rest


def expected_return(table, probabilities, horizon):
    return table.initial @ state_values(table, probabilities, horizon)


def exact_return(agent, env, horizon):
    return expected_return(read_table(env), agent.action_probabilities, horizon)


def exact_return_on_points(agent, env, horizon):
    points = [AsPoints(env).observation(s) for s in range(env.observation_space.n)]
    one_hot = np.eye(env.action_space.n)
    return expected_return(
        read_table(env), lambda h: one_hot[[agent.policy(x, h) for x in points]], horizon
    )


def fit_and_record(agent):
    """Fit `agent`, and return the transitions that it learnt from."""
    transitions, learn = [], agent.learn
    agent.learn = lambda transition: (transitions.append(transition), learn(transition))
    agent.fit()
    return transitions


def discounted_steps(gamma, horizon):
    """Σ_{k<H−h} γ^k for h from 0 to H."""
    return np.array([sum(gamma**k for k in range(horizon - h)) for h in range(horizon + 1)])


def bonus(n, scale, span):
    return np.minimum(scale / np.sqrt(n) + span / n, span)
