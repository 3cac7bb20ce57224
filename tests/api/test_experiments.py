import textwrap
from collections import defaultdict

import numpy as np
import pytest

from rlverdict import (
    AgentStats,
    MultipleStats,
    compare_policies,
    load_experiment_results,
    parse_experiment_config,
)
from rlverdict.agents import QLearningAgent
from rlverdict.common.errors import UserError

pytestmark = pytest.mark.slow

EXPERIMENT = """
    seed: 11
    n_fit: 2
    eval_horizon: 10
    train_env: {constructor: rlberry.envs.Chain, params: {L: 4}}
    global_init_kwargs: {n_episodes: 12, horizon: 10}
    agents:
      q: {agent_class: q_learning}
      a/b: {agent_class: random}
"""


class Spelt(QLearningAgent):
    class Settings(QLearningAgent.Settings):
        other_spellings = {"rate": "epsilon"}


def fit_and_save(path, base, **options):
    parsed = list(parse_experiment_config(path, output_base_dir=base, n_jobs=1, **options))
    several = MultipleStats(stats for _, stats in parsed)
    several.run(n_threads=1, save=True)
    for stats in several.allstats:
        stats.save_results()
    return parsed


def test_each_run_of_a_script_gets_a_new_folder_and_the_latest_is_loaded(project):
    path, base = project.write(EXPERIMENT), project.folder / "results"
    assert [(seed, s.agent_name) for seed, s in fit_and_save(path, base)] == [
        (11, "q"),
        (11, "a/b"),
    ]
    (base / "study" / "q" / "notes").mkdir()
    fit_and_save(path, base, n_fit=3)
    loaded = load_experiment_results(base, "study")
    assert sorted(loaded["agent_list"]) == ["a/b", "q"]
    assert loaded["data_dir"]["q"] == base / "study" / "q" / "2"
    assert loaded["dataframes"]["q"]["stats_episode_rewards"].shape == (12, 3)
    assert len(loaded["stats"]["a/b"].fitted_agents) == 3


def test_the_pipeline_reuses_a_scripts_runs_and_its_result_loads(project):
    path = project.write(EXPERIMENT)
    [(_, q), _] = parse_experiment_config(path, None, 1, project.output_dir)
    q.fit()
    project.run()
    assert project.record()["runs"] == {"trained": 2, "reused": 2, "failed": 0}
    loaded = load_experiment_results(project.output_dir, "study")
    assert loaded["agent_list"] == ["q", "a/b"]
    episodes = loaded["dataframes"]["q"]["episodes"]
    assert np.array_equal(episodes["return"], np.ravel(q.fit_statistics["episode_rewards"]))
    assert loaded["stats"]["q"].fitted_agents[1].policy(0) == q.fitted_agents[1].policy(0)


def test_an_agent_with_a_shorter_horizon_is_scored_on_whole_episodes_like_its_rival(project):
    path = project.write("""
        n_fit: 2
        n_sim: 2
        budget: {steps: 10}
        train_env: MountainCar-v0
        agents:
          short: {agent_class: random, init_kwargs: {horizon: 5}}
          long: {agent_class: random}
    """)
    project.run()
    parsed = [stats for _, stats in parse_experiment_config(path, None, 1, project.output_dir)]
    loaded = list(load_experiment_results(project.output_dir, "study")["stats"].values())
    for both in (parsed, loaded):
        returns = compare_policies(both, n_sim=2, plot=False)
        # Each of the 200 steps costs 1, and random actions do not reach the goal.
        assert returns.mean().to_dict() == {"short": -200, "long": -200}


def test_equal_agent_names_of_two_experiments_are_both_kept(project):
    base = project.folder / "results"
    for name in ("first", "second"):
        fit_and_save(project.write(EXPERIMENT, f"{name}.yml"), base)
    loaded = load_experiment_results(base, ["first", "second"])
    assert {"first/q", "second/q"} <= set(loaded["agent_list"])
    with pytest.raises(UserError, match="Did you mean 'second'"):
        load_experiment_results(base, "secnd")
    with pytest.raises(UserError, match="1 folders"):
        load_experiment_results([base], ["first", "second"])


def test_a_pipelines_result_is_loaded_if_it_is_later_than_a_scripts(project):
    fit_and_save(project.write(EXPERIMENT), project.output_dir, n_fit=1)
    project.run()
    assert load_experiment_results(project.output_dir, "study")["stats"]["q"].n_fit == 2


@pytest.mark.parametrize(
    "agents",
    [
        "agents: {q: {agent_class: q_learning, grid: {gamma: [0.5, 0.9]}}}",
        "agents: {q: {agent_class: q_learning, search: {gamma: [0.5, 0.6]}}}\n"
        "tuning: {n_trials: 2, n_fit: 1, n_confirm: 0, pruner_method: none}",
        "agents: {q: {agent_class: tests.api.test_experiments.Spelt, init_kwargs: {rate: 1},\n"
        "  search: {epsilon: [0.5]}}}\n"
        "tuning: {n_trials: 1, n_fit: 1, pruner_method: none}",
    ],
    ids=["swept", "tuned", "tuned under another spelling"],
)
def test_loaded_agents_of_a_suite_ask_for_the_runs_that_are_stored(project, agents):
    chain = "id: rlverdict/Chain-v0, normalise: {low: 0, high: 5}"
    envs = f"{{short: {{{chain}, params: {{L: 3}}}}, long: {{{chain}}}}}"
    project.write(f"n_fit: 2\nhorizon: 5\nbudget: {{episodes: 8}}\nenvs: {envs}\n{agents}")
    project.run()
    stored = set(project.output_dir.rglob("manifest.json"))
    loaded = load_experiment_results(project.output_dir, "study")
    for name, stats in loaded["stats"].items():
        stats.n_jobs = 1
        stats.fit()
        returns = np.ravel(stats.fit_statistics["episode_rewards"])
        assert np.array_equal(returns, loaded["dataframes"][name]["episodes"]["return"])
    assert set(project.output_dir.rglob("manifest.json")) == stored


def test_a_files_costs_stay_costs(project):
    path = project.write(textwrap.dedent(EXPERIMENT) + "\nstatistics: {lower_is_better: true}")
    stats = [each for _, each in parse_experiment_config(path, None, 1, project.output_dir)]
    assert compare_policies(stats, n_sim=1, plot=False).analysis.settings.lower_is_better


def test_saving_keeps_the_users_own_objects_and_every_files_runs(tmp_path):
    arguments = {"table": defaultdict(float)}
    stats = AgentStats("random", "CartPole-v1", init_kwargs=arguments, output_dir=tmp_path)
    paths = [stats.save(f"{part}/r/stats") for part in ("half", "full")]
    assert AgentStats.load(paths[0]).init_kwargs["table"]["new"] == 0
    assert len(list(tmp_path.glob("05_model_input/*/plan.json"))) == 2
