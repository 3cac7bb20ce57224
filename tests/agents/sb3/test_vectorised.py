"""Vectorised environments, against the same stack built and used with Stable-Baselines3 alone."""

import io
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlverdict.agents.budget import Budget, Limit
from rlverdict.common.errors import UserError
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.building import build_agent
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.policies import freeze, load_policy
from rlverdict.store.runs import AgentConfig
from tests.agents.sb3.comparing import SEED, same_weights, train_in_slices

MAKE = "stable_baselines3.common.env_util.make_vec_env"
STACK = {"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": 2}}
NORMALISE = "stable_baselines3.common.vec_env.VecNormalize"
SMALL = {"policy_kwargs": {"net_arch": [8]}}


def recipe_of(env, **init_kwargs):
    return AgentConfig(agent_class=A2C, env=EnvSpec.parse(env), init_kwargs=init_kwargs)


def test_stacked_and_normalised_copies_learn_and_act_as_in_sb3(tmp_path):
    params = {"env_id": "Pendulum-v1", "n_envs": 3, "env_kwargs": {"max_episode_steps": 12}}
    recipe = recipe_of(
        {"constructor": MAKE, "params": params, "wrappers": [STACK, NORMALISE]}, **SMALL
    )
    budget = Budget(steps=90)
    agent = train_in_slices(build_agent(recipe, SEED, budget), [20, 90])
    venv = VecNormalize(VecFrameStack(make_vec_env(**params), 2))
    plain = A2C("MlpPolicy", venv, seed=SEED, policy_kwargs={"net_arch": [8]}).learn(90)
    assert same_weights(agent.model, plain)
    monitored = np.transpose(venv.env_method("get_episode_rewards")).ravel()
    np.testing.assert_allclose(agent.history.returns, monitored)

    stored = freeze(agent)
    restored = load_policy(stored, recipe, SEED, budget, recipe.env.make())
    observation = np.linspace(-1, 1, 6, dtype=np.float32)
    expected, _ = plain.predict(venv.normalize_obs(observation), deterministic=True)
    assert restored.policy(observation) == expected
    assert expected != plain.predict(observation, deterministic=True)[0]
    path = zipfile.ZipFile(io.BytesIO(stored.data)).extract("vec_normalize.pkl", tmp_path)
    np.testing.assert_array_equal(
        VecNormalize.load(path, venv.venv).obs_rms.mean, venv.obs_rms.mean
    )


@pytest.mark.slow
def test_atari_trains_on_clipped_lives_and_is_scored_on_whole_games():
    # Space Invaders pays 5 to 30 for a hit, and gives three lives.
    params = {"env_id": "SpaceInvadersNoFrameskip-v4", "wrapper_kwargs": {"frame_skip": 40}}
    params["wrapper_kwargs"]["screen_size"] = 8
    constructor = "stable_baselines3.common.env_util.make_atari_env"
    recipe = recipe_of({"constructor": constructor, "params": params, "wrappers": [STACK]}, **SMALL)
    agent = build_agent(recipe, SEED, Budget(steps=110))
    agent.fit()
    venv = VecFrameStack(make_atari_env(**params), 2)
    plain = A2C("MlpPolicy", venv, seed=SEED, policy_kwargs={"net_arch": [8]}).learn(110)
    assert same_weights(agent.model, plain)
    games = venv.env_method("get_episode_rewards")[0]
    assert games and list(agent.history.returns) == games

    env = agent.env.env
    venv.envs[0].set_wrapper_attr("was_real_done", True)
    venv.seed(3)
    expected, _ = evaluate_policy(plain, venv, 1, return_episode_rewards=True)
    played = rollouts.episodes(rollouts.policy_of(agent, {}), env, 10_000, 3, 1)
    assert [total for total, _ in played] == expected


def test_a_vectorised_wrapper_applies_to_a_plain_environment():
    env = EnvSpec.parse({"id": "CartPole-v1", "wrappers": [STACK]}).make()
    plain = gym.make("CartPole-v1")
    first, second = plain.reset(seed=1)[0], plain.step(0)[0]
    np.testing.assert_array_equal(env.reset(seed=1)[0], [0, 0, 0, 0, *first])
    np.testing.assert_array_equal(env.step(0)[0], [*first, *second])


def test_training_goes_on_in_environments_that_a_checkpoint_could_not_hold():
    env = EnvSpec.parse({"id": "Pendulum-v1", "params": {"max_episode_steps": 10}})
    kwargs = {"learning_starts": 100, "buffer_size": 100, **SMALL}
    recipe = AgentConfig(agent_class="stable_baselines3.SAC", env=env, init_kwargs=kwargs)
    agent = build_agent(recipe, SEED, Budget(steps=30))
    agent.advance(Limit(steps=4))
    agent.env.replace(env.make(), 5)
    agent.fit()
    assert list(agent.history.end_steps) == [14, 24]
    buffer = agent.model.replay_buffer
    assert np.flatnonzero(buffer.timeouts).tolist() == [3, 13, 23]
    np.testing.assert_array_equal(buffer.observations[4, 0], env.make().reset(seed=5)[0])


@pytest.mark.parametrize(
    ("params", "wrappers", "message"),
    [
        ({"env_id": "CartPol-v1"}, [], "params.env_id: .* Did you mean 'CartPole-v1'"),
        ({"n_env": 2}, [], "Did you mean 'n_envs'"),
        ({"n_envs": 0}, [], "params.n_envs: should be a whole number"),
        ({"monitor_dir": "logs"}, [], "params.monitor_dir"),
        ({}, [NORMALISE, STACK], "VecNormalize must be the last"),
        ({}, ["gymnasium.wrappers.FlattenObservation"], "wrappers.0: .*wrapper_class"),
    ],
)
def test_mistakes_are_named(params, wrappers, message):
    params = {"env_id": "CartPole-v1", **params}
    with pytest.raises(UserError, match=message):
        EnvSpec.parse({"constructor": MAKE, "params": params, "wrappers": wrappers}).make()
