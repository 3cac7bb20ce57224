"""PPO and A2C in compiled code against the same agents in torch and Gymnasium."""

import functools

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import A2CAgent, Limit, PPOAgent
from rlverdict.agents.history import Diverged
from rlverdict.envs.ball import BallBenchmark
from tests.agents.deep.probes import SMALL, Bandit, weights

COMPILED = {"update": "fused", "environment": "compiled"}
PLAIN = {"update": "torch", "environment": "python"}
PPO = (PPOAgent, {"batch_size": 11, "k_epochs": 3, "eps_clip": 0.02})
A2C = (A2CAgent, {})
THREE_TORQUES = Bandit(Box(-1, 1, (5,)), Box(-1, 1, (3,)), lambda s, a: float(s[:3] @ a))
FIVE_ARMS = Bandit(Discrete(4), Discrete(5), lambda s, a: float(s == a))


def make(kind, env, steps=102, **options):
    agent_class, own = kind
    usual = {"seed": 0, "budget": {"steps": steps}, "n_steps": 17, "n_envs": 2, **SMALL, **own}
    return agent_class(env, **{**usual, **options})


def outcome(agent):
    history = {**vars(agent.history), "step_records": None}
    return weights(agent), history, agent.training_rng.bit_generator.state


@pytest.mark.parametrize("kind", [PPO, A2C])
@pytest.mark.parametrize(
    ("env", "shape", "options"),
    [
        ("CartPole-v1", {}, {"learning_rate_schedule": "linear"}),
        ("Pendulum-v1", {"hidden_sizes": [20], "activation": "relu"}, {"normalize": True}),
        (THREE_TORQUES, {"hidden_sizes": [9, 33, 5]}, {"normalize_advantage": True}),
        (FIVE_ARMS, {"hidden_sizes": []}, {"normalize_advantage": False, "frame_stack": 2}),
    ],
)
def test_three_fused_updates_equal_torchs(kind, env, shape, options):
    """Thirty-four transitions leave PPO a last minibatch of one."""
    shared = {"entr_coef": 0.1, "log_std_init": -0.5, "learning_rate": 0.003, **options}
    shared |= {"policy_net_kwargs": shape, "value_net_kwargs": shape}
    fused, plain = (make(kind, env, fused=is_fused, **shared) for is_fused in (True, False))
    before = weights(fused)
    assert fused.fit()["implementation"]["update"] == "fused"
    assert plain.fit()["implementation"] == PLAIN
    assert np.abs(weights(fused) - before).max() > 0.01
    np.testing.assert_allclose(weights(fused), weights(plain), atol=2e-5)
    for name, (_, values) in plain.history.scalars.items():
        np.testing.assert_allclose(fused.history.scalars[name][1], values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [PPO, A2C])
