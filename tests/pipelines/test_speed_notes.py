"""What `check` and the start of a long run say about each agent's path."""

import re

import pytest

pytestmark = pytest.mark.slow

VARIANTS = """
from rlverdict.agents import A2CAgent

class Halved(A2CAgent):
    def policy_loss(self, log_probs, batch):
        return super().policy_loss(log_probs, batch) / 2

class Branching(A2CAgent):
    def value_loss(self, values, batch):
        loss = super().value_loss(values, batch)
        return loss if loss < 1 else loss.sqrt()
"""


@pytest.fixture
def study(project):
    project.write(
        """
train_env: CartPole-v1
budget: {steps: 100}
n_fit: 1
n_sim: 1
eval_every: 0
agents:
  ours: {agent_class: a2c}
  halved: {agent_class: speed_variants.Halved}
  branching: {agent_class: speed_variants.Branching}
"""
    )
    project.write(VARIANTS, "speed_variants.py")
    return project


def test_check_names_each_path_and_what_compiling_would_do(study):
    printed = " ".join(study.run("check").split())
    assert "ours on CartPole-v1: the environment is compiled, and the updates are fused." in printed
    assert re.search(
        r"run in torch, since Halved overrides policy_loss. With compile: true a run would take",
        printed,
    )
    assert "would be refused: Branching.value_loss (speed_variants.py, line 11) turns" in printed


def test_a_loss_that_cannot_be_compiled_stops_the_command_before_training(study):
    printed = study.run("fit", exit_code=1, **{"agents.branching.init_kwargs.compile": True})
    assert (
        "branching.init_kwargs.compile: Branching.value_loss (speed_variants.py, line 11)"
        in printed
    )
    assert not study.output_dir.exists()


def test_only_a_long_run_starts_by_naming_the_paths(study, monkeypatch):
    assert "the updates" not in study.run("fit")
    monkeypatch.setattr("rlverdict.engine.speed._LONG_STEPS", 100)
    printed = " ".join(study.run("fit", seed=7).split())
    assert "since Halved overrides policy_loss. compile: true makes" in printed
