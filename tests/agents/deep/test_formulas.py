"""Each piece of PPO and A2C against a closed form or torch's own version."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal

from rlverdict.agents import A2CAgent, Limit, PPOAgent
from rlverdict.agents.deep.distributions import DiagonalGaussian, Softmax
from rlverdict.agents.deep.features import ObservationFeatures, RewardScaler, RunningMoments
from rlverdict.agents.deep.ppo import clipped_surrogate_loss
from rlverdict.agents.deep.rollout import generalised_advantages
from tests.agents.deep.probes import SMALL, Counter, Lookup, recording, weights

# Rewards (1, 0, 2), values (0.5, 0.4, 0.3, 0.2), γ = 0.9 and λ = 0.8, so that
# δ = (0.86, −0.13, 1.88), or (0.86, −0.13, 1.7) where the last value does not count.
VALUES = [0.5, 0.4, 0.3, 0.2]
AFTER_A_CUT, AFTER_TERMINATION = [1.740992, 1.2236, 1.88], [1.64768, 1.094, 1.7]


def counting_agent(env, **settings):
    critic = {"value_net_fn": Lookup, "value_net_kwargs": {"values": VALUES}}
    return recording(PPOAgent)(
        env, seed=0, **critic, **{"gamma": 0.9, "gae_lambda": 0.8, **settings}
    )


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Counter([1, 0, 2], terminates=True), {}, AFTER_TERMINATION),
        (Counter([1, 0, 2], terminates=False), {}, AFTER_A_CUT),
        (Counter([1, 0, 2, 9], terminates=True), {"horizon": 3}, AFTER_A_CUT),
        (Counter([1, 0, 2], terminates=True), {"horizon": 3}, AFTER_TERMINATION),
        (Counter([1, 0, 2], terminates=False), {"gae_lambda": 0}, [0.86, -0.13, 1.88]),
        (
            Counter([1, 0, 2], False),
            {"gae_lambda": 1},
            np.subtract([2.7658, 1.962, 2.18], VALUES[:3]),
        ),
        (Counter([1, 0, 2], True), {"gae_lambda": 1}, np.subtract([2.62, 1.8, 2], VALUES[:3])),
    ],
)
def test_advantages_of_two_episodes_in_each_of_two_environments(env, settings, expected):
    agent = counting_agent(env, n_envs=2, n_steps=6, **settings)
    agent.advance(Limit(steps=12))
    (batch,) = agent.batches
    advantages, values = (np.tile(np.repeat(row, 2), 2) for row in (expected, VALUES[:3]))
    np.testing.assert_allclose(batch.advantages, advantages, rtol=1e-5)
    np.testing.assert_allclose(batch.returns, advantages + values, rtol=1e-5)


def test_the_end_of_a_rollout_bootstraps():
    agent = counting_agent(Counter([1, 0, 2, 9], terminates=True), n_steps=3)
    agent.advance(Limit(steps=3))
    np.testing.assert_allclose(agent.batches[0].advantages, AFTER_A_CUT, rtol=1e-5)


def test_advantages_do_not_cross_an_episode_dropped_on_resuming():
    """The pause falls within a round, after the second copy's next action was chosen."""
    agent = counting_agent(Counter([1, 0, 2, 9], terminates=True), n_envs=2, n_steps=6)
    agent.advance(Limit(steps=7))
    agent.envs[1].replace(Counter([1, 0, 2], terminates=True), seed=0)
    agent.advance(Limit(steps=12))
    (batch,) = agent.batches
    assert batch.features[1::2, 0].tolist() == [0, 1, 2, 0, 1, 2]
    np.testing.assert_allclose(batch.advantages[1::2], AFTER_A_CUT + AFTER_TERMINATION, rtol=1e-5)


@given(st.integers(0, 2**32), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_sums_of_errors_to_the_end_of_the_episode(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 8, 2))
    goes_on = rng.random((8, 2)) < 0.7
    errors = rewards + gamma * next_values - values
    found = generalised_advantages(rewards, values, next_values, goes_on, gamma, gae_lambda)
    for t, i in np.ndindex(8, 2):
        ahead = [k for k in range(t, 8) if goes_on[t:k, i].all()]
        expected = sum((gamma * gae_lambda) ** (k - t) * errors[k, i] for k in ahead)
        assert found[t, i] == pytest.approx(expected)


def test_clipping_stops_only_the_gradients_that_would_move_further_out():
    ratio = torch.tensor([1.3, 1.1, 0.7, 1.3, 0.9, 0.7], requires_grad=True)
    clipped_surrogate_loss(ratio, torch.tensor([6.0, 6, 6, -6, -6, -6]), 0.2).backward()
    assert ratio.grad.tolist() == pytest.approx([0, -1, -1, 1, 1, 0])


