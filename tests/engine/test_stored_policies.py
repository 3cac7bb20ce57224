import pytest

from rlverdict.agents import BUILT_IN_AGENTS, PPOAgent, QLearningAgent
from rlverdict.engine.fitted import sound_manifest
from rlverdict.engine.policies import freeze

BALL = "rlverdict/BallBenchmark-v0"
SPECIAL = {
    "lsvi_ucb": "init_kwargs: {feature_map_fn: rlverdict.agents.linear.features.OneHotFeatures}",
    "ace": "init_kwargs: {alpha_a: 0.1, alpha_w: 0.1, lambda_c: 0, eta: 0.5}",
    "td3": "train_env: Pendulum-v1",
    "sac": "train_env: Pendulum-v1",
    **dict.fromkeys(("rs_ucbvi", "rs_kernel_ucbvi", "adaptive_ql"), f"train_env: {BALL}"),
}


def test_every_built_in_is_stored_as_arrays_and_scored_exactly_on_a_finite_mdp(project):
    agents = [
        f"  {name}: {{agent_class: {name}, {SPECIAL.get(name, '')}}}" for name in BUILT_IN_AGENTS
    ]
    header = ["n_fit: 1", "budget: {steps: 20}", "horizon: 5", "train_env: rlverdict/Chain-v0"]
    project.write("\n".join([*header, "agents:", *agents]))
    project.run()
    record = project.record()
    manifests = [
        sound_manifest(project.output_dir / "06_models" / f) for f in record["run_folders"]
    ]
    assert {m.agent: m.uses_pickle for m in manifests} == dict.fromkeys(BUILT_IN_AGENTS, False)
    sampled = {cell["agent"] for cell in record["cells"] if not cell["exact_score"]}
    assert sampled == {name for name, keys in SPECIAL.items() if "train_env" in keys}


@pytest.mark.parametrize("parent", [QLearningAgent, PPOAgent])
def test_a_subclass_that_rewrites_only_its_policy_is_stored_whole(parent):
    class Stubborn(parent):
        def policy(self, observation, h=0):
            return 0

    assert freeze(Stubborn("rlverdict/Chain-v0")).suffix == ".pkl"
