"""What someone who knows Kedro can do, in the checkout and in a project from `rlverdict new`."""

import inspect
import json
import os
import shutil
import sys
import types

import pandas as pd
import pytest
from click.testing import CliRunner
from kedro.framework.project import pipelines
from kedro.framework.startup import bootstrap_project
from kedro.io import DataCatalog, MemoryDataset
from kedro.runner import SequentialRunner

import rlverdict.pipelines
from rlverdict.cli import cli
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.project.graph import parameters_for, pipelines_for
from rlverdict.project.request import read_request
from tests.pipelines.studies import n_stored, scores_by_agent, write_study
from tests.project import ROOT

pytestmark = pytest.mark.slow

AGENTS = {"a": {"gain": 1}, "b": {"level": 5}}
MINE = """
from kedro.pipeline import Node, Pipeline

def best(scores, episodes, agents, bonus):
    return {"best": scores["score"].max() + bonus, "episodes": len(episodes), "bid": agents[0].bid}

def create_pipeline():
    inputs = ["scores", "episodes", "fitted_pays__b", "params:bonus"]
    return Pipeline([Node(best, inputs, "best", name="best")])
"""
STUDY = """
    n_fit: 4
    n_sim: 1
    budget: {steps: 20}
    train_env: rlverdict/Counterexample-v0
    offpolicy: {n_excursions: 2, excursion_spacing: 2}
    agents: {ace: {init_kwargs: {alpha_a: 0.1, critic: exact}, grid: {eta: [0, 1]}}}
"""


@pytest.fixture(params=["checkout", "new project"])
def study(request, project, monkeypatch):
    """The checkout's configuration and folder of pipelines are copies, which tests may add to."""
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # Kedro adds to it
    project.root = project.folder / "work"
    if request.param == "checkout":
        shutil.copytree(ROOT / "conf", project.root / "conf")
        shutil.copy(ROOT / "pyproject.toml", project.root)
        (own := project.root / "src/rlverdict/pipelines").mkdir(parents=True)
        monkeypatch.setattr(
            rlverdict.pipelines, "__path__", [*rlverdict.pipelines.__path__, str(own)]
        )
    else:
        assert CliRunner().invoke(cli, ["new", str(project.root)]).exit_code == 0
    write_study(project, AGENTS)
    yield project
    sys.path[:] = [entry for entry in sys.path if entry != str(project.root / "src")]
    for name in [
        n for n in sys.modules if n.startswith(("work_project", "rlverdict.pipelines.mine"))
    ]:
        del sys.modules[name]
    os.chdir(ROOT)
    bootstrap_project(ROOT)


@pytest.fixture
def nodes_run(monkeypatch):
    """Runs a command, and gives the names of the nodes that ran."""
    from rlverdict.project.command import KedroCommand

    names, before = [], KedroCommand.before
    monkeypatch.setattr(
        KedroCommand, "before", lambda s, node, i: names.append(node.name) or before(s, node, i)
    )

    def run(project, *options, pipeline="compare", **params):
        names.clear()
        project.run(pipeline, *options, **params)
        return set(names)

    return run


def request_for(path, **params):
    return read_request({"experiment": str(path), **params}, [], ROOT)


def test_every_node_is_a_plain_function_in_a_nodes_file(project):
    tuned = write_study(project, AGENTS, "tuning: {}")
    for pipeline in pipelines_for(request_for(tuned, n_fit="auto", gif=True)).values():
        for node in pipeline.nodes:
            assert type(node.func) is types.FunctionType and node.func.__closure__ is None
            assert inspect.getsourcefile(node.func).endswith("nodes.py")
            assert node.func.__doc__


@pytest.mark.parametrize("n_fit", [5, "auto"])
def test_the_nodes_work_on_a_catalog_in_memory_and_without_hooks(project, n_fit):
    request = request_for(write_study(project, AGENTS), n_fit=n_fit)
    pipeline = pipelines_for(request)["compare"]
    parameters = parameters_for(request)
    parameters |= {f"fit.{label}": which for label, which in parameters["fit"].items()}
    catalog = DataCatalog({n: MemoryDataset(copy_mode="assign") for n in pipeline.datasets()})
    for name, value in parameters.items():
        catalog[f"params:{name}"] = value
    with Scheduler(RunOptions(output_dir=project.output_dir, launcher="sequential")) as scheduler:
        catalog.save("scheduler", scheduler)
        catalog.save("earlier_results", [])
        SequentialRunner().run(pipeline, catalog)
    assert catalog.load("summary")["mean"].tolist() == [4, 5]
    assert "b is better than a" in catalog.load("report")


def test_all_the_runs_are_queued_together(project, monkeypatch):
    batches = []
    monkeypatch.setattr(
        "rlverdict.lifecycle.progress.ProgressBar.queued", lambda s, jobs: batches.append(len(jobs))
    )
    write_study(project, {"a": {}, "b": {}}, "tuning: {n_trials: 2, n_fit: 1, n_confirm: 0}")
    searches = {f"agents.{name}.search.level": "[1;2]" for name in "ab"}
    project.run(**searches, **{"tuning.pruner_method": "none"})
    assert batches == [4, 4]