@pytest.mark.parametrize("env", [THREE_TORQUES, FIVE_ARMS])
def test_the_last_gradient_of_an_update_equals_torchs(kind, env):
    """An optimiser hides the gradient's scale, so it is compared before the step."""
    options = {"entr_coef": 0.3, "vf_coef": 0.7, "log_std_init": -0.5, "n_steps": 11}
    fused, plain = (make(kind, env, 22, fused=flag, **options) for flag in (True, False))
    gradients = {}
    for parameter in plain.optimizer.parameters:
        parameter.register_hook(lambda found, p=parameter: gradients.update({p: found}))
    fused.fit()
    plain.fit()
    flat = fused._backend.kernels.flat
    for ours, theirs in zip(fused._modules().parameters(), plain.optimizer.parameters, strict=True):
        found = flat.part(flat.gradient, ours)
        np.testing.assert_allclose(found, gradients[theirs], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", BallBenchmark(1)])
def test_a_compiled_environment_teaches_what_the_real_one_does(env):
    compiled, real = (make(PPO, env, horizon=20, compiled_env=flag) for flag in (True, False))
    assert compiled.fit()["implementation"] == COMPILED
    assert real.fit()["implementation"] == {"update": "fused", "environment": "python"}
    assert compiled.history.end_steps == real.history.end_steps
    np.testing.assert_allclose(compiled.history.returns, real.history.returns, rtol=1e-5)
    np.testing.assert_allclose(weights(compiled), weights(real), atol=1e-5)


@pytest.mark.parametrize("env", ["Pendulum-v1", "Acrobot-v1", BallBenchmark(1)])
@settings(max_examples=8)
@given(
    pauses=st.lists(st.tuples(st.integers(1, 102), st.integers(1, 9), st.booleans()), max_size=5)
)
def test_pauses_pickles_and_collectors_change_nothing_on_compiled_environments(env, pauses):
    whole, split = (make(PPO, env, n_envs=3, n_steps=7, horizon=9) for _ in range(2))
    split.history.step_records = []
    whole.fit()
    for steps, episodes, through_pickle in sorted(pauses):
        was_reached = split.history.reached(Limit(steps, episodes))
        split.advance(Limit(steps, episodes))
        assert was_reached or steps == split.history.steps or episodes == split.history.episodes
        split.policy(split.env.observation_space.sample(), deterministic=False)
        if through_pickle:
            split = cloudpickle.loads(cloudpickle.dumps(split))
    assert split.fit()["implementation"] == COMPILED
    np.testing.assert_equal(outcome(split), outcome(whole))
    recorded = [sum(step.reward for step in episode) for episode in split.history.step_records]
    np.testing.assert_allclose(recorded, whole.history.returns)


def test_a_rollout_may_be_longer_than_a_block_of_compiled_steps():
    compiled, real = (
        make(A2C, "CartPole-v1", 4200, n_steps=2100, compiled_env=f) for f in (True, False)
    )
    compiled.fit()
    real.fit()
    assert compiled.history.end_steps == real.history.end_steps
    np.testing.assert_allclose(weights(compiled), weights(real), atol=1e-5)


@pytest.mark.parametrize("change", ["gravity", "replacement"])
def test_an_environment_changed_within_a_round_is_played_as_it_now_is(change):
    compiled, real = (make(PPO, "CartPole-v1", compiled_env=flag) for flag in (True, False))
    for agent in (compiled, real):
        agent.advance(Limit(steps=41))
        if change == "gravity":
            agent.envs[1].unwrapped.gravity = 30.0
        else:
            agent.envs[1].replace(gym.make("CartPole-v1"), seed=3)
        agent.fit()
    assert (compiled.implementation == COMPILED) == (change == "replacement")
    np.testing.assert_allclose(weights(compiled), weights(real), atol=1e-5)


def test_a_subclass_that_changes_the_loss_is_obeyed():
    class Contrary(PPOAgent):
        @functools.wraps(PPOAgent.descend)  # as a decorator would
        def descend(self, policy_loss, entropy, batch):
            return super().descend(-policy_loss, entropy, batch)

    class Renamed(PPOAgent):
        pass

    contrary, plain = (make((Contrary, {}), "CartPole-v1", fused=flag) for flag in (True, False))
    assert contrary.fit()["implementation"] == {"update": "torch", "environment": "compiled"}
    plain.fit()
    np.testing.assert_allclose(weights(contrary), weights(plain), atol=2e-5)
    assert make((Renamed, {}), "CartPole-v1").implementation == COMPILED


def test_changed_rewards_reach_a_fused_update():
    class Unpaid(A2CAgent):
        def reward_to_learn(self, transition):
            return 0.0

    agents = [
        make((Unpaid, {}), "CartPole-v1"),
        make(A2C, gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 0.0)),
    ]
    for agent in agents:
        assert agent.fit()["implementation"] == {"update": "fused", "environment": "python"}
    np.testing.assert_array_equal(*map(weights, agents))


def test_other_networks_are_not_fused():
    users = make(A2C, "CartPole-v1", value_net_fn=torch.nn.Linear, value_net_kwargs={})
    elu = make(A2C, "CartPole-v1", policy_net_kwargs={"activation": "elu"})
    frozen = make(A2C, "CartPole-v1")
    layer = frozen.policy_net[0].requires_grad_(False)
    before = layer.weight.clone()
    updates = [agent.fit()["implementation"]["update"] for agent in (users, elu, frozen)]
    assert updates == ["torch", "compiled", "compiled"]
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(("network", "message"), [("policy_net", "policy"), ("value_net", "norm")])
def test_nan_is_noticed_on_compiled_environments(env, network, message):
    shape = {"activation": "relu"}
    agent = make(PPO, env, policy_net_kwargs=shape, value_net_kwargs=shape)
    getattr(agent, network)[0].weight.data[0, 0] = np.nan
    with pytest.raises(Diverged, match=message):
        agent.fit()
