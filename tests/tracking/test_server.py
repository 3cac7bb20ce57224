"""Real MLflow servers on loopback."""

import re
import shutil
import socket
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from rlverdict.engine.fitted import load_agent
from tests.browser import chromium
from tests.cli.serving import listening, serving
from tests.engine.study import wait_until

pytestmark = pytest.mark.slow


def link_in(printed):
    return re.search(r"^MLflow: (\S+)", printed, re.M)[1]


@contextmanager
def artifact_server(folder, port):
    options = {
        "backend-store-uri": "sqlite:///mlflow.db",
        "artifacts-destination": folder / "served",
        "host": "127.0.0.1",
        "port": port,
        "workers": 1,
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    with listening(command, folder, port):
        yield


def test_a_server_goes_down_in_mid_run_and_the_next_command_fills_the_gap(
    study, project, empty_database, monkeypatch
):
    import mlflow

    far = project.folder / "far"
    far.mkdir()
    shutil.copy(empty_database, far)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address := f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "the team's")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
    project.write(GATED, "gated.py")
    study.write(n_fit=3, agents={"gated": {"agent_class": "gated.Gated"}})
    client, gate = mlflow.MlflowClient(address), study.journal_file.with_name("gate_journal")

    def runs(where=""):
        time.sleep(0.3)  # or waiting for them would keep the server busy
        experiment = client.get_experiment_by_name("the team's")
        found = experiment and client.search_runs([experiment.experiment_id], where)
        return sorted(found or [], key=lambda run: run.info.start_time)

    gate.write_text("1")
    try:
        with artifact_server(far, port):
            command = project.start(env={"TOY_GATE": str(gate)}, tracking=True)
            wait_until(lambda: runs("attributes.status = 'FINISHED'"), "one run is logged")
    finally:
        gate.write_text("3")
    printed = command.communicate()[0]
    assert command.returncode == 0
    assert "not up to date (the server did not answer)" in printed

    with artifact_server(far, port):
        assert len(runs("attributes.status = 'FINISHED'")) == 1
        printed = project.run(tracking=True)
        assert "3 reused" in printed
        assert link_in(printed).startswith(address)
        cut_off, parent = (run for run in runs() if "run" not in run.data.params)
        children = [run for run in runs() if "run" in run.data.params]
        assert [run.info.status for run in (cut_off, parent)] == ["KILLED", "FINISHED"]
        scores = project.table("scores")["score"]
        assert [child.data.metrics["score"] for child in children] == scores.tolist()
        assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
        assert parent.data.metrics == {"mean/Walk/gated": pytest.approx(scores.mean())}
        assert len(list((far / "served").rglob("MLmodel"))) == 3
        report = client.download_artifacts(parent.info.run_id, "report.html", str(project.folder))
        assert Path(report).read_bytes() == (project.result_dir / "report.html").read_bytes()

        version = mlflow.register_model(f"runs:/{children[2].info.run_id}/policy", "best").version
        model = mlflow.pyfunc.load_model(f"models:/best/{version}")
        own = load_agent(project.output_dir / children[2].data.tags["folder"])
        states = range(own.env.observation_space.n)
        assert model.predict(np.array(states)).tolist() == [own.policy(s) for s in states]
    assert [path.name for path in project.output_dir.glob("*ml*")] == []
    assert not (project.root / "mlruns").exists()


GATED = """
    import os, time, pathlib, toys

    class Gated(toys.Learner):
        '''Trains once a file allows that many runs.'''

        def advance(self, limit):
            begun = int(os.environ.get("TOY_BEGUN", 0)) + (self.history.steps == 0)
            if gate := os.environ.get("TOY_GATE"):
                os.environ["TOY_BEGUN"] = str(begun)
            while gate and int(pathlib.Path(gate).read_text() or 0) < begun:
                time.sleep(0.05)
            super().advance(limit)
"""


def test_a_refused_login_is_named(study, project, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

        def log_message(self, *arguments):
            pass

    study.write()
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{server.server_port}"
        )
        printed = project.run(tracking=True)
        server.shutdown()
    assert "the server answered 401. Set MLFLOW_TRACKING_USERNAME" in printed
    assert "secret" not in printed


def test_the_link_lists_the_results_runs_by_score_and_the_report_works_there(
    study, project, database, tmp_path
):
    from mlflow import MlflowClient

    study.write(n_fit=2, n_sim=2)
    project.run(tracking=True)
    project.run(tracking=True, n_sim=5)
    link = link_in(project.run(tracking=True, n_sim=5, n_fit=4))
    scores = project.table("scores")["score"]
    client = MlflowClient(f"sqlite:///{database}")
    parent = client.search_runs(["1"], "params.n_fit = '4'")[0].info.run_id
    with serving(project.folder, "mlflow", "out") as address, chromium() as open_page:
        page = open_page(link.replace("http://127.0.0.1:5000", address))
        page.get_by_text("4 matching runs").wait_for()
        cells = page.locator('[role=gridcell][col-id*="score"]')
        cells.nth(3).wait_for()
        page.screenshot(path=tmp_path / "runs.png")
        shown = sorted((cell.bounding_box()["y"], float(cell.inner_text())) for cell in cells.all())
        assert [score for _, score in shown] == pytest.approx(sorted(scores)[::-1], abs=0.01)

        page.goto(f"{address}/#/experiments/1/runs/{parent}/artifacts/report.html")
        report = page.frame_locator("iframe.mlflow-html-iframe")
        report.locator("body[aria-busy=false]").wait_for()
        report.get_by_role("link", name="Methods").click()
        is_in_view = "node => node.getBoundingClientRect().top < innerHeight && scrollY > 0"
        assert report.locator("#section-methods").evaluate(is_in_view)
        page.screenshot(path=tmp_path / "report.png")
