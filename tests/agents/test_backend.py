"""The code that one reads is the code that runs, and a backend holds nothing of the agent's."""

import copy
import functools
import importlib
import json
import logging
import pickle
import shutil
import subprocess
import sys
import warnings

import cloudpickle
import numpy as np
import pytest
import torch

from rlverdict.agents import A2CAgent, DQNAgent, Limit, PPOAgent, QLearningAgent
from rlverdict.common.libraries import OUR_PACKAGE
from rlverdict.envs import Chain, TwinRooms
from rlverdict.fast.replaced import DIGESTS
from rlverdict.store import pickling, trimming
from rlverdict.store.code_digest import module_digests
from tests.agents import digests
from tests.agents.deep.small_agents import make, state_of

COMPILED = {"update": "fused", "environment": "compiled"}
OWN_UPDATE = {"update": "torch", "environment": "compiled"}
OWN_STEPS = {"update": "fused", "environment": "python"}
PLAIN = {"update": "torch", "environment": "python"}
each_agent = pytest.mark.parametrize("agent_class", [PPOAgent, A2CAgent, DQNAgent])


def test_the_digests_are_those_of_the_source():
    assert json.loads(DIGESTS.read_bytes()) == digests.current_digests(), (
        "A function that a fast path replaces has changed, so that path is off. Make the same "
        "change under fast/, and then run: python -m tests.agents.digests"
    )


def watch(monkeypatch, target):
    """Wraps a function as a decorator would, and returns the list of its calls."""
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(f"rlverdict.{module}"))
    function, calls = getattr(owner, name), []

    @functools.wraps(function)
    def watched(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, watched)
    return calls


@pytest.mark.parametrize(
    ("agent_class", "target", "expected"),
    [
        (PPOAgent, "agents.deep.ppo:clipped_surrogate_loss", OWN_UPDATE),
        (PPOAgent, "agents.deep.on_policy:standardised", OWN_UPDATE),
        (PPOAgent, "agents.deep.ppo:PPOAgent.update", OWN_UPDATE),
        (A2CAgent, "agents.deep.on_policy:generalised_advantages", OWN_UPDATE),
        (A2CAgent, "agents.deep.optimizer:Optimizer.step", OWN_UPDATE),
        (A2CAgent, "agents.deep.distributions:Softmax.sample", OWN_STEPS),
        (A2CAgent, "agents.deep.on_policy:OnPolicyAgent._through", PLAIN),
        (A2CAgent, "envs.twin_rooms:_reward", OWN_STEPS),
        (DQNAgent, "agents.deep.dqn:polyak_update", PLAIN),
        (DQNAgent, "agents.deep.replay:Replay.sample", PLAIN),
        (DQNAgent, "agents.deep.off_policy:OffPolicyAgent.learn", OWN_STEPS),
        (DQNAgent, "agents.base:Agent.advance", OWN_STEPS),
    ],
)
def test_a_patch_runs_and_one_line_says_so(monkeypatch, agent_class, target, expected):
    agent = make(agent_class, TwinRooms())
    agent.advance(Limit(steps=8))
    assert agent.implementation == COMPILED
    calls = watch(monkeypatch, target)
    with pytest.warns(UserWarning, match=f"{target.partition(':')[2]} is patched") as caught:
        agent.advance(Limit(steps=24))
        agent.fit()
    assert calls and agent.implementation == expected
    assert agent.cautions() == [str(each.message) for each in caught]
    assert len(caught) == 1
    monkeypatch.undo()
    assert agent.implementation == COMPILED


def test_a_patch_of_one_instance_or_of_a_tabular_agent_runs(monkeypatch):
    agent = make(PPOAgent, "CartPole-v1")
    agent.update = lambda batch: {"mine": 1.0}
    with pytest.warns(UserWarning, match="update is patched"):
        agent.fit()
    assert list(agent.history.scalars) == ["mine"]
    calls = watch(monkeypatch, "agents.compiled_learner:CompiledLearner.learn")
    with pytest.warns(UserWarning, match="instead of the compiled loop"):
        QLearningAgent(Chain(), budget={"steps": 7}).fit()
    assert len(calls) == 7


def test_an_override_is_logged_once_and_draws_no_warning(caplog):
    class Logged(PPOAgent):
        def update(self, batch):
            return super().update(batch)

    with warnings.catch_warnings(action="error"), caplog.at_level(logging.INFO):
        for agent in (make(Logged, "CartPole-v1"), make(Logged, "CartPole-v1")):
            assert agent.fit()["implementation"] == OWN_UPDATE
            assert agent.cautions() == []
    assert caplog.messages == [
        "Logged runs its own code instead of the fused update, since Logged overrides update."
    ]


