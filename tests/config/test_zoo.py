"""RL Zoo's hyperparameter files."""

import json
import textwrap
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents.budget import Budget, Limit
from rlverdict.common.errors import UserError
from rlverdict.config.agent import AgentSpec
from rlverdict.config.environment import EnvSpec
from rlverdict.config.suites import SUITES
from rlverdict.config.zoo import _python_value, zoo_settings
from rlverdict.engine.building import build_agent
from rlverdict.envs.making import registered_spec
from rlverdict.store.runs import AgentConfig

SB3 = "stable_baselines3.PPO"
ALGORITHMS = ["a2c", "dqn", "ppo", "sac", "td3"]
FILE = """
default: {n_timesteps: !!float 1e3}
CartPole-v1: &cart
  n_timesteps: !!float 2e4
  policy: 'MlpPolicy'
  normalize: "{'norm_obs': True}"
  learning_rate: lin_7e-4
  policy_kwargs: "dict(ortho_init=False, activation_fn=nn.ReLU,
                       net_arch=[dict(pi=[8], vf=[4, 4])])"
Acrobot-v1:
  <<: *cart
  learning_rate: 2.5e-4
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
"""


@pytest.fixture
def settings(tmp_path):
    def settings(env_id="CartPole-v1", agent_class=SB3, text=FILE, **kwargs):
        (tmp_path / "ppo.yml").write_text(textwrap.dedent(text))
        return zoo_settings(tmp_path / "ppo.yml", env_id, agent_class, **kwargs)

    return settings


def test_an_entry_for_stable_baselines3_and_for_ours(settings):
    shared = {"learning_rate": 7e-4, "learning_rate_schedule": "linear"}
    widths = {"pi": [8], "vf": [4, 4]}
    policy_kwargs = {"ortho_init": False, "activation_fn": "torch.nn.ReLU", "net_arch": widths}
    own = {"policy": "MlpPolicy", "normalize": {"norm_obs": True}, "policy_kwargs": policy_kwargs}
    assert settings() == {"init_kwargs": shared | own, "budget": {"steps": 20_000}, "wrappers": []}
    assert settings(agent_class="ppo")["init_kwargs"] == shared | {
        "normalize": True,
        "ortho_init": False,
        "policy_net_kwargs": {"hidden_sizes": [8], "activation": "relu"},
        "value_net_kwargs": {"hidden_sizes": [4, 4], "activation": "relu"},
    }


def test_entries_are_never_merged_except_by_an_anchor(settings):
    acrobot = settings("Acrobot-v1")["init_kwargs"]
    assert acrobot["learning_rate"] == 2.5e-4 and "learning_rate_schedule" not in acrobot
    assert acrobot["policy"] == "MlpPolicy"
    default = {"init_kwargs": {}, "budget": {"steps": 1000}, "wrappers": []}
    with pytest.warns(match="no entry for Pendulum-v1, which therefore gets the entry `default`"):
        assert settings("Pendulum-v1") == default
    with pytest.warns(match="no entry for CartPole-v0.*Did you mean 'CartPole-v1'"):
        assert settings("CartPole-v0") == default


def test_atari_skips_and_stacks_its_frames_once(settings):
    pytest.importorskip("ale_py")
    assert [w["params"] for w in settings("PongNoFrameskip-v4")["wrappers"]] == [{}]
    assert [w["params"] for w in settings("ALE/Pong-v5")["wrappers"]] == [{"frame_skip": 1}]
    task = SUITES["atari100k"].task("ALE/Pong-v5")
    task = EnvSpec.parse({key: task[key] for key in ("id", "params", "wrappers")})
    assert settings("ALE/Pong-v5", task=task) == {"init_kwargs": {}, "budget": None, "wrappers": []}


@pytest.mark.parametrize(
    ("line", "agent_class", "message"),
    [
        (
            "policy_kwargs: dict(a=print(1))",
            SB3,
            "line 3: CartPole-v1.policy_kwargs: may hold only",
        ),
        ("policy_kwargs: dict(**{})", SB3, "may hold only"),
        ("policy_kwargs: dict(a=os.getcwd)", SB3, "the name 'os.getcwd' is not known"),
        ("learning_rate: lin_fast", SB3, "learning_rate: should be such as lin_3e-4"),
        ("env_wrapper: [absent.Skip, lacking.Stack]", SB3, "not installed: 'absent' and 'lacking'"),
        ("env_kwargs: {g: 1}", SB3, "env_kwargs: cannot be taken.*`params`"),
        (
            "target_kl: 0.1",
            "ppo",
            "line 1: CartPole-v1: PPOAgent has no setting for `target_kl: 0.1`",
        ),
        ("normalize: dict(norm_obs=False)", "ppo", "no setting for `normalize: "),
        ("policy_kwargs: dict(activation_fn=nn.GELU)", "ppo", "policy_kwargs.activation_fn"),
        ("policy_kwargs: dict(log_std_init=-3)", "td3", "policy_kwargs.log_std_init"),
        ("train_freq: [2, episode]", "sac", "no setting for `train_freq: "),
    ],
)
def test_what_cannot_be_taken_is_named(settings, line, agent_class, message):
    with pytest.raises(UserError, match=message):
        settings(agent_class=agent_class, text=f"CartPole-v1:\n  gamma: 0.9\n  {line}")


