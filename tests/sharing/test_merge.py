"""Training a study in parts, and joining the parts."""

import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.cli import cli
from rlverdict.config.options import RunOptions
from rlverdict.store.contents import Contents
from rlverdict.store.inputs.values import Input
from rlverdict.store.inputs.versions import InputsRecord
from rlverdict.store.inventory import prune, stored_runs
from tests.releases.test_release_1 import old  # noqa: F401

slow = pytest.mark.slow
PAID = """
import os
from pathlib import Path

import gymnasium as gym

HERE = Path(__file__).parent


class Paid(gym.Env):
    '''Episodes of one step, which pay what `pay.txt` says, and 1 more while `bonus` exists.'''

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        pay = float((HERE / "pay.txt").read_text()) + os.path.exists(HERE / "bonus")
        return 0, pay, True, False, {}
"""
ON_PAID = """
n_fit: 2
n_sim: 2
eval_horizon: 1
budget: {steps: 8}
train_env: {constructor: paid.Paid}
agents: {random: {}}
"""
TWO = """
n_fit: 4
n_sim: 3
budget: {steps: 200}
train_env: FrozenLake-v1
agents: {random: {}, q: {agent_class: q_learning}}
"""


def merge(project, *names, exit_code=0, more=()):
    folders = [str(project.folder / name) for name in names]
    arguments = ["merge", *folders, "--into", str(project.output_dir), *more]
    done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done.output


def part(project, name, **params):
    return project.run(output_dir=project.folder / name, **params)


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture
def paid(project):
    project.write(PAID, "paid.py")
    project.write("1", "pay.txt")
    project.write(ON_PAID)
    return project


@pytest.mark.parametrize(
    ("given", "runs"), [("0..4", (0, 1, 2, 3, 4)), (0, (0,)), ("7+1..2", (1, 2, 7)), ([3], (3,))]
)
def test_ranges_include_both_ends(given, runs):
    assert RunOptions.parse({"runs": given}).runs == runs


@pytest.mark.parametrize("given", ["4..0", 0.4, -1, "", True, "0..99999999999"])
def test_what_names_no_runs_is_refused(given):
    with pytest.raises(ValueError, match="names no runs"):
        RunOptions.parse({"runs": given})


@given(st.lists(st.lists(st.sampled_from("abcd"), unique=True), max_size=4))
def test_a_version_is_known_by_its_inputs_whatever_its_number(stores):
    place, target = "0-" + "f" * 16, Contents()
    for values in stores * 2:
        slots = [place, *(f"{place}_{k}" for k in range(2, 5))]
        records = {
            slot: InputsRecord(name=slot, inputs=[Input("file", "x", value)])
            for slot, value in zip(slots, values, strict=False)
        }
        names = target.add_versions(Contents(records), lambda inputs: None)
        assert [target.records[names["", slot]].inputs[0].digest for slot in records] == values
    assert len(target.records) == len({value for values in stores for value in values})


@slow
@pytest.mark.parametrize("tuned", [False, True])
def test_merged_parts_give_the_result_of_one_command(project, tuned):
    search = "q_learning, search: {gamma: [0.5, 0.9]}}}\ntuning: {n_trials: 2, n_fit: 1}"
    project.write(TWO.replace("q_learning}}", search) if tuned else TWO)
    said = part(project, "a", runs="0..1")
    assert "4 trained" in said and "a part of the study" in said and "undecided" not in said
    assert not (project.folder / "a/08_reporting/study").exists()
    part(project, "b", runs="1..3")
    sources = files_of(project.folder / "a") | files_of(project.folder / "b")

    merge(project, "a", "b")
    runs = files_of(project.output_dir / "06_models/runs")
    assert "0 runs added" in merge(project, "b", "a")
    assert files_of(project.output_dir / "06_models/runs") == runs
    assert files_of(project.folder / "a") | files_of(project.folder / "b") == sources
    assert all("trial" in run.state for run in prune(project.output_dir))

    project.run()
    assert project.record()["runs"] == {"trained": 0, "reused": 8, "failed": 0}
    assert not (project.result_dir / "history").exists()
    part(project, "whole")
    for name in ("scores.csv", "summary.csv", "pairs.csv"):
        whole = project.folder / "whole/08_reporting/study" / name
        assert (project.result_dir / name).read_bytes() == whole.read_bytes()
    project.run(n_fit=2)
    shutil.rmtree(project.result_dir / "history")
    assert sorted(r.run for r in prune(project.output_dir) if r.state == "finished") == [2, 2, 3, 3]


@slow
def test_runs_must_exist_and_be_fixed_in_number(project):
    project.write(TWO)
    assert "there is no run 4" in project.run(runs="0..4", exit_code=1)
    assert "Give n_fit a number" in project.run(runs="0", n_fit="auto", exit_code=1)
    assert not project.output_dir.exists()