def test_edited_scores_are_judged_and_reported_as_edited(study):
    study.run(n_fit=5)
    scores = study.table("scores")
    edited = scores.assign(
        score=scores["score"] + 10 * (scores["agent"] == "a") + scores["run"] / 8
    )
    added = edited[edited["agent"] == "b"].assign(agent="theirs")
    pd.concat([edited, added]).to_csv(study.result_dir / "scores.csv", index=False)
    said = study.run("compare", "--from-nodes", "compute_statistics", n_fit=5)
    assert "a is better than b" in said and "10 reused" in said
    assert study.table("summary")["mean"].tolist() == [14.25, 5.25, 5.25]
    assert "not the store" in (study.result_dir / "report.html").read_text()
    assert pd.read_csv(study.result_dir / "history/1/summary.csv")["mean"].tolist() == [4, 5]
    assert (n_stored(study), len(study.table("scores"))) == (10, 15)
    assert "not the store" not in study.run(n_fit=5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.drop(columns="score"), "'score' is missing"),
        (lambda t: t.assign(score="x"), "numbers"),
    ],
)
def test_scores_that_were_spoilt_are_refused(project, edit, message):
    write_study(project, AGENTS)
    project.run()
    edit(project.table("scores")).to_csv(project.result_dir / "scores.csv", index=False)
    assert message in project.run("compare", "--from-nodes", "compute_statistics", exit_code=1)
    assert (project.result_dir / "report.html").exists()


def test_other_statistics_need_only_the_last_nodes(study, nodes_run):
    study.run()
    last = {"compute_statistics", "draw_figures", "write_report"}
    assert nodes_run(study, "--only-missing-outputs", **{"statistics.alpha": 0.01}) == last
    assert study.record()["experiment"]["statistics"]["alpha"] == 0.01
    assert (study.result_dir / "history/1/report.html").exists()


def test_selections_have_kedros_meanings(study, nodes_run):
    planning = {"read_experiment", "plan_runs"}
    assert nodes_run(study, "--to-outputs", "plan") == planning
    assert "'fitted_pays__a'" in study.run("compare", "--nodes", "evaluate_pays__a", exit_code=1)
    assert n_stored(study) == 0
    assert nodes_run(study, "--nodes", "fit_pays__a") == {"fit_pays__a"}
    assert nodes_run(study, "--nodes", "evaluate_pays__a") == {"evaluate_pays__a"}
    assert n_stored(study) == 2
    assert nodes_run(study, "--tags", "b") == {*planning, "fit_pays__b", "evaluate_pays__b"}
    assert "gather" in nodes_run(study, "--from-nodes", "gather")
    assert scores_by_agent(study) == {"a": [4, 4], "b": [5, 5]}


def test_only_fit_nodes_train(study):
    study.run("fit")
    next(study.output_dir.glob("06_models/runs/a/**/manifest.json")).unlink()
    assert "not fitted" in study.run("compare", "--nodes", "evaluate_pays__a", exit_code=1)
    assert n_stored(study) == 3


@pytest.mark.parametrize("change", ["setting", "code", "file", "retrain"])
def test_a_stale_output_counts_as_missing(study, nodes_run, change):
    study.write("5", "level.txt")
    code = study.folder / "bidding.py"
    read = "int(Path(__file__).with_name('level.txt').read_text()) * bool(level) + noise"
    code.write_text(code.read_text().replace("level + noise", read))
    study.run()
    assert nodes_run(study, "--only-missing-outputs") <= {"compute_statistics", "draw_figures"}
    params = {"agents.b.init_kwargs.gain": 0.5} if change == "setting" else {}
    if change == "code":
        code.write_text(code.read_text().replace("bool(level)", "bool(level) * 7 / 5"))
    elif change in ("file", "retrain"):
        study.write("7", "level.txt")
    if change == "retrain":
        study.run("fit", retrain="all")
    refusal = study.run("compare", "--from-nodes", "compute_statistics", exit_code=1, **params)
    assert "out of date. Its node, gather, must run" in refusal
    assert "write_report" in nodes_run(study, "--only-missing-outputs", **params)
    assert scores_by_agent(study) == {"a": [4, 4], "b": [7, 7]}


def test_a_lost_run_makes_what_follows_from_it_missing(project, nodes_run):
    write_study(project, AGENTS)
    project.run()
    next(project.output_dir.glob("06_models/runs/a/**/manifest.json")).unlink()
    ran = nodes_run(project, "--only-missing-outputs")
    assert {"fit_pays__a", "gather"} <= ran and "fit_pays__b" not in ran
    assert project.record()["runs"] == {"trained": 1, "reused": 3, "failed": 0}


