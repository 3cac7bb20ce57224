"""Stable-Baselines3's algorithms in the scheduler, as a user declares them."""

import json

import gymnasium as gym
import pytest
from stable_baselines3 import DQN, PPO

from rlverdict.agents.budget import Budget
from rlverdict.common.errors import UserError
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.building import build_agent
from rlverdict.engine.groups import groups_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.preflight import preflight
from rlverdict.engine.scheduler import Scheduler
from tests.agents.sb3.comparing import same_weights

pytestmark = pytest.mark.slow

PPO_SETTINGS = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
DQN_SETTINGS = {"learning_starts": 10, "batch_size": 4, "exploration_fraction": 0.9}


def group_of(agent_class="stable_baselines3.PPO", env="CartPole-v1", **agent):
    agents = {"guest": {"agent_class": agent_class, **agent}}
    values = {"train_env": env, "budget": {"steps": 150}, "eval_every": 50, "agents": agents}
    (cell,) = groups_of(Experiment.parse({"name": "study", "n_sim": 1, "n_sim_curve": 1, **values}))
    return cell


@pytest.mark.parametrize(("algorithm", "kwargs"), [(PPO, PPO_SETTINGS), (DQN, DQN_SETTINGS)])
def test_a_continued_partial_fit_stores_the_policies_of_one_call(tmp_path, algorithm, kwargs):
    cell = group_of(algorithm, init_kwargs=kwargs)
    with Scheduler(
        RunOptions(output_dir=tmp_path, launcher="sequential", tracking=False)
    ) as scheduler:
        (part,) = scheduler.run([Job(cell.run(0, until=70), evaluate=False)])
        (whole,) = scheduler.run([Job(cell.run(0))])
    manifest = whole.stored.manifest
    assert manifest.exact and [policy.spent for policy in manifest.policies] == [50, 100, 150]
    assert manifest.uses_pickle
    first = manifest.policies[0].file
    assert manifest.checksums[first] == part.stored.manifest.checksums[first]  # not made again

    for policy in manifest.policies:
        plain = algorithm("MlpPolicy", gym.make("CartPole-v1"), seed=manifest.seed, **kwargs)
        plain.learn(150, lambda local, _, end=policy.step: local["self"].num_timesteps <= end)
        assert same_weights(algorithm.load(whole.stored.path / policy.file), plain)


def test_a_subclass_is_tuned_and_compared(project):
    project.write(
        """
        from stable_baselines3 import A2C

        class Mine(A2C):
            def __init__(self, *args, width=4, **kwargs):
                super().__init__(*args, policy_kwargs={"net_arch": [width]}, **kwargs)
        """,
        "my_guest.py",
    )
    project.write(
        """
        n_fit: 2
        n_sim: 1
        eval_every: 0
        train_env:
          constructor: stable_baselines3.common.env_util.make_vec_env
          params: {env_id: CartPole-v1, n_envs: 2, env_kwargs: {max_episode_steps: 20}}
        agents:
          mine:
            agent_class: my_guest.Mine
            init_kwargs: {width: 3, n_steps: 25}
            fit_kwargs: {total_timesteps: 100}
            policy_kwargs: {deterministic: false}
            search: {gamma: {low: 0, high: 1}}
          random: {agent_class: random, budget: {steps: 100}}
        tuning: {n_trials: 2, n_fit: 1, n_finalists: 1, n_confirm: 2}
        """
    )
    output = project.run()
    assert "for Stable-Baselines3 alone: n_envs" in " ".join(output.split())
    scores = project.table("scores")
    assert set(scores["env"]) == {"CartPole-v1"} and scores["score"].between(5, 20).all()
    manifests = list(project.output_dir.glob("**/runs/mine*/**/manifest.json"))
    assert len(manifests) == 2
    manifest = json.loads(manifests[0].read_text())
    settings = manifest["settings"]
    assert 0 < settings["gamma"] < 1 and settings["gamma"] != 0.99
    assert (settings["width"], settings["n_envs"], settings["vf_coef"]) == (3, 2, 0.5)
    assert manifest["steps"] == 100


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"init_kwargs": {"learning_rat": 1}}, "init_kwargs.learning_rat: .*'learning_rate'"),
        ({"init_kwargs": {"learning_rate": "lin_0.1"}}, "learning_rate: should be a number"),
        ({"init_kwargs": {"clip_range_schedule": "cos"}}, "clip_range_schedule: .*or linear"),
        ({"init_kwargs": {"policy": "MlpPolcy"}}, "init_kwargs.policy: .*'MlpPolicy'"),
        ({"init_kwargs": {"policy_kwargs": {"net_ark": []}}}, "kwargs.net_ark: .*'net_arch'"),
        (
            {"init_kwargs": {"policy_kwargs": {"activation_fn": "torch.nn.Relu"}}},
            "policy_kwargs.activation_fn: .*'ReLU'",
        ),
        ({"fit_kwargs": {"log_intervall": 1}}, "fit_kwargs.log_intervall: .*'log_interval'"),
        ({"policy_kwargs": {"determinist": True}}, "'deterministic'"),
        ({"agent_class": "stable_baselines3.SAC"}, "cannot run on CartPole-v1.*Discrete"),
        ({"init_kwargs": {"device": "gpu"}}, "init_kwargs.device: torch cannot use 'gpu'"),
    ],
)
def test_mistakes_are_named_before_training(agent, message):
    with pytest.raises(UserError, match=message):
        preflight(group_of(**agent))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setattr("rlverdict.envs.simulators.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"stable_baselines3\.PPO needs the 'sb3' extra"):
        preflight(group_of())


@pytest.mark.parametrize("absent", ["ale_py", "cv2"])
def test_make_atari_env_names_the_atari_extra(monkeypatch, absent):
    monkeypatch.setattr("rlverdict.envs.simulators.is_installed", lambda name: name != absent)
    maker = "stable_baselines3.common.env_util.make_atari_env"
    with pytest.raises(UserError, match="make_atari_env needs the 'atari' extra"):
        preflight(group_of(env={"constructor": maker, "params": {"env_id": "ALE/Pong-v5"}}))


def test_images_get_a_convolutional_policy():
    env = "stable_baselines3.common.envs.FakeImageEnv"
    cell = group_of(env={"constructor": env, "params": {"screen_height": 36, "screen_width": 36}})
    agent = build_agent(cell.recipe, 0, Budget(steps=1))
    assert agent.implementation["policy_class"] == "ActorCriticCnnPolicy"
    assert agent.policy(agent.env.observe()) in agent.env.action_space
