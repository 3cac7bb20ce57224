import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from tests.project import ROOT
from tests.tracking.test_mlflow import repeated_points, runs_in

pytestmark = pytest.mark.slow

STUDY = """
    train_env: rlverdict/PuddleWorld-v0
    n_fit: 10
    n_sim: 2
    budget: {steps: 300}
    eval_every: 150
    eval_horizon: 30
    offpolicy: {n_excursions: 3, excursion_spacing: 5}
    statistics: {n_resamples: 100, curve_resamples: 100}
    global_init_kwargs: {lambda_c: 0, alpha_a: 0.003}
    agents:
      ace: {init_kwargs: {eta: 1}, grid: {alpha_w: [0.01, 0.1, 1e9]}}
      off_pac: {agent_class: ace, init_kwargs: {eta: 0, alpha_w: 0.1}}
"""
FINITE = """
    train_env: rlverdict/Counterexample-v0
    n_fit: 2
    budget: {steps: 200}
    offpolicy: {behaviour: mine.leaning, objectives: episodic}
    agents:
      q: {agent_class: mine.QLearner, grid: {step_size: [0.5, 1]}}
"""


def test_the_counterexample_parts_the_two_gradients(project):
    project.name = "counterexample"
    project.run("offpolicy", experiment="counterexample", n_fit=2, eval_every=0)
    means = project.table("summary").set_index("agent")["mean"].to_dict()
    assert means == pytest.approx({"eta=1": 1.25, "eta=0": 0.875}, abs=0.025)


def test_a_sweep_is_chosen_on_even_runs_and_compared_in_pairs_on_odd_ones(project, monkeypatch):
    charts = []
    monkeypatch.setattr("rlverdict.report.draw_figures", lambda own: charts.extend(own) or {})
    project.write(STUDY)
    assert "1 of 4 configurations diverged" in project.run("offpolicy")
    scores = project.table("scores")
    assert set(scores["agent"][scores["status"] == "diverged"]) == {"ace[alpha_w=1000000000]"}
    for objective, pair in zip(
        ("episodic", "excursions"), project.table("pairs").itertuples(), strict=True
    ):
        stored = np.load(project.output_dir / f"07_model_output/study/{objective}_performance.npy")
        final = stored["results"][:, :, -1].mean(axis=-1)
        best = final[:2, ::2].mean(axis=1).argmax()
        assert np.isnan(final[2]).all() and pair.n_a == 5
        assert pair.p == pytest.approx(stats.ttest_rel(final[best, 1::2], final[3, 1::2]).pvalue)
    # Once for both objectives; the third configuration overflows before its first checkpoint.
    page = (project.output_dir / "08_reporting/study/report.html").read_text()
    cells = re.findall(r"<t[dh][^>]*>([^<]*)", page[page.index("Budget per run") :])
    assert (cells[6:8], cells[12:14]) == (["30", "7,500"], ["10", "3,000"])
    [chart] = charts
    assert chart.key == "sensitivity_alpha_w" and len(chart.panels) == 2
    assert "diverged" in chart.legend[-1].style.label

    assert "Runs:   40 reused" in project.run("evaluate", n_sim=3)
    assert project.table("evaluations").query("env.str.contains('episodic')")["episode"].max() == 2


def test_evaluate_loses_nothing_and_when_refused_changes_nothing(project, monkeypatch):
    def files():
        paths = filter(Path.is_file, project.output_dir.rglob("*"))
        return {path: path.read_bytes() for path in paths}

    monkeypatch.setattr("rlverdict.report.draw_figures", lambda charts: {})
    project.write(STUDY)
    project.run("offpolicy", n_fit=3)
    assert "Runs:   8 reused" in project.run("evaluate", n_fit=2)
    before = files()
    for mistake in ({"n_fit": 4}, {"n_fit": 2, "seed": 5}):
        assert "not learnt" in project.run("evaluate", **mistake, exit_code=1)
    assert files() == before
    tracker = Mock()
    monkeypatch.setattr("rlverdict.lifecycle.command.Tracker", Mock(return_value=tracker))
    assert "Runs:   12 reused" in project.run("evaluate", n_fit=3, tracking=True)
    assert tracker.reported.called and tracker.swept.called


def test_mlflow_gets_one_child_for_each_configuration_and_none_twice(project, monkeypatch):
    monkeypatch.setattr("rlverdict.report.draw_figures", lambda charts: {})
    project.write(STUDY.replace("0.01, 0.1, 1e9", "0.1, 1e9"))
    project.run("offpolicy", n_fit=2, tracking=True)
    project.write(STUDY)
    project.run("offpolicy", n_fit=2, tracking=True)
    parents, children = runs_in(project.output_dir)
    assert [parent["status"] for parent in parents] == ["FINISHED"] * 2
    assert [(child["name"], child["tags"]["state"]) for child in children] == [
        ("ace[alpha_w=0.1]", "ok"),
        ("ace[alpha_w=1000000000]", "diverged"),
        ("off_pac", "ok"),
        ("ace[alpha_w=0.01]", "ok"),
    ]
    assert [step for step, _ in children[0]["metrics"]["episodic_return"]] == [0, 150, 300]
    assert not repeated_points(project.output_dir)


def test_check_validates_without_any_work(project):
    project.write(STUDY)
    assert "valid: 4 configurations × 10 runs × 300 steps" in project.run("check")
    assert not list(project.output_dir.rglob("*.npy"))
    project.write(STUDY.replace("lambda_c", "lamda_c"))
    assert "Did you mean 'lambda_c'" in project.run("check", exit_code=1)


def test_the_manuals_learner_is_swept_and_its_error_is_a_failure(project, monkeypatch):
    monkeypatch.setattr("rlverdict.report.draw_figures", lambda charts: {})
    [learner] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/offpolicy.md").read_text(), re.S)
    faulty = learner.replace("q = self.weights", "q = self.weights; int(str(self.step_size))")
    project.write(
        faulty + "def leaning(state): return [0.3, 0.7] if state else [0.6, 0.4]", "mine.py"
    )
    project.write(FINITE)
    assert "2 runs failed" in project.run("offpolicy", exit_code=1)
    scores = project.table("scores")
    assert scores["status"].tolist() == ["failed", "failed", "ok", "ok"]
    assert scores["score"].tolist()[2:] == [2, 2]
    project.run("offpolicy", exit_code=1)
    assert project.record()["runs"] == {"trained": 0, "reused": 2, "failed": 2}


def test_each_kind_of_file_is_sent_to_its_own_pipeline(project):
    assert "use --pipeline=offpolicy" in project.run(
        "compare", experiment="puddle_world", exit_code=1
    )
    assert "--pipeline=compare" in project.run("offpolicy", experiment="gridworld", exit_code=1)


def test_ace_is_also_an_ordinary_agent_that_can_be_tuned(project):
    project.write("""
        train_env: rlverdict/Counterexample-v0
        n_fit: 2
        budget: {steps: 300}
        horizon: 2
        tuning: {n_trials: 3, n_fit: 1}
        agents: {ace: {init_kwargs: {alpha_a: 0.1, alpha_w: 0.1, lambda_c: 0, eta: 1}}}
    """)
    project.run("compare")
    assert {"alpha_a", "lambda_c", "eta"} <= project.record()["tuning"][0]["chosen"].keys()
    assert (project.table("scores")["score"] > 0.75).all()  # the uniform policy's return
