"""The other pipelines, the choice of nodes, and mistakes on the command line."""

import io
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from rlverdict.project.request import read_request
from tests.pipelines.studies import n_stored, scores_by_agent, write_study
from tests.project import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def study(project):
    write_study(project, {"a": {"gain": 1}, "b": {"level": 5}})
    return project


def test_check_stores_nothing_and_says_what_is_left(study):
    printed = study.run("check", n_fit=10)
    assert "The experiment is valid. What is left takes" in printed
    assert "roughly under" not in printed
    assert "a gap of 1.32 standard deviations" in printed  # Cohen's d for n = 10 at 80% power
    assert not study.output_dir.exists()
    study.run("fit")
    assert "Every run is stored already." in study.run("check")


def test_check_counts_a_run_once_however_many_environments_score_it(project):
    variants = "eval_envs: {x: {constructor: bidding.Pays}, y: {constructor: bidding.Pays}}"
    write_study(project, {"a": {}}, variants)
    assert "on 2 workers" in project.run("check", n_jobs=8, launcher="joblib")


def test_check_finds_a_fault_in_the_first_steps(study):
    printed = study.run("check", exit_code=1, **{"train_env.params.scale": ".nan"})
    assert "agents.a: a few steps on Pays raised" in printed


def test_cautions_come_before_training_and_from_check(study):
    unlearning = {"agents.a.init_kwargs.gain": -1}
    assert "a on Pays: it unlearns." in study.run("check", **unlearning)
    assert study.run("fit", **unlearning).startswith("a on Pays: it unlearns.\nRuns:")


def test_evaluate_scores_stored_agents_and_never_trains(study):
    assert "not fitted" in study.run("evaluate", exit_code=1)
    assert n_stored(study) == 0
    study.run("fit")
    assert not (study.result_dir / "scores.csv").exists()
    other = {"eval_env.constructor": "bidding.Pays", "eval_env.params.scale": 10}
    printed = study.run("evaluate", **other)
    assert "4 reused" in printed and "Evaluation used Pays(scale=10), in place of" in printed
    assert scores_by_agent(study) == {"a": [40, 40], "b": [50, 50]}
    assert "Score at 2 on Pays" in study.run("evaluate", at=2)
    assert "Score at 2 on Pays" in (study.result_dir / "table.tex").read_text()
    assert "by its score at 2 of its budget" in (study.result_dir / "report.html").read_text()
    assert scores_by_agent(study) == {"a": [2, 2], "b": [5, 5]}
    assert "Choose from: 2, 4" in study.run("evaluate", at=3, exit_code=1)
    assert scores_by_agent(study) == {"a": [2, 2], "b": [5, 5]}


def test_a_gif_shows_each_agent(project):
    project.write(
        "train_env: rlverdict/GridWorld-v0\nhorizon: 4\nbudget: {steps: 4}\nagents: [random]"
    )
    project.run(n_fit=1, gif=True)
    data = (project.result_dir / "videos" / "rlverdict_gridworld_v0__random.gif").read_bytes()
    assert 1 < Image.open(io.BytesIO(data)).n_frames <= 5


@pytest.mark.parametrize(
    ("options", "n_runs"),
    [(["--to-nodes", "fit_pays__b"], 2), (["--tags", "a"], 2), (["--tags", "fit"], 4)],
)
def test_a_choice_of_nodes_trains_only_those(study, options, n_runs):
    assert f"{n_runs} trained" in study.run("compare", *options)
    assert n_stored(study) == n_runs


