"""All that a user of release 1 has kept still opens, and none of it is trained again."""

import json
import os
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from rlverdict import AgentStats, compare_policies, load_experiment_results
from rlverdict.cli import cli
from rlverdict.store import release_1
from rlverdict.store.user_code import forget_modules
from tests.project import used_in

pytestmark = pytest.mark.slow

FINISHED = {
    "own": 2,
    "tabular": 8,
    "metric": 3,
    "deep": 4,
    "continuous": 1,
    "tuned": 1,
    "auto": 20,
    "recorded": 4,
}


class OldProject:
    def __init__(self, folder):
        self.folder = folder

    def run(self, name, *options, pipeline="__default__", exit_code=0, **params):
        params = {"experiment": name, "launcher": "sequential", "tracking": False} | params
        joined = ",".join(f"{key}={value}" for key, value in params.items())
        arguments = ["run", f"--pipeline={pipeline}", "--params", joined, *options]
        done = CliRunner().invoke(cli, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
        assert done.exit_code == exit_code, done.output
        return done.output

    def result(self, name, output_dir="data"):
        return self.folder / output_dir / "08_reporting" / name

    def record(self, name):
        return json.loads((self.result(name) / "result.json").read_bytes())

    def trained(self, name, **params):
        self.run(name, **params)
        return self.record(name)["runs"]["trained"]

    def table(self, name, table="scores", output_dir="data"):
        return pd.read_csv(self.result(name, output_dir) / f"{table}.csv")

    def edit(self, file, old, new):
        path = self.folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The project, in another place than the one where release 1 filled it."""
    if release_1.this_python() != 0:
        pytest.skip("this Python would have given the stored runs other keys")
    with tarfile.open(Path(__file__).with_name("release_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "project/src"), *sys.path])
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # Kedro adds to it
    monkeypatch.setattr("rlverdict.report.plan_charts", lambda result, analysis: [])
    yield OldProject(tmp_path / "project")
    forget_modules(used_in(tmp_path))


@pytest.mark.parametrize("name", FINISHED)
def test_finished_work_is_reused_and_gives_the_same_result(old, name):
    tables = {table: old.table(name, table) for table in ("scores", "pairs")}
    stored = {path: path.read_bytes() for path in old.folder.glob("data/06_models/**/*.npz")}
    assert "changes made before now are unknown" in old.run(name)
    assert old.record(name)["runs"] == {"trained": 0, "reused": FINISHED[name], "failed": 0}
    for table, before in tables.items():
        pd.testing.assert_frame_equal(old.table(name, table)[before.columns], before)
    assert not (old.result(name) / "history").exists()
    assert {path: path.read_bytes() for path in stored} == stored
    assert "unknown" not in old.run(name)
    assert old.record(name)["runs"]["trained"] == 0


def test_the_first_command_may_be_one_that_cannot_train(old):
    for name in ("tuned", "auto", "recorded"):
        assert old.trained(name, pipeline="evaluate") == 0


def test_an_interrupted_run_goes_on_from_its_checkpoint(old):
    assert old.trained("interrupted") == 1
    assert sys.modules["work"].STARTS[0] > 130
    expected = pd.read_csv(old.folder / "interrupted_scores.csv")
    pd.testing.assert_frame_equal(old.table("interrupted"), expected)


@pytest.mark.parametrize("name", ["tabular", "metric", "deep", "continuous"])
def test_each_built_in_goes_on_from_its_last_checkpoint_as_if_trained_afresh(old, name):
    """A checkpoint that failed to load would leave a warning in the notes."""
    old.run(name, **{"budget.steps": 320})
    assert not [note for note in old.record(name)["notes"] if "checkpoint" in note]
    old.run(name, output_dir="afresh", **{"budget.steps": 320})
    afresh = old.table(name, output_dir="afresh")
    pd.testing.assert_frame_equal(old.table(name), afresh, rtol=1e-3)


def test_a_study_goes_on_to_the_trials_that_release_1_would_run(old):
    [journal] = old.folder.glob("data/06_models/studies/*.log")
    begun = journal.read_bytes()
    old.run("tuned", **{"tuning.n_trials": 8})
    assert list(journal.parent.glob("*.log")) == [journal]
    assert journal.read_bytes().startswith(begun)
    expected = json.loads((old.folder / "tuned_8.json").read_bytes())
    assert old.record("tuned")["tuning"][0]["trials"] == expected["trials"]
    scores = pd.read_csv(old.folder / "tuned_scores.csv").assign(search=0)
    pd.testing.assert_frame_equal(old.table("tuned"), scores)


def test_saved_stats_go_on_from_the_middle_of_their_fit(old):
    stats = AgentStats.load("mid_fit")
    assert stats.fit_statistics["n_episodes"] == [20, 20]
    base_folders = [folder.parent for folder in stats.fitted_agents.run_folders]
    compare_policies([stats], plot=False)
    stats.partial_fit(0.5)
    assert [folder.parent for folder in stats.fitted_agents.run_folders] == base_folders
    rewards = [each.tolist() for each in stats.fit_statistics["episode_rewards"]]
    assert rewards == json.loads((old.folder / "mid_fit.json").read_bytes())


def test_results_load_with_working_agents(old):
    for name in ("own", "tabular", "metric", "deep", "continuous"):
        for stats in load_experiment_results("data", name)["stats"].values():
            with closing(stats.fitted_agents) as agents:
                env = agents[0].env
                assert env.action_space.contains(agents[0].policy(env.reset(seed=0)[0]))


def test_mlflow_keeps_its_runs_and_gains_no_copies(old):
    def children():
        with closing(sqlite3.connect(old.folder / "data/mlflow.db")) as database:
            query = "SELECT run_uuid FROM tags WHERE key = 'mlflow.parentRunId'"
            return sorted(database.execute(query))

    before = children()
    assert len(before) == 15
    assert "not up to date" not in old.run("example", n_fit=5, tracking=True)
    assert old.record("example")["runs"]["reused"] == 15
    assert children() == before


def test_prune_keeps_every_run_that_release_1_names(old):
    assert CliRunner().invoke(cli, ["prune"]).exit_code == 0
    assert [old.trained(name) for name in ("own", "tuned")] == [0, 0]
    assert len(AgentStats.load("mid_fit").fitted_agents) == 2


@pytest.mark.parametrize(
    ("file", "was", "now", "n_trained"),
    [
        ("rewards.json", "[0, 1]", "[5, 1]", 2),
        ("rate.txt", "0.2", "0.7", 2),
        ("src/my_agent.py", "self.step_size * error", "0.5 * error", 2),
        ("conf/base/experiments/own.yml", "left: 0, right: 1", "right: 1, left: 0", 2),
        ("src/work.py", "class Late", "# A comment.\nclass Late", 0),
    ],
)
def test_an_adopted_run_is_checked_against_later_edits(old, file, was, now, n_trained):
    assert old.trained("own") == 0
    old.edit(file, was, now)
    assert old.trained("own") == n_trained
    old.edit(file, now, was)
    assert old.trained("own") == 0


def test_an_adopted_run_is_checked_against_a_variable_that_it_reads_late(old, monkeypatch):
    old.run("own")
    monkeypatch.setenv("LATE_GAMMA", "0.1")
    assert "of late: the variable LATE_GAMMA has changed" in old.run("own")


@pytest.mark.parametrize(
    ("file", "was", "now"),
    [
        ("src/work.py", "self.rewards[action]", "2 * self.rewards[action]"),
        ("conf/base/experiments/own.yml", "left: 0, right: 1", "right: 1, left: 0"),
    ],
)
def test_what_was_edited_before_the_upgrade_is_not_adopted(old, file, was, now):
    old.edit(file, was, now)
    assert old.trained("own") == 2


def test_runs_first_met_after_an_edit_are_not_adopted(old):
    old.run("auto", n_fit=2)
    old.edit("rewards.json", "[0, 1]", "[5, 1]")
    assert old.trained("auto", n_fit=5) == 10


def test_an_adopted_study_is_checked_against_later_edits(old):
    old.run("tuned")
    old.edit("rewards.json", "[0, 1]", "[5, 1]")
    assert "Tuning tuned again: rewards.json has changed." in old.run("tuned")


def test_a_choice_of_nodes_works_on_the_outputs_of_release_1(old):
    assert "2 reused" in old.run("own", "--from-nodes", "gather")
    scores = old.result("own") / "scores.csv"
    old.table("own").assign(score=7.0).to_csv(scores, index=False)
    old.run("own", "--from-nodes", "compute_statistics")
    assert old.table("own", "summary")["mean"].tolist() == [7, 7]
