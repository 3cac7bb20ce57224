import gymnasium as gym
import pytest

from rlverdict import AgentStats
from rlverdict.common.errors import UserError


def test_an_id_registered_by_a_script_reaches_the_workers(tmp_path, monkeypatch):
    entry_point = "rlverdict.envs.chain:Chain"
    spec = gym.envs.registration.EnvSpec("Brief-v0", entry_point, max_episode_steps=3)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    stats = AgentStats("random", spec.id, budget={"steps": 6}, n_fit=1, output_dir=tmp_path)
    stats.fit()
    assert stats.fit_statistics["n_episodes"] == [2]


def test_an_environment_for_old_gym_is_named_as_the_cause(tmp_path):
    class Old(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self):
            return 0

    with pytest.raises(UserError, match="train_env: Old follows the old Gym interface"):
        AgentStats("random", Old(), budget={"steps": 6}, output_dir=tmp_path).fit()
