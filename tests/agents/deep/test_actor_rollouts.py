"""Copies that play far ahead of the agent, as in actors, change nothing that it learns."""

import itertools
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import A2CAgent, Limit
from rlverdict.agents.history import Diverged
from rlverdict.fast.distant_env import DistantEnv
from tests.agents.deep.test_actions import Rules

NUMBERS = gym.spaces.Box(-np.inf, np.inf, (2,))
ACTIONS = [gym.spaces.Discrete(3, start=-1), gym.spaces.Box(-0.5, 0.5, (2, 1), np.float64)]


class Drift(gym.Env):
    """Every action shows in the rewards. It hands out the same array at every step."""

    def __init__(self, actions, is_nested=False, spoilt_at=None):
        self.action_space, self.is_nested, self.spoilt_at = actions, is_nested, spoilt_at
        parts = {"at": NUMBERS, "side": gym.spaces.Discrete(2)}
        self.observation_space = gym.spaces.Dict(parts) if is_nested else NUMBERS
        self.at, self.steps = np.zeros(2, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at[:] = self.np_random.normal(size=2)
        return self._seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        self.at += np.nan if self.steps == self.spoilt_at else np.ravel(action)
        terminated, truncated = self.np_random.random(2) < 0.1
        return self._seen(), np.nan_to_num(self.at).sum(), terminated, truncated, {}

    def _seen(self):
        return {"at": self.at, "side": int(self.at[0] > 0)} if self.is_nested else self.at


def made(env, seed=0, **kwargs):
    agent = A2CAgent(pickle.loads(pickle.dumps(env)), seed=seed, n_steps=9, n_envs=3, **kwargs)
    while len(agent.envs) < 3:
        agent.add_env()
    return agent


def send_away(agent):
    """Returns a list that grows by one with each round of messages."""
    copies, messages = [each.env for each in agent.envs], []

    def ask(calls):
        messages.append(None)
        calls = pickle.loads(pickle.dumps(calls))
        return pickle.loads(pickle.dumps({i: call(copies[i]) for i, call in calls.items()}))

    for i, each in enumerate(agent.envs):
        each.env = DistantEnv(each.env, i, ask)
    return messages


def assert_alike(one, other):
    assert (one.history.steps, one.history.episodes) == (
        other.history.steps,
        other.history.episodes,
    )
    np.testing.assert_array_equal(one.rollout.rewards, other.rollout.rewards)
    np.testing.assert_equal(one.export_policy(), other.export_policy())


@settings(max_examples=30, deadline=None)
@given(
    seed=st.integers(0, 99),
    env=st.builds(Drift, st.sampled_from(ACTIONS), st.booleans()),
    kwargs=st.sampled_from([{}, {"horizon": 4}, {"normalize": True}, {"frame_stack": 2}]),
    pauses=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 40)), min_size=1, max_size=5),
)
def test_the_result_is_the_same_wherever_training_pauses(seed, env, kwargs, pauses):
    here, away = made(env, seed, **kwargs), made(env, seed, **kwargs)
    send_away(away)
    for steps, episodes in pauses:
        limit = Limit(here.history.steps + steps, here.history.episodes + episodes)
        for agent in (here, away):
            agent.advance(limit)
        assert_alike(here, away)
        # Whatever a callback does in a pause, at most one step is already taken.
        assert all(len(each.answers_ahead or ()) <= 1 for each in away.envs)


@pytest.mark.parametrize("actions", ACTIONS)
def test_a_rollout_takes_one_message(actions):
    agent = made(Drift(actions))
    messages = send_away(agent)
    agent.advance(Limit(steps=4 * 27))
    assert len(messages) == 4


@pytest.mark.parametrize("actions", ACTIONS)
def test_a_nan_stops_the_run_at_its_own_step(actions):
    agent = made(Drift(actions, spoilt_at=5))
    send_away(agent)
    with pytest.raises(Diverged, match="observation"):
        agent.advance(Limit(steps=27))
    assert agent.history.steps == 4 * 3 + 1


@pytest.mark.parametrize("kwargs", [{}, {"normalize": True}])
@pytest.mark.parametrize("actions", [ACTIONS[0], gym.spaces.MultiBinary(2)])
def test_actors_follow_action_masks(actions, kwargs):
    here, away = (made(Rules(actions, unmasked=3), **kwargs) for _ in range(2))
    send_away(away)
    for steps, agent in itertools.product((40, 81), (here, away)):
        agent.advance(Limit(steps=steps))
    assert_alike(here, away)


def test_an_actor_needs_no_torch():
    code = "import sys, rlverdict.fast.fused.actor_rollout; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
