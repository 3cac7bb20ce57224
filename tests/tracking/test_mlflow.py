"""MLflow mirrors the store: once for each run, and never at the cost of training."""

import io
import json
import os
import signal
import socket
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import unquote, urlsplit

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import Budget
from rlverdict.engine.jobs.curves import thinned_curves
from rlverdict.store.fingerprint import digest
from rlverdict.tracking.database import Database
from rlverdict.tracking.process import _Relay
from tests.engine.study import has_ended, wait_until

pytestmark = pytest.mark.slow

HOSTILE = "../a (b) = 100% <é>"


def query(output_dir, sql, *values):
    with closing(sqlite3.connect(output_dir / "mlflow.db", timeout=60)) as database:
        return database.execute(sql, values).fetchall()


def runs_in(output_dir):
    """The parents and the children, oldest first."""
    runs = []
    columns = "run_uuid, name, status, artifact_uri"
    for id_, name, status, uri in query(output_dir, f"SELECT {columns} FROM runs ORDER BY rowid"):
        run = {"id": id_, "name": name, "status": status, "artifacts": unquote(urlsplit(uri).path)}
        for table in ("tags", "params"):
            run[table] = dict(
                query(output_dir, f"SELECT key, value FROM {table} WHERE run_uuid = ?", id_)
            )
        sql = "SELECT key, step, value FROM metrics WHERE run_uuid = ? ORDER BY step"
        run["metrics"] = {}
        for key, step, value in query(output_dir, sql, id_):
            run["metrics"].setdefault(key, []).append((step, value))
        runs.append(run)
    children = [run for run in runs if "mlflow.parentRunId" in run["tags"]]
    return [run for run in runs if run not in children], children


