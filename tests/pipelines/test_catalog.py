"""The graph and the catalog, as `kedro ipython` and kedro-viz see them."""

import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from kedro.io import DatasetError
from matplotlib.figure import Figure
from PIL import Image

from rlverdict.datasets import FiguresDataset
from rlverdict.report.charts import Chart, Line, Panel, Style
from rlverdict.report.planned_figures import PlannedFigures
from tests.pipelines.studies import write_study
from tests.project import ROOT


def catalog_of(experiment, output_dir):
    bootstrap_project(ROOT)
    params = {"experiment": str(experiment), "output_dir": str(output_dir)}
    with KedroSession.create(ROOT, runtime_params=params) as session:
        return session.load_context().catalog


def test_the_catalog_gives_policies_and_exact_scores_from_a_moved_folder(project):
    level = 0.1 + 0.2
    path = write_study(project, {"NA": {"level": level}, "1": {"noise": 1e-9}})
    project.run(n_fit=8)
    catalog = catalog_of(path, project.output_dir.rename(project.folder / "moved"))
    bids = [agent.policy(0)[0] for agent in catalog.load("fitted_pays__1")]
    scores = catalog.load("scores")
    assert scores["agent"].tolist() == ["NA"] * 8 + ["1"] * 8
    assert scores["score"].tolist() == [level] * 8 + bids
    assert len(set(bids)) == 8
    assert len(catalog["fitted_pays__1"].preview()["data"]) == 8
    with pytest.raises(DatasetError, match="Did you mean 'pays__na'"):
        catalog.load("fitted_pays__naa")


def test_the_graph_follows_the_experiment_and_every_dataset_has_a_layer(project):
    path = project.write("""
        envs: [CartPole-v1, Acrobot-v1]
        agents: {ppo: {search: {gamma: [0.9, 1]}}, a2c: {grid: {gamma: [0.9, 1]}}}
    """)
    catalog = catalog_of(path, project.output_dir)
    assert set(pipelines) >= {"compare", "check", "tune", "fit", "evaluate", "analyse"}
    names = {name: {node.name for node in pipeline.nodes} for name, pipeline in pipelines.items()}
    cells = [f"{env}__{agent}" for env in ("cartpole_v1", "acrobot_v1") for agent in ("ppo", "a2c")]
    fits = {f"fit_{cell}" for cell in cells}
    assert names["fit"] == {"read_experiment", "tune_ppo", "plan_runs", *fits}
    assert names["compare"] == names["__default__"] == names["evaluate"] | fits
    assert not names["evaluate"] & fits
    for name in set().union(*(pipeline.datasets() for pipeline in pipelines.values())):
        assert name.startswith("params:") or catalog[name].metadata["kedro-viz"]["layer"], name


def test_figures_are_drawn_only_when_they_differ_and_previewed_as_one_sheet(tmp_path, monkeypatch):
    def draw(charts):
        drawn.append(len(charts))
        return {chart.key: Figure(figsize=(1, 1), dpi=50) for chart in charts}

    def planned(names, y):
        line = Line(Style("agent", "#000000"), [0, 1], np.array([0, y]))
        return PlannedFigures([Chart(name, "curves", "", "", [Panel([line])]) for name in names])

    monkeypatch.setattr("rlverdict.report.draw_figures", draw)
    dataset, drawn = FiguresDataset(str(tmp_path)), []
    assert not dataset.exists()
    for y in (1.0, 1.0, 2.0):
        dataset.save(planned("bca", y))
    assert drawn == [3, 3]
    (tmp_path / "a.pdf").unlink()
    dataset.save(planned("bca", 2.0))
    dataset.save(planned("ba", 2.0))
    assert drawn == [3, 3, 3, 2]
    assert sorted(p.name for p in tmp_path.glob("[!.]*")) == ["a.pdf", "a.png", "b.pdf", "b.png"]
    assert list(dataset.load()) == ["b", "a"]
    sheet = Image.open(io.BytesIO(base64.b64decode(dataset.preview())))
    assert sheet.width / sheet.height == 3 / 2


def test_previews_of_ten_thousand_runs_are_short(project):
    catalog = catalog_of(write_study(project, {"a": {}}), project.output_dir)
    runs = [f"run {k}" for k in range(10_000)]
    for name in ("plan", "result_record"):
        catalog.save(name, {"seed": 1, "runs": runs, "by_run": dict.fromkeys(runs, 0)})
        assert catalog.load(name)["runs"] == runs
        assert json.loads(catalog[name].preview()) == {
            "seed": 1,
            "runs": [*runs[:40], "… 9,960 more"],
            "by_run": {**dict.fromkeys(runs[:40], 0), "…": "9,960 more"},
        }
    for n_rows in (10_000, 0):
        catalog.save("episodes", pd.DataFrame({"agent": runs[:n_rows]}))
        assert catalog["episodes"].preview(2)["data"] == [["run 0"], ["run 1"]][:n_rows]