@pytest.mark.parametrize(
    ("command", "params", "message"),
    [
        (
            "compare",
            {"experimnt": "x"},
            "--params: experimnt: unknown key. Did you mean 'experiment'?",
        ),
        ("compare", {"experiment": "gridwrld"}, "Did you mean 'gridworld'?"),
        ("compare", {"alpha": 0.01}, "Did you mean 'statistics.alpha'?"),
        ("compare", {"statistics.baseline": "c"}, "statistics.baseline: there is no agent 'c'"),
        ("compare", {"agents.b.init_kwargs.levl": 1}, "--params: agents.b.init_kwargs.levl: unk"),
        ("compare", {"n_jobs": 0}, "--params: n_jobs: should be at least 1"),
        ("compare", {"output_dir": ROOT / "Makefile"}, "is a file; choose a folder"),
        ("compare", {"description": "${x}"}, "--params or parameters.yml"),
        ("compare", {"at": 2}, "`at` belongs to the evaluate pipeline"),
        ("compare", {"gif": True}, "has no rgb_array render mode"),
        ("compare", {"source": "x.csv"}, "use --pipeline=analyse"),
        ("compare", {"normalised": True}, "belongs to the analyse pipeline"),
        ("evaluate", {"at": 2, "n_fit": "auto"}, "`at` needs a fixed number of runs"),
        ("analyse", {}, "--params source=PATH"),
        ("analyse", {"source": "x.csv", "n_fit": 3}, "n_fit: has no meaning beside `source`"),
        ("tune", {}, "the experiment tunes nothing"),
        ("compar", {}, "Did you mean 'compare'?"),
        ("compare --env nowhere", {}, "Check --env"),
        ("compare --runner ThreadRunner", {}, "n_jobs=N"),
        ("compare --to-nodes fit_pays_b", {}, "Did you mean 'fit_pays__b'?"),
        ("compare --tags a --nodes gather", {}, "no node meets all of these conditions"),
        ("compare --from-nodes draw_figures", {}, "Use --to-nodes"),
    ],
)
def test_a_mistake_is_refused_before_any_training(study, command, params, message):
    printed = study.run(*command.split(), exit_code=1, **params)
    assert message in printed
    assert n_stored(study) == 0


@pytest.fixture
def conf(project):
    """A configuration with no experiments, and an environment called `lab`."""
    folder = project.folder / "conf"
    shutil.copytree(ROOT / "conf" / "base", folder / "base", ignore=lambda *_: ["experiments"])
    project.write("n_fit: 1", "conf/lab/parameters.yml")
    (folder / "local").mkdir()
    return folder


def test_an_environment_has_experiments_and_parameters_of_its_own(study, conf):
    study.write("base_config: ../../../study.yml", "conf/lab/experiments/mine.yml")
    options = ["--conf-source", str(conf), "--env", "lab"]
    assert "2 trained" in study.run("fit", *options, experiment="mine")


def test_a_file_in_the_current_folder_comes_before_a_shipped_experiment(study, monkeypatch):
    study.write("base_config: study.yml\nn_fit: 3", "gridworld.yml")
    monkeypatch.chdir(study.folder)
    shipped = [ROOT / "conf" / "base" / "experiments"]
    assert read_request({"experiment": "gridworld"}, shipped, ROOT).subject.n_fit == 3


def test_analyse_needs_no_experiment(project, conf):
    source = project.write("agent,run,score\na,0,1\na,1,3\n", "study.csv")
    project.run("analyse", "--conf-source", str(conf), source=source, experiment="cartpole")
    assert project.table("summary")["mean"].tolist() == [2]


@pytest.mark.drawn
def test_an_unchanged_rerun_is_quiet_and_needs_no_slow_library(project):
    """In a fresh process, whose locale cannot spell every letter."""
    project.write("""
        train_env: CartPole-v1
        budget: {steps: 5}
        n_fit: 1
        n_sim: 1
        eval_every: 0
        global_init_kwargs: {ent_coef: 0.1}
        agents: {é: {agent_class: a2c, init_kwargs: {entr_coef: 0, fused: false}}}
    """)
    project.run(tracking=True)
    script = """if True:
        import sys
        started = []
        sys.addaudithook(lambda name, args: name == "subprocess.Popen" and started.append(args[0]))
        from kedro.framework.cli import main
        try:
            main()
        finally:
            slow = {"torch", "numba", "mlflow", "matplotlib", "optuna", "scipy.stats"}
            print(slow & {*sys.modules} | {sys.executable} & {*started})
    """
    done = subprocess.run(
        [sys.executable, "-c", script, "run", *project.arguments("compare", {"tracking": True})],
        cwd=ROOT,
        env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.lstrip().startswith("Final score on CartPole-v1")
    assert "1 reused" in done.stdout
    assert "MLflow: http://127.0.0.1:5000/#/experiments/1/" in done.stdout
    assert done.stdout.endswith("set()\n")
    assert project.table("scores")["agent"].tolist() == ["é"]
    assert list(project.result_dir.glob("figures/*.pdf"))


def test_a_second_params_option_would_drop_the_first_and_is_refused(study, monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["kedro", "run", "--params", "experiment=a", "--params=seed=1"]
    )
    assert "give --params once" in study.run(exit_code=2)


def test_a_table_given_as_the_experiment_is_pointed_to_analyse(study):
    assert "--params source=mine.csv" in study.run(experiment="mine.csv", exit_code=1)