def test_updates_after_each_episode_are_taken(settings):
    text = "CartPole-v1:\n  train_freq: [1, episode]"
    assert settings(agent_class="td3", text=text)["init_kwargs"] == {"train_freq": "episode"}


LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(LITERALS)
def test_python_reads_back_as_written(value):
    assert _python_value(f" dict(key={value!r},\n )") == {"key": value}


def agent_for(settings, env_id, agent_class, **changes):
    env = EnvSpec.parse({"id": env_id, "wrappers": settings["wrappers"]})
    cls = AgentSpec.parse({"agent_class": agent_class}).agent_class
    arguments = settings["init_kwargs"] | changes
    recipe = AgentConfig(agent_class=cls, env=env, init_kwargs=arguments)
    return build_agent(recipe, 0, Budget.parse(settings["budget"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_published_entry_loads_and_takes_steps(refdata, algorithm):
    for module in ("mujoco", "Box2D", "minigrid", "ale_py"):
        pytest.importorskip(module)
    file, cls = refdata / f"published/zoo/{algorithm}.yml", f"stable_baselines3.{algorithm.upper()}"
    stand_ins = {"default": "InvertedPendulum-v5", "atari": "PongNoFrameskip-v4"}
    stand_ins["default"] = "Taxi-v4" if algorithm == "dqn" else stand_ins["default"]
    for name, entry in yaml.safe_load(file.read_text()).items():
        env_id = stand_ins.get(name, name)
        if "rl_zoo3" in str(entry.get("env_wrapper")) and not find_spec("rl_zoo3"):
            with pytest.raises(UserError, match="not installed: 'rl_zoo3'"):
                zoo_settings(file, env_id, cls)
            continue
        settings = zoo_settings(file, env_id, cls)
        arguments = settings["init_kwargs"]
        assert json.loads(json.dumps(settings)) == settings
        assert settings["budget"] == {"steps": entry.pop("n_timesteps")}
        numbers = {
            k: v for k, v in entry.items() if isinstance(v, int | float) and k != "noise_std"
        }
        assert numbers.items() <= arguments.items()
        try:
            registered_spec(env_id)
        except UserError as error:
            assert "needs the package" in str(error) or "no longer runs" in str(error)
            continue
        small = {"n_envs": 2, "n_steps": 4} if algorithm in ("a2c", "ppo") else {"buffer_size": 99}
        small |= {"n_epochs": 1} if algorithm == "ppo" else {}
        agent = agent_for(settings, env_id, cls, **small)
        agent.advance(Limit(steps=1))
        assert agent.policy(agent.env.observe()) in agent.env.action_space
        agent.close()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "td3"])
def test_hopper_gives_ours_the_networks_of_stable_baselines3(refdata, algorithm):
    pytest.importorskip("mujoco")
    file = refdata / f"published/zoo/{algorithm}.yml"
    ours, theirs = (
        agent_for(zoo_settings(file, "Hopper-v4", cls), "Hopper-v4", cls)
        for cls in (algorithm, f"stable_baselines3.{algorithm.upper()}")
    )
    model = theirs.model
    parts = [model.policy] if algorithm == "ppo" else [model.actor, model.critic]
    sizes = [
        sum(w.numel() for m in ms for w in m.parameters()) for ms in ([ours._modules()], parts)
    ]
    assert sizes[0] == sizes[1]
    for name in ("gamma", "learning_rate", "batch_size"):
        assert getattr(ours.settings, name) == getattr(model, name)
    if algorithm == "td3":
        assert ours.settings.action_noise == "normal"
        draws = np.array([model.action_noise() for _ in range(2000)])
        np.testing.assert_allclose(np.cov(draws.T), 0.1**2 * np.eye(3), atol=0.002)


@pytest.mark.slow
def test_normalize_and_frame_stack_are_the_zoos_wrappers():
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    from rlverdict.agents.sb3.adapter import adapter_for
    from tests.agents.sb3.comparing import SEED, same_weights, train_in_slices

    def make():
        return gym.make("Pendulum-v1", max_episode_steps=9)

    def built():
        own = {"normalize": True, "frame_stack": 3, "n_envs": 2}
        return adapter_for(A2C)(make, seed=SEED, budget={"steps": 40}, gamma=0.5, **own)

    archive = train_in_slices(built(), [10, 40]).export_archive()
    venv = VecFrameStack(VecNormalize(make_vec_env(make, 2), gamma=0.5), 3)
    plain = A2C("MlpPolicy", venv, seed=SEED, gamma=0.5).learn(40)
    agent = built()
    agent.import_archive(archive)
    assert same_weights(agent.model, plain)
    venv.venv.training = False
    for _ in range(2):
        stacks = venv.reset()
        for h in range(5):
            actions, _ = plain.predict(stacks, deterministic=True)
            raw = venv.venv.get_original_obs()[0]
            np.testing.assert_allclose(agent.policy(raw, h), actions[0], atol=1e-6)
            stacks, *_ = venv.step(actions)