@pytest.mark.slow
def test_an_edit_in_place_runs_and_a_comment_changes_nothing(tmp_path):
    # The cache of machine code comes along, so that nothing is compiled.
    deep = shutil.copytree(OUR_PACKAGE, tmp_path / "rlverdict") / "agents/deep"
    for file, old, new in [
        ("ppo.py", "return -torch.minimum(", "return 0 * torch.minimum("),
        (
            "a2c.py",
            "        return -(",
            '        """Words."""  # more\n\n        return -(',
        ),
        ("dqn.py", "smooth_l1_loss", "mse_loss"),
    ]:
        source = (deep / file).read_text(encoding="utf-8")
        assert old in source
        (deep / file).write_text(source.replace(old, new), encoding="utf-8")
    code = """
from rlverdict.agents import A2CAgent, DQNAgent, PPOAgent
ppo = PPOAgent("CartPole-v1", budget={"steps": 8}, n_steps=8, compiled_env=False)
ppo.fit()
print(*ppo.history.scalars["policy_loss"][1])
for agent in (ppo, A2CAgent("CartPole-v1"), DQNAgent("CartPole-v1")):
    print(agent.implementation["update"], *agent.cautions())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    instead = "runs its own code instead of the fused update, since"
    assert done.stdout.splitlines() == [
        "0.0",
        f"torch PPOAgent {instead} clipped_surrogate_loss has been edited.",
        "fused",
        f"torch DQNAgent {instead} DQNAgent.loss has been edited.",
    ], done.stderr
    assert "clipped_surrogate_loss has been edited" in done.stderr


@each_agent
def test_the_optimiser_has_the_same_state_on_either_path(agent_class):
    fused, plain = (make(agent_class, "CartPole-v1", fused=flag) for flag in (True, False))
    fused.fit(), plain.fit()
    assert fused.optimizer.n_steps == plain.optimizer.n_steps > 0
    torch.testing.assert_close(
        fused.optimizer.mean_square, plain.optimizer.mean_square, rtol=1e-3, atol=1e-10
    )


@each_agent
@pytest.mark.filterwarnings("ignore:.*is patched")
def test_a_run_may_change_paths_and_change_back(monkeypatch, agent_class):
    mixed, whole = (make(agent_class, "CartPole-v1", learning_rate=0.01) for _ in range(2))
    whole.fit()
    mixed.advance(Limit(steps=16))
    calls = watch(monkeypatch, "agents.deep.optimizer:Optimizer.step")
    mixed.advance(Limit(steps=32))
    monkeypatch.undo()
    mixed.fit()
    assert calls
    torch.testing.assert_close(state_of(mixed)[0], state_of(whole)[0], rtol=0, atol=1e-4)


@each_agent
def test_a_pickle_holds_no_backend_and_goes_on_exactly(agent_class):
    agent = make(agent_class, "CartPole-v1")
    agent.advance(Limit(steps=21))
    data = cloudpickle.dumps(agent)
    assert b"rlverdict.fast" not in data and b"rlverdict.agents.backend" not in data
    copies = pickle.loads(data), copy.deepcopy(agent)
    agent.fit()
    for other in copies:
        assert other.fit()["implementation"] == COMPILED
        np.testing.assert_equal(state_of(other), state_of(agent))


def test_a_layer_may_be_frozen_after_fused_updates():
    agent = make(A2CAgent, "CartPole-v1")
    agent.partial_fit(0.5)
    layer = agent.policy_net[0].requires_grad_(False)
    before = layer.weight.clone()
    assert agent.fit()["implementation"]["update"] == "compiled"
    assert torch.equal(layer.weight, before)


@each_agent
def test_a_trimmed_policy_leaves_experience_out_and_still_acts(monkeypatch, tmp_path, agent_class):
    monkeypatch.setattr(trimming, "LARGE_BYTES", 500)
    agent = make(agent_class, "CartPole-v1")
    agent.fit()
    dropped = trimming.unused_attributes(agent, [])
    assert {"replay", "rollout"} & dropped[id(agent)]
    with (tmp_path / "policy").open("w+b") as file:
        pickling.dump(agent, file, [], dropped)
        file.seek(0)
        loaded = pickling.load(file, lambda name: None)
    assert loaded.policy(np.ones(4, np.float32)) == agent.policy(np.ones(4, np.float32))
    assert loaded.implementation == COMPILED


def test_a_run_depends_on_its_own_fast_paths_only():
    ppo, tabular = (set(module_digests([f"{c.__module__}.X"])) for c in (PPOAgent, QLearningAgent))
    assert "rlverdict.fast.fused.policy_gradient" in ppo
    assert not {"rlverdict.agents.deep.dqn", "rlverdict.agents.deep.a2c"} & ppo
    assert "rlverdict.fast.table_loop" in tabular
    assert not [name for name in tabular if ".deep" in name or ".fused" in name]
