"""The reference throughout is Stable-Baselines3 itself, trained by one call of `learn`."""

import io

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.history import Diverged
from rlverdict.agents.sb3.adapter import adapter_for
from rlverdict.common.randomness import borrowed_globals
from tests.agents.sb3.comparing import SEED, same_weights, train_in_slices

STEPS = 70
SMALL = {"policy_kwargs": {"net_arch": [8]}}
ON_POLICY = {**SMALL, "n_steps": 16, "batch_size": 8, "n_epochs": 2}
OFF_POLICY = {**SMALL, "learning_starts": 20, "batch_size": 8, "train_freq": 4}


def short(env_id):
    return lambda: gym.make(env_id, max_episode_steps=15)


CARTPOLE, PENDULUM = short("CartPole-v1"), short("Pendulum-v1")


def agent_of(algorithm, env=CARTPOLE, budget=None, **kwargs):
    return adapter_for(algorithm)(env, seed=SEED, budget=budget or {"steps": STEPS}, **kwargs)


@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs"),
    [
        (PPO, PENDULUM, {**ON_POLICY, "use_sde": True}),
        (A2C, CARTPOLE, SMALL),
        (DQN, CARTPOLE, {**OFF_POLICY, "exploration_fraction": 0.9, "target_update_interval": 9}),
        (DQN, CARTPOLE, {**OFF_POLICY, "n_steps": 3, "buffer_size": 40}),
        (SAC, PENDULUM, OFF_POLICY),
        (DDPG, PENDULUM, {**OFF_POLICY, "train_freq": (1, "episode")}),
        (TRPO, CARTPOLE, {**SMALL, "n_steps": 32, "batch_size": 32, "n_critic_updates": 1}),
        (QRDQN, CARTPOLE, OFF_POLICY),
        (TQC, PENDULUM, OFF_POLICY),
        (CrossQ, PENDULUM, OFF_POLICY),
        (ARS, CARTPOLE, {**SMALL, "n_delta": 1}),
    ],
    ids=lambda value: value.__name__ if isinstance(value, type) else "",
)
def test_pauses_and_pickles_leave_the_result_of_one_call(algorithm, env, kwargs):
    agent = train_in_slices(agent_of(algorithm, env, **kwargs), [1, 33, STEPS])
    policy_kwargs = dict(kwargs["policy_kwargs"])
    plain = algorithm("MlpPolicy", env(), seed=SEED, **kwargs | {"policy_kwargs": policy_kwargs})
    untrained = {name: value.clone() for name, value in plain.policy.state_dict().items()}
    plain.learn(STEPS)
    assert same_weights(agent.model, plain)
    assert any(not torch.equal(v, untrained[k]) for k, v in plain.policy.state_dict().items())
    assert agent.history.steps == plain.num_timesteps
    monitored = plain.get_env().env_method("get_episode_rewards")[0]
    np.testing.assert_allclose(agent.history.returns, monitored)
    assert same_weights(algorithm.load(io.BytesIO(agent.export_archive())), plain)


@settings(max_examples=5)
@given(st.lists(st.integers(1, STEPS), max_size=3))
def test_schedules_span_the_budget_wherever_it_pauses(pauses):
    declared = {"learning_rate_schedule": "linear", "clip_range_schedule": "linear"}
    agent = agent_of(PPO, n_envs=2, learning_rate=0.01, **declared, **ON_POLICY)
    agent = train_in_slices(agent, [*sorted(pauses), STEPS])
    schedules = {
        "learning_rate": LinearSchedule(0.01, 0, 1),
        "clip_range": LinearSchedule(0.2, 0, 1),
    }
    plain = PPO("MlpPolicy", make_vec_env(CARTPOLE, 2), seed=SEED, **schedules, **ON_POLICY)
    assert same_weights(agent.model, plain.learn(STEPS))


def test_a_schedule_follows_a_budget_of_episodes():
    agent = agent_of(
        A2C,
        PENDULUM,
        {"episodes": 4},
        n_steps=15,
        learning_rate=0.4,
        learning_rate_schedule="linear",
    )
    agent.advance(Limit(episodes=4), log_interval=1)
    steps, rates = agent.history.scalars["learning_rate"]
    assert list(steps) == [15, 30, 45, 60]
    np.testing.assert_allclose(rates, [0.3, 0.2, 0.1, 0], atol=1e-12)
    assert len(agent.history.scalars["value_loss"][1]) == 4


