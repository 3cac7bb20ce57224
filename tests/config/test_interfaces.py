"""The usual mistakes in a first environment and a first agent, each made once in sound code."""

import sys

import gymnasium as gym
import pytest

from rlverdict.engine.preflight import distinct_cautions, preflight
from tests.config.files import TASK, cautions, cells, refusal

CODE = """
    import random

    import gymnasium as gym
    import numpy as np

    from rlverdict.agents import Agent

    class Coin(gym.Env):
        observation_space = gym.spaces.Discrete(3)

        def __init__(self):
            self.action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 2, {}

        def step(self, action):
            reward = self.np_random.random()
            return 0, reward, False, False, {}

    class Mine(Agent):
        def act(self, observation, h):
            return 0

        def learn(self, transition):
            pass

        def policy(self, observation, h=0):
            return 1

    gym.registry["Coin-v0"] = gym.envs.registration.EnvSpec("Coin-v0", Coin, max_episode_steps=5)
"""
STUDY = "train_env: {}\nbudget: {{steps: 20}}\nhorizon: 5\nagents: {{a: first.Mine}}"


@pytest.fixture(params=["first.Coin", "first:Coin-v0"])
def checked(request, tmp_path, monkeypatch):
    def check(outcome, right, wrong):
        assert right in CODE
        return outcome(
            tmp_path, STUDY.format(request.param), {"first.py": CODE.replace(right, wrong)}
        )

    monkeypatch.setitem(gym.registry, "Coin-v0", None)
    del gym.registry["Coin-v0"]
    yield check
    sys.modules.pop("first", None)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("return 2, {}", "return 2", "returning (observation, info), but it returned 2."),
        ("False, False, {}", "False, {}", "truncated, info), but it returned (0, 0."),
        (", options=None", "", "line 1: train_env: Coin needs a method reset(self, *, seed"),
        ("def reset", "def restart", "line 1: train_env: Coin needs a method reset("),
        ("def step", "def move", "line 1: train_env: Coin needs a method step(self, action)"),
        ("gym.spaces.Discrete(2)", "2", "needs a Gymnasium space, such as self.action_space ="),
        ("self.np_random.random()", "None", "Coin.step gave the reward None"),
        ("observation, h):", "observation):", "agents.a: Mine needs a method act(self, obs"),
        ("self, transition", "self, s, a, r", "Mine needs a method learn(self, transition)"),
        ("return 0\n", "0\n", "line 4: agents.a: Mine.act gave None"),
        ("return 1\n", "1\n", "line 4: agents.a: Mine.policy gave None"),
        (
            "class Mine(Agent):",
            "class Mine(Agent):\n        def __init__(self, env, **kwargs):\n"
            "            super().__init__(env, **kwargs)\n            self.history = []",
            "Mine replaces self.history",
        ),
    ],
)
def test_what_would_fail_every_run_is_refused(checked, right, wrong, message):
    assert message in checked(refusal, right, wrong)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("super().reset(seed=seed)", "pass", "it ignores the seed given to reset"),
        ("self.np_random", "np.random.default_rng()", "results will not repeat"),
        ("Discrete(3)", "Discrete(2)", "the observation 2 does not fit Discrete(2)"),
        ("Discrete(3)", "Box(0, 2, (2,))", "the observation 2 does not fit Box"),
        ("def learn", "def update", "learns nothing. Is 'update' meant to be that?"),
    ],
)
def test_what_would_spoil_the_result_silently_draws_a_caution(checked, right, wrong, message):
    [caution] = checked(cautions, right, wrong)
    assert message in caution


@pytest.mark.parametrize(
    ("right", "other"),
    [
        ("self.np_random.random()", "random.random() + np.random.random()"),  # runs seed these
        ("self.np_random.random()", "1 / 0"),  # the runs record it, with its traceback
        ("self.np_random.random()", "float('nan')"),
        ("def learn", "def describe"),
        ("return 1\n", "return self.table\n"),
    ],
)
def test_the_rest_is_left_to_the_runs(checked, right, other):
    assert checked(cautions, right, other) == []


@pytest.mark.parametrize(
    ("kept", "is_lost"),
    [
        ("[(observation, 2 * weight)]", True),
        ("SimpleNamespace(steps=[{'log_prob': 2 * weight}])", True),
        ("[weight, (2 * weight).detach()]", False),
    ],
)
def test_a_graph_that_a_checkpoint_would_drop_draws_a_caution(checked, kept, is_lost):
    keeping = (
        "import torch; from types import SimpleNamespace; "
        f"weight = torch.ones(1, requires_grad=True); self.kept = {kept}; return 0\n"
    )
    found = checked(cautions, "return 0\n", keeping)
    assert ["self.kept keeps tensors with their autograd" in c for c in found] == [True] * is_lost


@pytest.mark.parametrize("parent", ["PPOAgent", "A2CAgent"])
def test_a_method_that_a_rollout_never_calls_draws_a_caution(tmp_path, parent):
    code = f"""
        from rlverdict.agents import {parent}

        class Shaped({parent}):
            def learn(self, transition): ...
            def loss(self, batch): ...

        class Looping(Shaped):
            def advance(self, limit): ...
    """
    agents = "agents: {a: variants.Shaped, b: variants.Looping, c: a2c}"
    text = f"{TASK}global_init_kwargs: {{n_steps: 4, fused: false}}\n{agents}"
    try:
        learn, loss = cautions(tmp_path, text, {"variants.py": code})
    finally:
        sys.modules.pop("variants", None)
    assert "Shaped defines learn, which PPO and A2C never call" in learn
    assert "Shaped defines loss, which " in loss and "Override policy_loss or value_loss" in loss


def test_a_sweep_gives_each_caution_once(tmp_path):
    agents = "agents: {a: {agent_class: ppo, grid: {gamma: [0.5, 0.9], n_steps: [64, 128]}}}"
    found = distinct_cautions(
        (cell, preflight(cell)) for cell in cells(tmp_path, TASK + agents).values()
    )
    assert ["= 64 steps" in caution for caution in found] == [True, False]
