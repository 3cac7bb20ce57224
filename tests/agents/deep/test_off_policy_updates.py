"""Off-policy updates against Stable-Baselines3's, and the variants against hand sums."""

import inspect

import numpy as np
import pytest
import torch

from rlverdict.agents import DQNAgent, SACAgent, TD3Agent
from rlverdict.agents.deep.dqn import Dueling
from rlverdict.agents.deep.off_policy import ReplayBatch
from tests.agents.deep.small_agents import make


@pytest.fixture(scope="module")
def sb3():
    return pytest.importorskip("stable_baselines3")


def flat(*modules):
    return torch.cat([p.detach().flatten() for m in modules for p in m.parameters()])


def copy_weights(source, target):
    torch.nn.utils.vector_to_parameters(flat(source).clone(), target.parameters())


def feed(model, batch):
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    columns = [batch.choices.reshape(len(batch.rewards), -1), batch.next_features]
    columns += [column[:, None] for column in (batch.discounts == 0, batch.rewards)]
    samples = ReplayBufferSamples(batch.features, *columns[:2], columns[2].float(), columns[3])
    model.replay_buffer.sample = lambda *args, **kwargs: samples


def peer(sb3_class, env, **options):
    from stable_baselines3.common.logger import Logger

    model = sb3_class("MlpPolicy", env, buffer_size=1, device="cpu", **options)
    model.set_logger(Logger(None, []))
    return model


@pytest.mark.parametrize("agent_class", [DQNAgent, SACAgent, TD3Agent])
def test_the_defaults_are_stable_baselines3s(sb3, agent_class):
    name = agent_class.__name__.removesuffix("Agent")
    env = "CartPole-v1" if name == "DQN" else "Pendulum-v1"
    theirs, agent = inspect.signature(getattr(sb3, name)).parameters, agent_class(env)
    shared = {key: value for key, value in agent.settings if key in theirs and key != "device"}
    assert len(shared) >= 12 and shared == {key: theirs[key].default for key in shared}
    model = peer(getattr(sb3, name), env)
    networks = [model.q_net] if name == "DQN" else [model.actor, model.critic]
    assert len(flat(agent._modules())) == len(flat(*networks))


@pytest.mark.parametrize("max_grad_norm", [10, 0.05])
def test_dqn_updates_as_stable_baselines3_does(sb3, max_grad_norm):
    options = {"learning_rate": 0.01, "max_grad_norm": max_grad_norm, "gamma": 0.9}
    agent = make(DQNAgent, "CartPole-v1", 60, gradient_steps=0, batch_size=32, **options)
    model = peer(sb3.DQN, "CartPole-v1", policy_kwargs={"net_arch": [8]}, **options)
    agent.fit()
    copy_weights(model.q_net, agent.q_net), copy_weights(model.q_net_target, agent.target_net)
    before = flat(agent.q_net)
    for _ in range(5):
        feed(model, batch := agent._batch())
        model.train(gradient_steps=1)
        loss = agent.update(batch)["q_loss"]
        assert loss == pytest.approx(model.logger.name_to_value["train/loss"], rel=1e-5)
    torch.testing.assert_close(flat(agent.q_net), flat(model.q_net), rtol=0, atol=1e-5)
    assert (flat(agent.q_net) - before).abs().max() > 0.03


@pytest.mark.parametrize("ent_coef", ["auto_0.5", 0.2])
def test_sac_updates_as_stable_baselines3_does(sb3, monkeypatch, ent_coef):
    options = {"learning_rate": 0.01, "ent_coef": ent_coef, "tau": 0.3}
    agent = make(SACAgent, "Pendulum-v1", 60, gradient_steps=0, batch_size=32, **options)
    model = peer(sb3.SAC, "Pendulum-v1", policy_kwargs={"net_arch": [8]}, seed=0, **options)
    agent.fit()

    def their_actor():
        actor = model.actor
        heads = [actor.mu.weight, actor.log_std.weight, actor.mu.bias, actor.log_std.bias]
        return torch.cat([flat(actor.latent_pi), *(p.detach().flatten() for p in heads)])

    torch.nn.utils.vector_to_parameters(their_actor(), agent.policy_net.parameters())
    copy_weights(model.critic, agent.critics), copy_weights(model.critic, agent.target_critics)
    noise = np.random.default_rng(1)
    monkeypatch.setattr(
        "torch.distributions.normal._standard_normal",
        lambda shape, **_: torch.tensor(noise.standard_normal(tuple(shape), np.float32)),
    )
    batches, agent.training_rng = [agent._batch() for _ in range(5)], np.random.default_rng(1)
    for batch in batches:
        feed(model, batch)
        model.train(gradient_steps=1)
        found, logged = agent.update(batch), model.logger.name_to_value
        for name in ("critic_loss", "actor_loss", "ent_coef"):
            assert found[name] == pytest.approx(logged[f"train/{name}"], rel=1e-4, abs=1e-5)
    ours = flat(agent.policy_net, agent.critics, agent.target_critics)
    theirs = torch.cat([their_actor(), flat(model.critic, model.critic_target)])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("their_clip", "agree"), [(0.5, True), (5, False)])
def test_td3_updates_as_stable_baselines3_does(sb3, monkeypatch, their_clip, agree):
    options = {"learning_rate": 0.01, "tau": 0.3, "target_policy_noise": 0.6, "policy_delay": 2}
    agent = make(TD3Agent, "Pendulum-v1", 60, gradient_steps=0, batch_size=32, **options)
    options |= {"policy_kwargs": {"net_arch": [8]}, "target_noise_clip": their_clip, "seed": 0}
    model = peer(sb3.TD3, "Pendulum-v1", **options)
    agent.fit()
    ours = agent.policy_net, agent.critics, agent.target_policy_net, agent.target_critics
    theirs = model.actor, model.critic, model.actor_target, model.critic_target
    for source, target in zip(theirs, ours, strict=True):
        copy_weights(source, target)
    noise = np.random.default_rng(1)
    monkeypatch.setattr(
        "torch.Tensor.normal_",
        lambda like, mean, std: std * torch.tensor(noise.standard_normal(like.shape, np.float32)),
    )
    batches, agent.training_rng = [agent._batch() for _ in range(5)], np.random.default_rng(1)
    for batch in batches:
        feed(model, batch)
        model.train(gradient_steps=1)
        found, logged = agent.update(batch), model.logger.name_to_value
        agent.n_updates += 1
        for name in found if agree else ():
            assert found[name] == pytest.approx(logged[f"train/{name}"], rel=1e-5, abs=1e-6)
    assert torch.allclose(flat(*ours), flat(*theirs), rtol=0, atol=1e-5) == agree


@pytest.mark.parametrize(("double", "next_value"), [(False, 7), (True, 3)])
def test_double_q_learning_values_the_trained_networks_choice(double, next_value):
    agent = make(DQNAgent, "CartPole-v1", double=double, q_net_kwargs={"hidden_sizes": []})
    for network, values in [(agent.q_net, [2.0, 1.0]), (agent.target_net, [3.0, 7.0])]:
        network[0].bias.data = torch.tensor(values)
    state, one = torch.zeros(1, 4), torch.ones(1)
    error = 1 + 0.5 * next_value - 1
    assert agent.loss(ReplayBatch(state, one.long(), one, state, one / 2)) == error - 0.5


def test_dueling_outputs_are_a_value_plus_centred_advantages():
    assert Dueling()(torch.tensor([[1.0, 2.0, 6.0, 10.0]])).tolist() == [[8, 9, 13]]