@slow
def test_versions_that_share_a_name_are_kept_apart(paid):
    for folder, pays in {"a": "12", "b": "21"}.items():
        for pay in pays:
            paid.write(pay, "pay.txt")
            part(paid, folder, runs=0 if folder + pay in ("a1", "b2") else "0..1")
    shutil.rmtree(paid.folder / "a/08_reporting")
    shutil.rmtree(paid.folder / "b/08_reporting")
    assert "different versions of pay.txt" in merge(paid, "a", "b")
    for pay in (1, 2):
        paid.write(str(pay), "pay.txt")
        paid.run("evaluate")
        assert paid.table("scores")["score"].tolist() == [pay, pay]
        assert set(paid.table("episodes")["return"]) == {pay}


@slow
def test_two_results_for_one_run_stop_the_merge_until_one_is_chosen(paid):
    part(paid, "a", runs=0)
    paid.write("", "bonus")  # which no record of inputs can see
    part(paid, "b")
    said = merge(paid, "a", "b", exit_code=1)
    assert "run 0" in said and "scores are 1.0 and 2.0" in said and "run 1" not in said
    assert not files_of(paid.output_dir)
    assert "the first kept in 1 conflict" in merge(paid, "a", "b", more=["--keep-first"])
    paid.run()
    assert paid.table("scores")["score"].tolist() == [1, 2]


@slow
def test_runs_that_were_only_fitted_are_compared_too(paid):
    paid.run("fit", output_dir=paid.folder / "a")
    paid.write("", "bonus")
    part(paid, "b")
    assert "training episodes differ" in merge(paid, "a", "b", exit_code=1)


@slow
def test_runs_that_differ_only_in_a_metric_conflict(paid):
    pays_alike = PAID.replace(' + os.path.exists(HERE / "bonus")', "")
    paid.write(
        pays_alike.replace("False, {}", "False, {'won': os.path.exists(HERE / 'bonus')}"), "paid.py"
    )
    paid.write(ON_PAID + "statistics: {metrics: {won: {info: won}}}")
    part(paid, "a", runs=0)
    paid.write("", "bonus")
    part(paid, "b", runs=0)
    assert "their evaluations differ" in merge(paid, "a", "b", exit_code=1)


@slow
def test_a_retrain_that_replaces_the_targets_own_runs_is_mentioned(paid):
    paid.run(runs=0)
    part(paid, "b", runs=1, retrain="all")
    assert "`retrain` in" in merge(paid, "out", "b")
    assert "`retrain` in" not in merge(paid, "out", "b")


@slow
def test_a_verdict_that_was_seen_elsewhere_still_counts_as_a_look(project):
    project.write(TWO)
    part(project, "a", n_fit=2)
    part(project, "b", runs="2..3")
    for _ in range(2):
        merge(project, "a", "b")
    earlier = [path.name for path in (project.result_dir / "history").iterdir()]
    assert earlier == ["1"]
    assert len(pd.read_csv(project.result_dir / "history/1/scores.csv")) == 4


@slow
def test_retrained_runs_replace_the_old_ones_and_damaged_ones_stay_behind(paid):
    part(paid, "a")
    paid.write("", "bonus")
    part(paid, "b", retrain="all")
    (stored_runs(paid.folder / "b")[0].path / "episodes.parquet").write_bytes(b"torn")
    said = merge(paid, "a", "b")
    assert "1 left out" in said and "`retrain` in" in said
    paid.run()
    assert paid.table("scores")["score"].tolist() == [2, 2]
    assert paid.record()["runs"] == {"trained": 1, "reused": 1, "failed": 0}


@slow
def test_an_unfinished_run_gives_way_to_a_finished_one(paid):
    part(paid, "a")
    shutil.copytree(paid.folder / "a", paid.output_dir)
    (stored_runs(paid.output_dir)[0].path / "manifest.json").unlink()
    assert "1 run added, 1 there already" in merge(paid, "a")
    assert [run.state for run in stored_runs(paid.output_dir)] == ["finished"] * 2


@slow
@pytest.mark.parametrize("is_adopted", [False, True])
def test_runs_and_studies_of_release_1_are_reused_after_a_merge(old, is_adopted):  # noqa: F811
    if is_adopted:
        old.run("tuned")
    before = old.table("tuned")["score"].tolist()
    assert CliRunner().invoke(cli, ["merge", "data", "--into", "joined"]).exit_code == 0
    assert "Runs:   1 reused" in old.run("tuned", output_dir="joined")
    assert old.table("tuned", output_dir="joined")["score"].tolist() == before