def test_declared_action_noise_keeps_its_state_across_pauses():
    noise = {
        "constructor": "stable_baselines3.common.noise.OrnsteinUhlenbeckActionNoise",
        "params": {"mean": [0], "sigma": [0.5]},
    }
    kwargs = {**OFF_POLICY, "policy_kwargs": {"net_arch": [8], "activation_fn": "torch.nn.ELU"}}
    agent = train_in_slices(agent_of(TD3, PENDULUM, action_noise=noise, **kwargs), [25, STEPS])
    kwargs["policy_kwargs"] = {"net_arch": [8], "activation_fn": torch.nn.ELU}
    made = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.5))
    plain = TD3("MlpPolicy", PENDULUM(), seed=SEED, action_noise=made, **kwargs).learn(STEPS)
    assert same_weights(agent.model, plain)


def test_hindsight_replay_on_dict_observations():
    def env():
        return BitFlippingEnv(4, max_steps=4)

    kwargs = {**OFF_POLICY, "buffer_size": 200}
    agent = agent_of(DQN, env, replay_buffer_class="stable_baselines3.HerReplayBuffer", **kwargs)
    agent = train_in_slices(agent, [30, STEPS])
    plain = DQN("MultiInputPolicy", env(), seed=SEED, replay_buffer_class=HerReplayBuffer, **kwargs)
    assert same_weights(agent.model, plain.learn(STEPS))


def test_a_recurrent_policy_remembers_within_an_episode_only():
    kwargs = {**ON_POLICY, "n_epochs": 1, "policy_kwargs": {"net_arch": [], "lstm_hidden_size": 4}}
    agent = train_in_slices(agent_of(RecurrentPPO, PENDULUM, {"steps": 32}, **kwargs), [1, 32])
    plain = RecurrentPPO("MlpLstmPolicy", PENDULUM(), seed=SEED, **kwargs).learn(32)
    observation = np.ones(3, np.float32)
    first, state = plain.predict(observation, deterministic=True)
    second, _ = plain.predict(observation, state, deterministic=True)
    assert first != second
    assert [agent.policy(observation, h) for h in (0, 1, 0)] == [first, second, first]


class Counting(BaseCallback):
    starts = ends = 0

    def _on_training_start(self):
        self.starts += 1

    def _on_step(self):
        return "rewards" in self.locals

    def _on_training_end(self):
        self.ends += 1


def test_a_callback_sees_one_training():
    agent = train_in_slices(agent_of(A2C, **SMALL), [10, 20, STEPS], callback=Counting())
    (callback,) = agent.model.pace.callbacks
    assert (callback.starts, callback.n_calls, callback.ends) == (1, STEPS, 1)
    assert callback.model is agent.model


def test_a_callback_cannot_end_training_silently():
    with pytest.raises(ValueError, match="early_stopping"):
        agent_of(A2C, **SMALL).advance(Limit(steps=10), callback=lambda *_: False)


def test_a_checkpoint_leaves_out_the_empty_part_of_the_replay_buffer():
    agent = agent_of(DQN, buffer_size=1_000_000, **OFF_POLICY)
    agent.fit()
    assert len(cloudpickle.dumps(agent)) < 200_000  # the whole buffer takes 52 MB


@pytest.mark.parametrize(("algorithm", "kwargs"), [(PPO, ON_POLICY), (DQN, OFF_POLICY)])
def test_nan_is_noticed(algorithm, kwargs):
    agent = agent_of(algorithm, **kwargs)
    next(agent.model.policy.parameters()).data.fill_(np.nan)
    with pytest.raises(Diverged):
        agent.fit()
    assert agent.history.steps < STEPS
    with pytest.raises(Diverged):
        agent.export_archive()


def test_an_archive_restores_a_subclass_and_its_exploration():
    class Mine(DQN):
        def __init__(self, policy, env, flavour, **kwargs):
            super().__init__(policy, env, **kwargs)

    kwargs = {"flavour": "plain", "exploration_final_eps": 0.5, **OFF_POLICY}
    agent = agent_of(Mine, budget=Budget(steps=40), **kwargs)
    agent.fit()
    with borrowed_globals():
        restored = agent_of(Mine, **kwargs)
    assert not same_weights(restored.model, agent.model)
    restored.import_archive(agent.export_archive())
    assert same_weights(restored.model, agent.model)
    observation = np.zeros(4, np.float32)
    assert len({restored.policy(observation) for _ in range(30)}) == 1
    assert {restored.policy(observation, deterministic=False) for _ in range(30)} == {0, 1}
