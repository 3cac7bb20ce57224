"""Files in rlberry's vocabulary."""

import pytest

from rlverdict.config.loading import load_experiment
from rlverdict.config.rlberry_names import our_name
from rlverdict.engine.groups import groups_of
from tests.config.files import cautions, cells, load, refusal

CHAIN = "train_env: {constructor: rlberry.envs.finite.chain.Chain}\nhorizon: 5\n"


def test_a_folder_of_files_runs_as_it_is(project):
    """Their paths start from a folder above the experiment's, where rlberry was launched."""
    project.write(
        """
        constructor: 'rlberry.envs.benchmarks.grid_exploration.nroom.NRoom'
        params: {reward_free: false, array_observation: true, nrooms: 2}
        """,
        "examples/demo/room.yaml",
    )
    project.write(
        """
        agent_class: 'rlberry.agents.kernel_based.rs_ucbvi.RSUCBVIAgent'
        init_kwargs: {gamma: 1.0, lp_metric: 2, min_dist: 0.0, reward_free: True, verbose: 1}
        """,
        "examples/demo/first.yaml",
    )
    project.write(
        "base_config: 'examples/demo/first.yaml'\ninit_kwargs: {gamma: 0.9}",
        "examples/demo/second.yaml",
    )
    path = project.write(
        """
        description: 'Two discounts'
        seed: 123
        n_episodes: 3
        horizon: 4
        train_env: 'examples/demo/room.yaml'
        eval_env: 'examples/demo/room.yaml'
        global_init_kwargs: {max_repr: 50}
        agents: ['examples/demo/first.yaml', 'examples/demo/second.yaml']
        """,
        "examples/demo/study.yaml",
    )
    project.run(experiment=path, n_fit=1)
    scores = project.table("scores")[["agent", "env", "status", "steps"]]
    assert scores.to_numpy().tolist() == [[name, "NRoom", "ok", 12] for name in ("first", "second")]
    settings = [cell["settings"] for cell in project.record()["cells"]]
    assert [(s["gamma"], s["max_repr"], s["reward_free"]) for s in settings] == [
        (1.0, 50, True),
        (0.9, 50, True),
    ]
    assert groups_of(load_experiment(path))[0].seed == 123


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("rlberry.agents.ppo.PPOAgent", "PPOAgent"),
        ("rlberry.agents.torch.a2c.a2c.A2CAgent", "A2CAgent"),
        ("rlberry.agents.dynprog.ValueIterationAgent", "ValueIterationAgent"),
        ("rlberry.agents.kernel_based.RSKernelUCBVIAgent", "RSKernelUCBVIAgent"),
        ("rlberry.agents.linear.lsvi_ucb.LSVIUCBAgent", "LSVIUCBAgent"),
        ("rlberry_scool.agents.tabular_rl.QLAgent", "QLearningAgent"),
        ("rlberry.envs.benchmarks.ball_exploration.ball2d.get_benchmark_env", "get_benchmark_env"),
        ("rlberry_research.envs.benchmarks.generalization.twinrooms.TwinRooms", "TwinRooms"),
        ("rlberry.wrappers.discretize_state.DiscretizeStateWrapper", "DiscretizeStateWrapper"),
    ],
)
def test_names(theirs, ours):
    parts = our_name(theirs).split(".")
    assert (parts[0], parts[-1]) == ("rlverdict", ours)


@pytest.mark.parametrize("key", ["id", "env_name"])
def test_gym_arguments_reach_the_constructor(tmp_path, key):
    params = f"{{{key}: FrozenLake-v1, map_name: 8x8, wrap_spaces: true}}"
    files = {"env.yaml": f"constructor: rlberry.envs.gym_make\nparams: {params}"}
    cell = cells(tmp_path, "train_env: env.yaml\nagents: [random]", files)["random"]
    assert (cell.env, cell.recipe.env.make().observation_space.n) == ("FrozenLake-v1", 64)


def test_the_keys_of_later_releases(tmp_path):
    text = CHAIN + (
        "global_fit_kwargs: {fit_budget: 30}\n"
        "global_eval_kwargs: {eval_horizon: 4, gamma: 1.0}\n"
        "agents:\n"
        "  u: {agent_class: rlberry_scool.agents.UCBVIAgent, fit_kwargs: {fit_budget: 9}}\n"
        "  q:\n"
        "    agent_class: rlberry_scool.agents.QLAgent\n"
        "    init_kwargs: {alpha: 0.5, exploration_type: epsilon, exploration_rate: 0.3}\n"
        "    eval_kwargs: {eval_horizon: 50, n_simulations: 7}\n"
    )
    assert cautions(tmp_path, text) == []
    u, q = cells(tmp_path, text).values()
    assert (str(u.budget), str(q.budget)) == ("30 episodes", "30 steps")
    assert q.recipe.init_kwargs == {"horizon": 5, "learning_rate": 0.5, "epsilon": 0.3}
    assert (q.evaluation.horizon, q.evaluation.n_sim) == (4, 7)
    assert load(tmp_path, text, params={"eval_horizon": 2}).eval_horizon == 2


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ("{a: rlberry.agents.REINFORCEAgent}", "a.agent_class: rlverdict has no 'REINFORCEAgent'"),
        ("{a: {agent_class: my.Agent, fit_kwargs: {fit_budget: 5}}}", "fit_budget: this names no"),
        ("{random: {eval_kwargs: {gamma: 0.9}}}", "eval_kwargs.gamma: only eval_horizon and"),
        (
            "{random: {eval_kwargs: {eval_horizon: 1}}, optql: {eval_kwargs: {eval_horizon: 2}}}",
            "optql.eval_kwargs.eval_horizon: all agents are evaluated alike",
        ),
    ],
)
def test_what_has_no_counterpart_is_refused(tmp_path, agents, message):
    found = refusal(tmp_path, f"{CHAIN}agents: {agents}")
    assert found.startswith("study.yml, line 3: agents.")
    assert message in found
