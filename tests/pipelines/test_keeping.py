"""No command destroys work, and `retrain` replaces it only when asked."""

import pytest
from click.testing import CliRunner

from rlverdict import AgentStats, compare_policies, load_experiment_results
from rlverdict.agents import RandomAgent
from rlverdict.cli import cli
from rlverdict.common.errors import UserError
from tests.engine.study import study  # noqa: F401

pytestmark = pytest.mark.slow

TUNED = {"n_trials": 2, "n_fit": 1, "n_confirm": 0, "pruner_method": "none"}


def contents(project):
    return {path: path.read_bytes() for path in project.output_dir.rglob("*") if path.is_file()}


def trained(project, **params):
    project.run(**params)
    return project.record()["runs"]["trained"]


def prune(project):
    return CliRunner().invoke(cli, ["prune", str(project.output_dir)]).output


@pytest.fixture
def toys(study):  # noqa: F811
    study.use("Learner", "Tally", n_fit=2)
    study.write()
    return study


@pytest.mark.parametrize("kind", ["fixed", "tuned", "auto"])
@pytest.mark.parametrize(
    ("pipeline", "params"),
    [
        ("evaluate", {"seed": 7}),
        ("evaluate", {"at": 7}),
        ("evaluate", {"agents.tally.policy_kwargs.greedy": 1}),
        ("compare", {"agents.tally.policy_kwargs.greedy": 1}),
        ("compare", {"agents.tally.init_kwargs.rat": 1}),
        ("fit", {"agents.tally.init_kwargs.rat": 1, "retrain": "all"}),
        ("compare", {"retrain": "talley"}),
    ],
)
def test_a_refused_command_changes_nothing(toys, project, kind, pipeline, params):
    if kind == "tuned":
        toys.settings["agents"]["learner"]["search"] = {"rate": [0.1, 0.5]}
    looks = {"n_fit": "auto", "statistics": {"looks": 1}}
    toys.write(**{"fixed": {}, "tuned": {"tuning": TUNED}, "auto": looks}[kind])
    project.run(pipeline, exit_code=1, **params)
    assert contents(project) == {}
    project.run("fit")
    before = contents(project)
    project.run(pipeline, exit_code=1, **params)
    assert contents(project) == before


@pytest.mark.parametrize(
    ("name", "n_runs"), [("tally", 2), ("Walk", 4), ("all", 4), ("[tally;learner]", 4)]
)
def test_retrain_makes_new_runs_which_later_commands_reuse(toys, project, name, n_runs):
    project.run()
    old = project.record()["run_folders"]
    assert "Redoing 2 runs of tally: retrain asks for it." in project.run(retrain=name)
    new = project.record()["run_folders"]
    assert len(set(new) - set(old)) == project.record()["runs"]["trained"] == n_runs
    assert (trained(project), project.record()["run_folders"]) == (0, new)
    assert len(toys.files("manifest.json")) == 4 + n_runs


def test_retrain_reaches_runs_that_this_command_does_not_need(toys, project):
    project.run("fit")
    project.run("fit", n_fit=1, retrain="all")
    assert "Removed 4 runs" in prune(project)
    assert trained(project) == 2


def test_retrain_tunes_again_and_loaded_results_hold_the_new_runs(toys, project):
    toys.settings["agents"] = {
        "learner": {"agent_class": "toys.Learner", "search": {"rate": [0.5]}}
    }
    toys.write(tuning=TUNED)
    project.run()
    assert "Tuning learner again" in project.run(retrain="learner")
    assert len(toys.journal("start")) == 2 * (2 + 2)
    [stats] = load_experiment_results(project.output_dir, "study")["stats"].values()
    stats.n_jobs, folders = 1, stats.fitted_agents.run_folders
    compare_policies([stats], plot=False)
    assert stats.fitted_agents.run_folders == folders


@pytest.mark.parametrize("change", ["edit", "removal"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_comparing_loaded_results_never_trains(toys, project, change, is_saved):
    project.run()
    stats = load_experiment_results(project.output_dir, "study")["stats"]["tally"]
    stats.n_jobs = 1
    if is_saved:
        stats = AgentStats.load(stats.save())
    assert compare_policies([stats], plot=False).shape == (10, 1)
    if change == "edit":
        with (toys.folder / "toys.py").open("a") as file:
            file.write("EDITED = True\n")
    else:
        (stats.fitted_agents.run_folders[1] / "manifest.json").unlink()
    with pytest.raises(UserError, match="never trains"):
        compare_policies([stats], plot=False)
    assert len(toys.journal("start")) == 4
    stats.fit()
    assert compare_policies([stats], plot=False).shape == (10, 1)


def test_prune_keeps_the_runs_of_each_file_that_stats_were_saved_to(project):
    settings = {"init_kwargs": {"n_episodes": 4}, "n_fit": 1, "n_jobs": 1}
    stats = AgentStats(RandomAgent, "CartPole-v1", output_dir=project.output_dir, **settings)
    for name in ("half", "whole"):
        stats.partial_fit(0.5)
        stats.save(name)
    assert "Removed 0 runs" in prune(project)
    assert AgentStats.load(project.output_dir / "half").fit_statistics["n_episodes"] == [2]


@pytest.mark.drawn
def test_a_truncated_figure_is_drawn_again(toys, project):
    toys.write(eval_every=0, agents={"planner": "toys.Planner"})
    project.run()
    figure = project.result_dir / "figures/scores.png"
    whole = figure.read_bytes()
    figure.write_bytes(whole[:100])
    project.run()
    assert figure.read_bytes() == whole


def test_a_huge_exception_keeps_its_start_and_end(toys, project):
    with (toys.folder / "toys.py").open("a") as file:
        file.write("class Loud(Learner):\n def learn(s, t): raise OSError(f'A{\"x\" * 10**7}Z')")
    toys.write(n_fit=1, agents={"loud": "toys.Loud"})
    assert len(project.run(exit_code=1)) < 10_000
    [failure] = project.record()["failures"]
    assert failure["message"].startswith("OSError: Ax") and failure["message"].endswith("xZ")
    assert "in learn" in failure["traceback"]
    assert toys.files("failure.json")[0].stat().st_size < 12_000


@pytest.mark.parametrize(
    ("key", "value", "limit"),
    [
        ("n_sim", "1e12", "10,000,000"),
        ("n_sim_curve", "1e12", "10,000,000"),
        ("tuning.n_sim", "1e12", "10,000,000"),
        ("tuning.n_confirm", "1e12", "1,000,000"),
        ("offpolicy.n_excursions", "1e12", "10,000,000"),
        ("budget.steps", "1e30", "9,223,372,036,854,775,807"),
        ("budget.episodes", "1" + "0" * 30, "9,223,372,036,854,775,807"),
        ("eval_horizon", "1e30", "9,223,372,036,854,775,807"),
    ],
)
def test_an_absurd_count_is_refused_with_its_limit(toys, project, key, value, limit):
    said = project.run(exit_code=1, **{key: value})
    assert f"{key}: " in said and limit in said
