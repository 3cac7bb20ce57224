"""MuJoCo, Box2D, Atari, MinAtar and MiniGrid, from their ids."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from rlverdict.common.errors import UserError
from rlverdict.config.environment import EnvSpec
from rlverdict.envs.making import env_factory, gym_make, time_limit
from rlverdict.envs.simulators import prepared


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("Hopper-v5", r"needs the 'mujoco' extra\. Run: .*install"),
        ("LunarLander-v3", "needs the 'box2d' extra"),
        ("ALE/Pong-v5", "needs the 'atari' extra"),
        ("ale_py:PongNoFrameskip-v4", "needs the 'atari' extra"),
        ("MinAtar/Breakout-v1", "needs the 'minatar' extra"),
        ("minatar:MinAtar/Breakout-v1", "needs the 'minatar' extra"),
        ("MiniGrid-Empty-5x5-v0", "needs the 'minigrid' extra"),
        ("AntBulletEnv-v0", "needs the package 'pybullet_envs_gymnasium'"),
        ("Hopper-v3", "no longer runs that version. Did you mean 'Hopper-v5'"),
        ("LunarLander-v2", "no longer runs that version. Did you mean 'LunarLander-v3'"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, env_id, message):
    monkeypatch.setattr("rlverdict.envs.simulators.find_spec", lambda name: None)
    with pytest.raises(UserError, match=message):
        EnvSpec.parse(env_id).make()


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_one_seed_gives_one_game_of_minatar(game):
    pytest.importorskip("minatar")
    env = gym_make(f"MinAtar/{game}-v0", sticky_action_prob=0.9)

    def episode(action):
        return [env.reset(seed=3)[0], *(env.step(action)[:3] for _ in range(60))]

    first = episode(3)
    for other in (1, 2):
        episode(other)
        assert data_equivalence(episode(3), first, exact=True)
    assert time_limit(env) == 10_000
    assert time_limit(gym_make(f"MinAtar/{game}-v1", max_episode_steps=50_000)) == 50_000


@pytest.mark.slow
def test_a_mission_stays_text_and_flattens_to_numbers():
    pytest.importorskip("minigrid")
    from minigrid.wrappers import FlatObsWrapper

    env = env_factory("MiniGrid-PutNear-6x6-N2-v0")()
    space = env.observation_space
    observations = [env.reset(seed=seed)[0] for seed in range(50)]
    assert all(each in space for each in observations)
    missions = {each["mission"] for each in observations}
    rows = {gym.spaces.flatten(space["mission"], text).tobytes() for text in missions}
    assert len(rows) == len(missions) > 30
    assert gym.spaces.flatten(space, observations[0]) in gym.spaces.flatten_space(space)
    assert time_limit(env) == 5 * 6  # five steps for each cell of a side

    flat = prepared(FlatObsWrapper(gym_make("MiniGrid-Empty-5x5-v0")))
    assert np.shape(flat.reset(seed=0)[0]) == (7 * 7 * 3 + 28 * 96,)


@pytest.mark.slow
def test_mujoco_warns_in_python_and_writes_no_file(tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.chdir(tmp_path)
    env = gym_make("HalfCheetah-v4")
    env.reset(seed=0)
    with pytest.warns(match="MuJoCo: .*unstable"):
        env.step(np.full(6, np.nan))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_atari_stops_at_108_000_frames():
    pytest.importorskip("ale_py")
    assert time_limit(gym_make("ALE/Pong-v5")) == 108_000 // 4