def reference_update(agent, batch, optimizer, orders, old_log_probs):
    """The textbook update, from torch's distributions and optimisers."""
    settings, parameters = agent.settings, optimizer.param_groups[0]["params"]
    for rows in orders:
        log_probs, entropy = reference_policy(agent, batch.features[rows], batch.choices[rows])
        advantages = batch.advantages[rows]
        if isinstance(agent, PPOAgent):
            if len(rows) > 1:
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            ratio = torch.exp(log_probs - old_log_probs[rows])
            gain = torch.min(ratio * advantages, ratio.clamp(0.98, 1.02) * advantages)
        else:
            gain = log_probs * advantages
        errors = agent.value_net(batch.features[rows])[:, 0] - batch.returns[rows]
        loss = settings.vf_coef * errors**2 - gain - settings.entr_coef * entropy
        optimizer.zero_grad()
        loss.mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm)
        optimizer.step()


def reference_policy(agent, features, choices):
    outputs = agent.policy_net(features)
    if isinstance(agent.distribution, Softmax):
        policy = Categorical(logits=outputs)
        return policy.log_prob(choices), policy.entropy()
    policy = Normal(outputs, agent.distribution.log_std.exp())
    return policy.log_prob(choices).sum(dim=1), policy.entropy().sum(dim=1)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(
    ("agent_class", "settings", "optimizer_class"),
    [
        (PPOAgent, {"batch_size": 8, "k_epochs": 3, "eps_clip": 0.02}, torch.optim.Adam),
        (A2CAgent, {}, torch.optim.RMSprop),
    ],
)
def test_an_update_equals_the_textbook_one(env, agent_class, settings, optimizer_class):
    """Seventeen transitions leave PPO a last minibatch of one."""
    shared = {"n_steps": 17, "learning_rate": 0.01, "entr_coef": 0.1, "log_std_init": -0.5}
    agent = recording(agent_class)(env, seed=0, **shared, **settings, **SMALL)
    agent.advance(Limit(steps=17))
    (batch,), reference, before = agent.batches, copy.deepcopy(agent), weights(agent)
    with torch.no_grad():
        old_log_probs, _ = reference_policy(reference, batch.features, batch.choices)
    np.testing.assert_allclose((batch.log_probs - old_log_probs).exp(), 1, rtol=1e-5)

    modules = torch.nn.ModuleList(
        [reference.policy_net, reference.distribution, reference.value_net]
    )
    optimizer = optimizer_class(modules.parameters(), lr=0.01, eps=1e-5)
    for _ in range(2):
        orders = [np.arange(17)]
        if agent_class is PPOAgent:
            epochs = [reference.training_rng.permutation(17) for _ in range(3)]
            orders = [rows for order in epochs for rows in np.split(order, [8, 16])]
        reference_update(reference, batch, optimizer, orders, old_log_probs)
        agent_class.update(agent, batch)
    assert np.abs(weights(agent) - before).max() > 0.01
    np.testing.assert_allclose(weights(agent), weights(reference), atol=2e-5)


def test_draws_follow_their_distributions():
    rng, probabilities = np.random.default_rng(0), np.array([0.1, 0.2, 0.7])
    choices = Softmax(Discrete(3)).sample(np.tile(np.log(probabilities), (20_000, 1)), rng)
    np.testing.assert_allclose(np.bincount(choices) / 20_000, probabilities, atol=0.013)
    gaussian = DiagonalGaussian(Box(-1, 1, (2,)), log_std_init=1.0)
    draws = gaussian.sample(np.tile([3.0, -1.0], (20_000, 1)), rng)
    np.testing.assert_allclose(draws.mean(axis=0), [3, -1], atol=0.08)
    np.testing.assert_allclose(draws.std(axis=0), np.e, rtol=0.02)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_running_moments_match_those_of_all_rows(sizes):
    rows, moments = np.random.default_rng(0).normal(3, 2, (sum(sizes), 2)), RunningMoments((2,))
    for part in np.split(rows, np.cumsum(sizes)[:-1]):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, rows.mean(axis=0), atol=3e-3)
    np.testing.assert_allclose(moments.variance, rows.var(axis=0), atol=3e-3)


def test_rewards_are_scaled_by_the_deviation_of_sums_that_restart_with_each_episode():
    scaled = RewardScaler(1, gamma=0.5)(np.full((4, 1), 2.0), np.array([[0], [1], [1], [0]], bool))
    assert scaled[-1, 0] == pytest.approx(2 / np.std([2, 3, 3.5, 2]), rel=1e-3)


def test_only_continuous_features_are_normalised():
    features = ObservationFeatures(Dict(a=Box(0, 99, (1,)), b=Discrete(2)), normalize=True)
    rows = features([{"a": [10], "b": 0}, {"a": [30], "b": 0}], learn=True)
    np.testing.assert_allclose(rows, [[-1, 1, 0], [1, 1, 0]], atol=1e-3)
