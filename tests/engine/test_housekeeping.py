"""Earlier results, and listing and pruning the store."""

import json

import pytest
from click.testing import CliRunner

from rlverdict.cli import cli
from rlverdict.common.files import locked
from rlverdict.results.folder import ResultFolder

pytestmark = pytest.mark.slow


@pytest.fixture
def rlverdict(project):
    def invoke(*arguments, exit_code=0):
        done = CliRunner().invoke(cli, [*arguments, str(project.output_dir)])
        assert done.exit_code == exit_code, done.output
        return [line.split() for line in done.output.splitlines()]

    return invoke


def test_a_changed_result_moves_the_previous_one_to_history(study, project):
    study.write(n_fit=2)
    project.run()
    first = (project.result_dir / "scores.csv").read_bytes()
    project.run()
    assert project.record()["runs"] == {"trained": 0, "reused": 2, "failed": 0}
    assert not (project.result_dir / "history").exists()
    project.run(n_sim=4)
    assert (project.result_dir / "history/1/scores.csv").read_bytes() == first
    assert (project.result_dir / "scores.csv").read_bytes() != first


@pytest.mark.parametrize("record", ['{"name": "x", "digest": "old"}', '{"name', "[]", "{}"])
def test_a_move_to_history_is_completed_after_a_kill(tmp_path, record):
    folder = ResultFolder(tmp_path)
    (tmp_path / "history/.moving").mkdir(parents=True)
    (tmp_path / "history/.moving/scores.csv").touch()
    (tmp_path / "result.json").write_text(record)
    folder.make_way_for("old")
    [earlier] = folder.history()
    assert [path.name for path in earlier.files()] == ["scores.csv", "result.json"]
    assert folder.files() == []


def test_a_newer_result_is_refused_before_any_training(study, project):
    study.write()
    project.result_dir.mkdir(parents=True)
    (project.result_dir / "result.json").write_text(json.dumps({"format_version": 2}))
    assert "is in format 2" in project.run(exit_code=1)
    assert study.journal("start") == []


def test_prune_removes_only_what_no_result_uses(study, project, rlverdict):
    study.write()
    project.run()
    project.run(seed=1)
    project.run("fit", seed=2)
    study.run(seed=3)
    header, *rows, total = rlverdict("runs")
    assert header[:4] == ["agent", "env", "run", "state"]
    assert all(row[:5] == ["learner", "Walk", "0", "finished", "300"] for row in rows)
    assert sorted(row[-1] for row in rows) == ["nothing", "study", "study", "study/history/1"]
    assert total[:2] == ["4", "runs,"]
    assert rlverdict("prune", "--dry-run")[-1][:3] == ["Would", "remove", "1"]
    assert len(study.files("manifest.json")) == 4
    assert rlverdict("prune")[-1][:2] == ["Removed", "1"]
    assert [bool(study.run(seed=seed).starts) for seed in range(4)] == [False, False, False, True]


def test_prune_keeps_a_run_that_stands_in_for_a_planned_one(study, project, rlverdict):
    study.run(eval_every=50)
    study.write()
    project.run("fit")
    assert rlverdict("prune")[-1][:2] == ["Removed", "0"]


def test_the_list_tells_each_state(study, rlverdict):
    study.use("Faulty", checkpoint={"every_steps": 40})
    (study.run(n_fit=11).outcomes[1].stored.path / "episodes.parquet").unlink()
    study.crash(n_fit=1, seed=1)
    rows = [row[2:5] for row in rlverdict("runs")[1:-1]]
    assert [int(row[0]) for row in rows] == [0, *range(11)]
    assert ["0", "failed", "120"] in rows
    assert ["1", "damaged", "300"] in rows


def test_prune_refuses_while_a_command_runs_or_a_result_is_unreadable(study, project, rlverdict):
    study.run()
    folder = ResultFolder(project.result_dir)
    with locked(folder.lock_path):
        assert "running" in rlverdict("prune", exit_code=1)[0]
    folder.path.mkdir()
    (folder.path / "result.json").write_text("{")
    assert "damaged," in rlverdict("prune", exit_code=1)[0]
    assert len(study.files("manifest.json")) == 1