def hundredths(episodes, budget):
    width = budget // 100
    means = episodes.groupby(-(-episodes["step"] // width) * width)["return"].mean()
    return means.reindex(range(means.index[0], budget + 1, width)).ffill().reset_index()


def repeated_points(output_dir):
    points = Counter(query(output_dir, "SELECT run_uuid, key, step FROM metrics"))
    return [point for point, count in points.items() if count > 1]


def test_the_mirror_follows_a_failure_a_rerun_and_a_move(study, project):
    study.settings["agents"] = {
        HOSTILE: {"agent_class": "toys.Chatty", "init_kwargs": {"rate": 0.5}},
        "faulty": {"agent_class": "toys.Faulty"},
    }
    study.write(n_fit=2)
    study.fault("raises")
    assert "MLflow: http://127.0.0.1:5000/#/" in project.run(tracking=True, exit_code=1)
    [parent], children = runs_in(project.output_dir)
    assert parent["status"] == "FAILED"
    failed = [child["tags"]["failure"] for child in children if child["status"] == "FAILED"]
    assert failed == ["failed at step 130: KeyError: 'lost'"] * 2

    study.fault(None)
    moved = project.output_dir.rename(project.folder / "moved#1 100%41?")
    project.run(tracking=True, output_dir=moved)
    moved.rename(project.output_dir)
    parents, children = runs_in(project.output_dir)
    assert [run["status"] for run in (*parents, *children)] == ["FAILED"] + ["FINISHED"] * 5
    for each in parents:
        below = Path(each["artifacts"]).relative_to(moved)
        assert (project.output_dir / below / "report.html").is_file()
    by_name = {child["name"]: child for child in children}
    episodes = project.table("episodes")
    for agent, run, score in project.table("scores")[["agent", "run", "score"]].to_numpy():
        child = by_name[f"{agent} #{run} on Walk"]
        own = episodes[(episodes["agent"] == agent) & (episodes["run"] == run)]
        assert child["tags"]["mlflow.parentRunId"] == parent["id"]
        assert (project.output_dir / child["tags"]["folder"] / "manifest.json").is_file()
        below = Path(child["artifacts"]).relative_to(moved)
        assert (project.output_dir / below / "policy" / "MLmodel").is_file()
        assert "failure" not in child["tags"]
        assert child["params"]["rate"] == ("0.5" if agent == HOSTILE else "0.3")
        assert child["metrics"]["score"] == [(0, score)]
        assert [step for step, _ in child["metrics"]["evaluation_return"]] == [100, 200, 300]
        np.testing.assert_allclose(child["metrics"]["train_return"], hundredths(own, 300))
    assert len(by_name[f"{HOSTILE} #0 on Walk"]["metrics"]) == 6 + 4
    assert repeated_points(project.output_dir) == []


def test_curves_are_live_and_a_killed_command_is_closed_and_filled_in(study, project, database):
    study.use("Dawdler", budget={"steps": 3000}, eval_every=0)
    study.write()

    def has_a_curve():
        return query(project.output_dir, "SELECT * FROM metrics")

    with project.start(env={"TOY_FAULT": "dawdles"}, tracking=True) as command:
        wait_until(has_a_curve, "MLflow shows a curve")
        assert study.files("manifest.json") == []
        [tracking] = psutil.Process(command.pid).children()
        os.killpg(command.pid, signal.SIGKILL)
    wait_until(lambda: has_ended(tracking.pid), "the tracking process ends")
    assert query(project.output_dir, "SELECT status FROM runs") == [("KILLED",)] * 2

    project.run(tracking=True)
    parents, [child] = runs_in(project.output_dir)
    assert [run["status"] for run in (*parents, child)] == ["KILLED", "FINISHED", "FINISHED"]
    expected = hundredths(project.table("episodes"), 3000)
    np.testing.assert_allclose(child["metrics"]["train_return"], expected)
    assert repeated_points(project.output_dir) == []


def test_a_server_that_is_down_or_hangs_costs_only_its_mirror(
    study, project, database, monkeypatch
):
    study.settings["agents"]["learner"]["search"] = {"rate": {"low": 0.1, "high": 0.9}}
    study.write(n_fit=2, tuning={"n_trials": 2, "n_fit": 1})
    with socket.socket() as server, monkeypatch.context() as patch:
        server.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{server.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        down = project.run(tracking=True)
        server.listen()
        hanging = project.run(tracking=True, n_fit=3)
    assert "not up to date (the server did not answer)" in down
    assert "not up to date (the server timed out)" in hanging
    assert "secret" not in down + hanging
    assert "3 reused" in project.run(tracking=True, n_fit=3)
    _, (*trials, first, second, third) = runs_in(project.output_dir)
    assert [trial["name"] for trial in trials] == ["learner, trial 0", "learner, trial 1"]
    assert all("tuning_score" in trial["metrics"] for trial in trials)
    scores = [child["metrics"]["score"][0][1] for child in (first, second, third)]
    assert scores == project.table("scores")["score"].tolist()


def test_a_new_scoring_is_a_new_child_and_a_lost_one_is_put_back(study, project, database):
    from mlflow import MlflowClient

    def evaluation_curve():
        return list(project.table("evaluations").groupby("step")["return"].mean().items())

    study.write()
    project.run("fit", tracking=True)
    project.run(tracking=True)
    first = evaluation_curve()
    project.run("evaluate", tracking=True, eval_horizon=1)
    parents, children = runs_in(project.output_dir)
    assert first != evaluation_curve()
    for child, curve in zip(children, (first, evaluation_curve()), strict=True):
        np.testing.assert_allclose(child["metrics"]["evaluation_return"], curve)
        assert child["metrics"]["score"] == [(0, pytest.approx(curve[-1][1]))]
    assert [child["params"]["eval_horizon"] for child in children] == ["9", "1"]

    project.run("evaluate", tracking=True, eval_horizon=1)
    assert runs_in(project.output_dir) == (parents, children)
    MlflowClient(f"sqlite:///{database}").delete_run(children[1]["id"])
    project.run("evaluate", tracking=True, eval_horizon=1)
    assert runs_in(project.output_dir)[1][2]["metrics"] == children[1]["metrics"]
    assert repeated_points(project.output_dir) == []


@pytest.fixture
def command(project, database, monkeypatch):
    """Logs one command in this process, and returns the id of its one child."""
    from rlverdict.tracking.mirror import Mirror

    # MLflow keeps one connection for each URI, and our relative one is the same in every test.
    uri = f"sqlite:///{database}"
    monkeypatch.setattr("rlverdict.tracking.connection.enter_own_database", lambda _: uri)

    def log(name, curves=None, status="FINISHED", meanwhile=lambda client: None):
        mirror = Mirror(str(project.output_dir), name)
        with mirror._lock:
            mirror.open("compare", {})
            mirror.finished("run", "run", {}, curves or {}, {}, None)
            meanwhile(mirror.client)
            mirror.close(status, f"stamp of {name}")
        return mirror.children[digest("run")].id

    return log


@pytest.mark.parametrize("score", ["final", "curve_average"])
def test_variants_that_share_a_run_and_its_scores_are_each_logged(study, project, database, score):
    variants = {name: {"constructor": "toys.Walk"} for name in "ab"}
    study.write(eval_envs=variants, statistics={"score": score})
    project.run(tracking=True)
    logged = {
        c["params"]["env"]: c["metrics"]["score"][0][1] for c in runs_in(project.output_dir)[1]
    }
    assert logged == pytest.approx(project.table("scores").set_index("env")["score"].to_dict())


def test_a_deleted_experiment_stays_deleted(project, database, command):
    from mlflow import MlflowClient

    client, first = MlflowClient(f"sqlite:///{database}"), command("a")
    client.delete_experiment("1")
    assert command("a") == command("a") != first
    assert {each.name for each in client.search_experiments()} == {"Default", "a (2)"}


def test_any_command_closes_the_runs_of_a_dead_one_but_not_of_a_live_one(project, command):
    from rlverdict.tracking.mirror import Mirror

    dead, live = (Mirror(str(project.output_dir), name) for name in ("dead", "live"))
    with live._lock:
        with dead._lock:
            dead.open("compare", {})
            live.open("compare", {})
        command("other")
    assert [run["status"] for run in runs_in(project.output_dir)[0][:2]] == ["KILLED", "RUNNING"]


@pytest.mark.parametrize("uri", ["postgresql://db/x", "mysql+pymysql://db/x", "sqlite:///x.db"])
def test_artifacts_of_any_database_go_under_output_dir(tmp_path, monkeypatch, uri):
    from rlverdict.tracking import connection

    client = Mock(**{"get_experiment_by_name.return_value": None})
    monkeypatch.setattr(connection, "MlflowClient", lambda uri: client)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    connection.Connection(tmp_path).experiment_id("a")
    assert client.create_experiment.call_args.args[1] == (tmp_path / "mlartifacts/a").as_uri()


def test_points_that_sql_cannot_hold_are_logged(project, command):
    command("x", {"a": [(np.int64(1), 0.1), (5, np.inf), (6, -np.inf)], "b": [(0, 3), (2, np.nan)]})
    most, sql = sys.float_info.max, "SELECT key, step, value, is_nan FROM {} ORDER BY key, step"
    a, b = (
        [("a", 1, 0.1, 0), ("a", 5, most, 0), ("a", 6, -most, 0)],
        [("b", 0, 3, 0), ("b", 2, 0, 1)],
    )
    assert query(project.output_dir, sql.format("metrics")) == a + b
    assert query(project.output_dir, sql.format("latest_metrics")) == [a[-1], b[-1]]


def test_last_commands_are_trusted_until_someone_else_changes_the_database(
    project, database, command
):
    from mlflow import MlflowClient

    known = Database(project.output_dir).last_commands
    first, second = command("a"), command("b")
    assert {k: stamp for k, (_, stamp) in known().items()} == {k: f"stamp of {k}" for k in "ab"}
    command("b", status="FAILED")
    assert list(known()) == ["a"]
    command("b", meanwhile=lambda client: client.delete_run(first))
    assert known() == {}
    assert command("a") != first
    assert list(known()) == ["a"]

    before = Path(database).stat()
    MlflowClient(f"sqlite:///{database}").delete_run(second)
    os.utime(database, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert known() == {}
    command("b")
    assert list(known()) == ["b"]
    Path(database).unlink()
    assert known() == {}


@pytest.mark.parametrize("content", ["", "[1", "null", "[]"])
def test_a_damaged_record_of_last_commands_is_ignored(tmp_path, content):
    (tmp_path / ".mlflow.json").write_text(content)
    assert Database(tmp_path).last_commands(despite_changes=True) == {}


def test_a_refused_experiment_leaves_no_trace_in_mlflow(study, project):
    study.settings["agents"]["learner"]["init_kwargs"] = {"rat": 1}
    study.write()
    before = psutil.Process().children()
    output = project.run(tracking=True, exit_code=1)
    assert "Did you mean 'rate'" in output
    assert "MLflow" not in output
    assert list(project.output_dir.glob("*mlflow*")) == []
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("error", "logged", "left"), [(ValueError("bad name"), 1, 0), (ConnectionError("down"), 0, 3)]
)
def test_a_refused_message_is_dropped_and_an_undelivered_one_kept(error, logged, left):
    relay = _Relay(io.StringIO())
    relay.mirror = Mock(page="page", **{"finished.side_effect": error})
    relay.backlog.extend([{"kind": "finished"}, {"kind": "reported"}])
    relay.backlog.append({"kind": "close", "status": "FINISHED", "stamp": "complete"})
    relay.work_off_backlog()
    assert (relay.mirror.reported.call_count, len(relay.backlog)) == (logged, left)
    assert str(error) in json.loads(relay.replies.getvalue().splitlines()[-1])["error"]
    assert "complete" not in str(relay.mirror.close.mock_calls)


@pytest.mark.parametrize("unit", ["steps", "episodes"])
@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=300), share=st.floats(0, 1))
def test_a_live_curve_is_the_start_of_the_final_one(unit, lengths, share):
    ends, returns, seen = np.cumsum(lengths), np.sin(lengths), int(share * len(lengths))
    budget = Budget(**{unit: int(ends[-1]) if unit == "steps" else len(ends)})
    final = thinned_curves(budget, ends, returns, {}, is_finished=True)["train_return"]
    live = thinned_curves(budget, ends[:seen], returns[:seen], {}, is_finished=False)
    points = live.get("train_return", [])
    assert points == final[: len(points)]
    assert len(final) <= 100
    common = {-(-k * budget.amount // 100) for k in range(1, 101)}
    assert [step for step, _ in final] == sorted(step for step in common if step >= final[0][0])
