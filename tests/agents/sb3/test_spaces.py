"""Spaces, masks, noise and devices that Stable-Baselines3 would get wrong by itself."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC

from rlverdict.agents.sb3.adapter import adapter_for
from rlverdict.agents.sb3.detection import outdated_because
from rlverdict.agents.sb3.spaces import env_action, model_observation, model_space
from rlverdict.engine.jobs import rollouts

SMALL = {"policy_kwargs": {"net_arch": [4]}}
SETTINGS = {
    PPO: {"n_steps": 32, "batch_size": 32, "n_epochs": 1},
    MaskablePPO: {"n_steps": 32, "batch_size": 32, "n_epochs": 1},
    DQN: {"learning_starts": 24, "batch_size": 4},
    SAC: {"learning_starts": 30, "batch_size": 4},
}
ONE_NUMBER = Box(0, 1, (1,))


class Legal(gym.Env):
    """Ten steps, each of which pays 1 for an action in the space. It always shows `shown`."""

    def __init__(self, action_space, observation_space=ONE_NUMBER, shown=None):
        self.action_space, self.observation_space = action_space, observation_space
        observation_space.seed(0)
        self.shown = observation_space.sample() if shown is None else shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.shown, self.info()

    def step(self, action):
        self.t += 1
        return self.shown, float(self.pays(action)), False, self.t == 10, self.info()

    def pays(self, action):
        return action in self.action_space

    def info(self):
        return {}


class ToldInInfo(Legal):
    """Only one action is allowed at each step, and only it pays."""

    def pays(self, action):
        return action - self.action_space.start == self.allowed

    def info(self):
        self.allowed = self.np_random.integers(4)
        return {"action_mask": np.arange(4) == self.allowed}


class ToldByMethod(ToldInInfo):
    def info(self):
        self.mask = super().info()["action_mask"]
        return {}

    def action_masks(self):
        return self.mask


def trained(algorithm, env, **kwargs):
    settings = SMALL | SETTINGS[algorithm] | kwargs
    agent = adapter_for(algorithm)(env, seed=1, budget={"steps": 32}, **settings)
    agent.fit()
    return agent


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (PPO, Legal(Discrete(2), Box(0, 10, (1,), np.int64), shown=3)),
        (PPO, Legal(Discrete(2), Dict(count=Box(0, 10, (1,), np.int64)), shown={"count": 3})),
        (PPO, Legal(MultiDiscrete([3], start=[20]))),
        (PPO, Legal(MultiDiscrete([[2, 3], [2, 2]], start=[[-5, 0], [7, 9]]))),
        (DQN, Legal(Discrete(3, start=-9), Discrete(2, start=5))),
        (PPO, Legal(Discrete(2), Tuple([Discrete(3, start=1), ONE_NUMBER]))),
        (PPO, Legal(Discrete(2), Dict(a=MultiDiscrete([2], start=[8]), b=Dict(c=ONE_NUMBER)))),
        (MaskablePPO, ToldInInfo(Discrete(4, start=2))),
        (MaskablePPO, ToldByMethod(Discrete(4))),
        (MaskablePPO, Legal(MultiBinary(2))),
    ],
)
def test_every_step_pays_in_training_and_in_evaluation(algorithm, env):
    agent = trained(algorithm, env)
    assert list(agent.history.returns) == [10, 10, 10]
    policy = rollouts.policy_of(agent, {})
    assert list(rollouts.episodes(policy, env, 10, seed=0, count=2)) == [(10, 10)] * 2


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-50, 50)), min_size=1, max_size=4))
def test_shifting_there_and_back_changes_nothing(parts):
    sizes, starts = zip(*parts, strict=True)
    space = MultiDiscrete(sizes, start=starts, seed=0)
    value = space.sample()
    shifted = model_observation(space, value)
    assert shifted in model_space(space)
    np.testing.assert_array_equal(env_action(space, shifted), value)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize(("every", "draws"), [(1, 12), (4, 4), (-1, 2)])
def test_gsde_draws_as_often_as_it_is_told(algorithm, every, draws):
    """The observation is constant, so the action changes only with the noise."""
    policy_kwargs = {"net_arch": [16], "log_std_init": -4}
    settings = {"use_sde": True, "sde_sample_freq": every, "policy_kwargs": policy_kwargs}
    agent = trained(algorithm, Legal(Box(-9, 9, (1,))), **settings)

    def two_episodes(seed, **kwargs):
        rollouts.seed_rollouts(agent, seed)
        return [agent.policy([0.5], h % 6, **kwargs).item() for h in range(12)]

    actions = two_episodes(0, deterministic=False)
    assert len(set(actions)) == draws
    assert two_episodes(1, deterministic=False) != actions == two_episodes(0, deterministic=False)
    assert len(set(two_episodes(0))) == 1


def test_minatars_network_has_its_published_size():
    agent = trained(
        DQN, Legal(Discrete(6), Box(0, 1, (10, 10, 4), bool)), encoder="minatar", policy_kwargs={}
    )
    weights = sum(each.numel() for each in agent.model.q_net.parameters())
    assert weights == 16 * (3 * 3 * 4 + 1) + 128 * (16 * 8 * 8 + 1) + 6 * (128 + 1)


def test_a_gpu_is_used_only_when_asked_for_and_worth_it(monkeypatch):
    asked = []

    class Spy(PPO):
        def __init__(self, *args, device="auto", **kwargs):
            asked.append(device)
            super().__init__(*args, device="cpu", **kwargs)

    def device_of(**kwargs):
        adapter_for(Spy)(Legal(Discrete(2)), seed=0, **kwargs)
        return asked[-1]

    zeros = torch.zeros
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(  # the device without data stands in for a GPU
        torch,
        "zeros",
        lambda *a, device=None, **k: zeros(*a, device={"cuda": "meta"}.get(device), **k),
    )
    heavy = {"policy_kwargs": {"net_arch": [512, 512], "ortho_init": False}}
    assert device_of(**heavy) == device_of(device="auto") == "cpu"
    assert device_of(device="auto", **heavy) == device_of(device="cuda") == "meta"


@pytest.mark.parametrize(
    ("arguments", "again"),
    [
        (({}, {}, MultiDiscrete([3], start=[20])), "train"),
        (({}, {}, Discrete(2), Dict(a=Discrete(2, start=1))), "train"),
        (({"use_sde": True}, {"deterministic": "false"}, ONE_NUMBER), "score"),
        (({"use_sde": True}, {}, ONE_NUMBER), None),
        (({}, {"deterministic": False}, MultiDiscrete([3]), Discrete(2)), None),
    ],
)
def test_only_runs_that_were_wrong_are_outdated(arguments, again):
    assert (outdated_because(*arguments) or [None])[0] == again
