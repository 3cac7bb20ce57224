"""PQN against closed forms and torch's own RAdam, and how it pauses and fails."""

import copy

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import Limit, PQNAgent
from rlverdict.agents.deep.pqn import ReturnBatch, lambda_returns
from rlverdict.agents.history import Diverged
from rlverdict.envs import FiniteMDP
from tests.agents.deep.probes import Bandit, Counter, recording
from tests.agents.deep.small_agents import make, state_of

TABLE = {"q_net_kwargs": {"hidden_sizes": []}, "learning_rate": 0.3, "k_epochs": 2}


@given(st.integers(0, 999), st.integers(1, 6), st.floats(0, 1), st.floats(0, 1))
def test_a_lambda_return_is_the_weighted_mean_of_n_step_returns(seed, length, gamma, q_lambda):
    rng = np.random.default_rng(seed)
    rewards, next_values = rng.normal(size=(2, length))
    goes_on = np.append(rng.random(length - 1) < 0.7, False)
    found = lambda_returns(rewards, next_values, goes_on, gamma, q_lambda)
    for t in range(length):
        n = np.arange(1, goes_on[t:].argmin() + 2)
        n_step = (
            np.cumsum(gamma ** (n - 1) * rewards[t + n - 1]) + gamma**n * next_values[t + n - 1]
        )
        weights = q_lambda ** (n - 1) * np.where(n == n[-1], 1, 1 - q_lambda)
        assert found[t] == pytest.approx(weights @ n_step, abs=1e-9)


@pytest.mark.parametrize(("terminates", "after_the_end"), [(True, 0), (False, 6)])
def test_targets_bootstrap_from_the_best_action_unless_the_episode_terminated(
    terminates, after_the_end
):
    """Q(t) = (t, 3t), so v = 3t. Each of two copies plays one episode and the next one's start."""
    options = {"n_steps": 3, "gamma": 0.5, "q_lambda": 0.25, **TABLE}
    agent = make(recording(PQNAgent), Counter([1, 10], terminates), 6, **options)
    agent.q_net[0].weight.data = torch.tensor([[1.0], [3.0]])
    agent.fit()
    last = 10 + 0.5 * after_the_end
    expected = [1 + 0.5 * (0.25 * last + 0.75 * 3), last, 1 + 0.5 * 3]
    assert agent.batches[0].returns.tolist() == np.repeat(expected, 2).tolist()


@pytest.mark.parametrize(("q_lambda", "is_optimal"), [(0, True), (1, False)])
def test_one_step_targets_find_the_optimal_values_while_acting_at_random(q_lambda, is_optimal):
    """Action 1 leads to state 1, where it pays 1: V* = (γ, 1)/(1 − γ), and Q* = r + γV*. Exploring
    does not cut the trace, so whole returns give the random policy's values instead."""
    env = FiniteMDP([[0.25, 0], [0, 1]], [[[1, 0], [0, 1]], [[1, 0], [0, 1]]])
    options = {"exploration_final_eps": 1, "gamma": 0.5, "q_lambda": q_lambda, **TABLE}
    agent = make(PQNAgent, env, 1280, n_steps=8, **options)
    agent.action_probabilities()
    agent.fit()
    found = agent.q_net(torch.eye(2)).detach()
    assert np.allclose(found, [[0.75, 1], [0.5, 2]], atol=0.02) == is_optimal
    if is_optimal:
        assert agent.action_probabilities().tolist() == [[0, 1], [0, 1]]


def test_an_update_is_radam_on_the_clipped_gradient_of_the_squared_error():
    options = {"k_epochs": 12, "learning_rate": 0.05, "max_grad_norm": 0.5}
    agent = make(PQNAgent, "CartPole-v1", **options)
    generator = torch.Generator().manual_seed(0)
    features, returns = torch.randn(6, 4, generator=generator), torch.arange(6.0)
    twin, choices = copy.deepcopy(agent.q_net), torch.tensor([0, 1, 1, 0, 0, 1])
    optimizer = torch.optim.RAdam(twin.parameters(), lr=0.05)
    for _ in range(12):
        optimizer.zero_grad()
        (twin(features)[range(6), choices] - returns).square().mean().backward()
        assert torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5) > 0.5
        optimizer.step()
    agent.update(ReturnBatch(features, choices, returns))
    torch.testing.assert_close(agent.q_net.state_dict(), twin.state_dict(), rtol=0, atol=1e-5)


def test_the_default_network_and_schedules_are_cleanrls():
    env = Bandit(Discrete(1), Discrete(4, start=-1))
    agent = recording(PQNAgent)(env, seed=0, budget={"steps": 2048})
    kinds = [type(layer).__name__ for layer in agent.q_net]
    assert kinds == ["Linear", "LayerNorm", "ReLU"] * 2 + ["Linear"]
    assert [layer.out_features for layer in agent.q_net[::3]] == [120, 84, 4]
    agent.advance(Limit(steps=512))
    assert (agent.exploration_rate, agent.learning_rate) == (pytest.approx(0.525), 2.5e-4)
    agent.fit()
    assert agent.learning_rate == 2.5e-4 / 4
    late = torch.cat([batch.choices for batch in agent.batches[2:]]).bincount() / 1024
    np.testing.assert_allclose(late, 0.05 / 4 + 0.95 * agent.action_probabilities()[0], atol=0.02)


def test_it_learns_by_its_loss():
    class Constant(PQNAgent):
        def loss(self, batch):
            return 0 * super().loss(batch) + 3

    agent, untrained = (make(Constant, "CartPole-v1", 16) for _ in range(2))
    agent.fit()
    np.testing.assert_equal(state_of(agent)[0], state_of(untrained)[0])
    assert list(agent.history.scalars["q_loss"][1]) == [3, 3]


@pytest.mark.parametrize(
    ("env", "options"),
    [("CartPole-v1", {"n_envs": 3, "normalize": True, "frame_stack": 2}), ("FrozenLake-v1", {})],
)
@settings(max_examples=4)
@given(pauses=st.lists(st.integers(1, 49), min_size=2, max_size=4))
def test_pauses_pickles_and_evaluations_change_nothing(env, options, pauses):
    whole, split = (make(PQNAgent, env, 50, **options) for _ in range(2))
    whole.fit()
    for steps in sorted(pauses):
        split.advance(Limit(steps=steps))
        split.policy(split.env.observation_space.sample())
        split = cloudpickle.loads(cloudpickle.dumps(split))
    split.fit()
    np.testing.assert_equal(state_of(split), state_of(whole))


def test_a_nan_and_likely_mistakes_are_pointed_out():
    class Stepwise(PQNAgent):
        def learn(self, transition):
            pass

    unused, short = make(Stepwise, "CartPole-v1", 7).cautions()
    assert "learn, which PQN never calls" in unused and "will learn nothing" in short
    agent = make(PQNAgent, "CartPole-v1")
    agent.q_net[0].weight.data[0, 0] = np.nan
    with pytest.raises(Diverged):
        agent.fit()
