"""A real MLflow server on loopback."""

import re
import shutil
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.cli.serving import serving

pytestmark = pytest.mark.slow


def test_everything_reaches_the_server_named_by_the_variable(
    study, project, empty_database, monkeypatch
):
    from mlflow import MlflowClient

    far = project.folder / "far away 100%41?"
    far.mkdir()
    shutil.copy(empty_database, far)
    study.write(n_fit=2)
    with serving(project.folder, "mlflow", str(far)) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        link = re.search("^MLflow: (.*)$", project.run(tracking=True), re.M)[1]
        client = MlflowClient(address)
        experiment = client.get_experiment_by_name("study").experiment_id
        assert link == f"{address}/#/experiments/{experiment}/runs?workflowType=machine_learning"
        with urlopen(link) as page:
            assert b"<title>MLflow</title>" in page.read()

        parent, *children = client.search_runs([experiment], order_by=["start_time ASC"])
        assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 3
        assert parent.data.params["budget.steps"] == "300"
        scores, episodes = project.table("scores")["score"], project.table("episodes")
        assert parent.data.metrics == {"mean/Walk/learner": scores.mean()}
        for run, child in enumerate(children):
            assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
            assert (child.data.params["run"], child.data.params["rate"]) == (str(run), "0.3")
            assert child.data.metrics["score"] == scores[run]
            curve = client.get_metric_history(child.info.run_id, "train_return")
            assert [point.value for point in curve] == episodes["return"][
                episodes["run"] == run
            ].tolist()
        report = client.download_artifacts(parent.info.run_id, "report.html", str(project.folder))
        assert Path(report).read_bytes() == (project.result_dir / "report.html").read_bytes()
    assert [path.name for path in project.output_dir.glob("*ml*")] == []