def test_a_tuned_and_sequential_plan_stays_current(project, nodes_run):
    write_study(project, AGENTS, "tuning: {n_trials: 2, n_fit: 1, n_confirm: 0}")
    params = {"agents.a.search.level": "[1;2]"}
    params |= {"n_fit": "auto", "agents.b.tune": False}
    assert "fit_until_decided" in nodes_run(project, **params)
    pairs = project.table("pairs")
    assert "tune_a" not in nodes_run(project, "--only-missing-outputs", **params)
    project.run("compare", "--from-nodes", "compute_statistics", **params)
    pd.testing.assert_frame_equal(project.table("pairs"), pairs)


def test_a_study_judges_edited_scores_and_knows_what_is_missing(project, nodes_run):
    project.write(STUDY)
    project.run("offpolicy")
    assert "learn" not in nodes_run(project, "--only-missing-outputs", pipeline="offpolicy")
    project.table("scores").assign(score=3.0).to_csv(project.result_dir / "scores.csv", index=False)
    assert "not the store" in project.run("offpolicy", "--from-nodes", "compute_statistics")
    assert set(project.table("summary")["mean"]) == {3}
    assert "learn" in nodes_run(project, "--only-missing-outputs", pipeline="offpolicy", seed=1)


def test_results_made_elsewhere_are_read_again_when_they_change(project, nodes_run):
    source = project.write("agent,run,score\na,0,1\na,1,3\n", "study.csv")
    project.run("analyse", source=source)
    options = {"pipeline": "analyse", "source": source}
    assert "read_source" not in nodes_run(project, "--only-missing-outputs", **options)
    project.write("agent,run,score\na,0,1\na,1,13\n", "study.csv")
    nodes_run(project, "--only-missing-outputs", **options)
    assert project.table("summary")["mean"].tolist() == [7]


def test_a_pipeline_of_ones_own_runs_alone_or_after_compare(study):
    from kedro.framework.cli.pipeline import create_pipeline

    os.chdir(study.root)
    metadata = bootstrap_project(study.root)
    made = CliRunner().invoke(create_pipeline, ["mine"], obj=metadata)
    assert made.exit_code == 0, made.output
    assert "has no nodes yet" in study.run("mine", exit_code=1)
    (study.root / "src" / metadata.package_name / "pipelines/mine/pipeline.py").write_text(MINE)
    for name in [name for name in sys.modules if ".pipelines.mine" in name]:
        del sys.modules[name]
    study.write("bonus: 100", "work/conf/base/parameters_mine.yml")
    best = study.folder / "best.json"
    study.write(
        f"best: {{type: json.JSONDataset, filepath: '{best}'}}", "work/conf/local/catalog.yml"
    )
    assert "which the node gather makes" in study.run("mine", exit_code=1)
    study.run("compare,mine")
    assert json.loads(best.read_text()) == {"best": 105, "episodes": 16, "bid": 5}
    study.run("mine", bonus=200)
    assert json.loads(best.read_text())["best"] == 205
    assert "out of date" in study.run("mine", exit_code=1, seed=1)
    assert "mine" in pipelines
    assert "unknown key" in study.run("mine", exit_code=1, bonuss=1)
    study.write("n_fitt: 3", "work/conf/base/parameters_mine.yml")
    assert "Did you mean 'n_fit'?" in study.run(exit_code=1)


def test_a_table_is_written_where_and_how_the_catalog_says(study):
    entries = f"""
        scores: {{type: pandas.ParquetDataset, filepath: '{study.folder}/mine/s.parquet'}}
        report: {{type: text.TextDataset, filepath: '{study.folder}/mine/page.html'}}
    """
    study.write(entries, "work/conf/local/catalog.yml")
    said = study.run()
    assert f"Report: {study.folder}/mine/page.html" in said and "not the store" not in said
    assert pd.read_parquet(study.folder / "mine/s.parquet")["score"].tolist() == [4, 4, 5, 5]
    assert not (study.result_dir / "scores.csv").exists()
    assert study.table("summary")["mean"].tolist() == [4, 5]


def test_kedro_viz_shows_each_nodes_code_and_parameters(study):
    from kedro_viz.data_access import DataAccessManager
    from kedro_viz.integrations.kedro.data_loader import load_data
    from kedro_viz.models.flowchart.node_metadata import TaskNodeMetadata
    from kedro_viz.server import populate_data

    os.chdir(study.root)
    manager, params = DataAccessManager(), {"experiment": str(study.folder / "study.yml")}
    populate_data(manager, *load_data(study.root, extra_params=params))
    tasks = [node for node in manager.nodes.as_list() if node.type == "task"]
    shown = {node.name: TaskNodeMetadata(task_node=node) for node in tasks}
    assert all(each.code.startswith("def ") for each in shown.values())
    assert shown["fit_pays__a"].parameters == {"fit.pays__a": {"agent": "a", "env": "Pays"}}
