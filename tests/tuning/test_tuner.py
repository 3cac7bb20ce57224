"""Tuning with real runs."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from rlverdict.common.errors import UserError
from rlverdict.pipelines.training.planner import RunPlanner
from tests.tuning import toys
from tests.tuning.studies import ECHO, TOYS, UNIT, engine_in, experiment, summary, tuned
from tests.tuning.toys import height

pytestmark = pytest.mark.slow

DERIVED = {"agent_class": f"{TOYS}.Derived", "search": {}}
THREE_POINTS = {"search": {"x": [0.0, 0.3, 1.0]}}
SUITE = {
    "train_env": None,
    "envs": {
        "small": ECHO | {"normalise": {"low": -1, "high": 0}},
        "large": ECHO | {"params": {"scale": 100}, "normalise": {"low": -200, "high": 0}},
    },
}


@pytest.fixture(autouse=True)
def _count_steps_afresh():
    toys.steps_taken.clear()


@pytest.mark.parametrize("score", ["final", "curve_average"])
def test_partial_fits_continue(tmp_path, score):
    agent, more = {"init_kwargs": {"slope": 1}}, {"statistics": {"score": score}}
    result = tuned(tmp_path, experiment(agent, more, n_trials=6, pruner_method="halving"))
    for _, _, params, reported in summary(tmp_path, result):
        steps = 2 * np.arange(1, len(reported) + 1)
        gain = steps if score == "final" else (steps + 1) / 2
        assert list(reported.values()) == pytest.approx(height(**params) + gain)
    spent = [8 if trial.state == "complete" else 4 for trial in result.metadata.trials]
    assert list(Counter(toys.steps_taken).values()) == spent
    assert result.metadata.steps == sum(spent) < 6 * 8


def test_an_agent_that_cannot_pause_is_scored_once(tmp_path):
    spec = experiment({"agent_class": f"{TOYS}.InOneGo"}, pruner_method="halving")
    result = tuned(tmp_path, spec)
    assert [len(reported) for *_, reported in summary(tmp_path, result)] == [1] * 4
    assert result.metadata.pruner == "none"


def test_derived_values_and_odd_choices_survive_a_resume(tmp_path):
    agent = DERIVED | {"init_kwargs": {"x": 5, "slope": 0.0}}
    for n_trials in (4, 8):
        result = tuned(tmp_path, experiment(agent, n_trials=n_trials, n_confirm=1))
    params = summary(tmp_path, result)[result.metadata.chosen_trial][2]
    assert {trial.state for trial in result.metadata.trials} == {"complete"}
    assert result.values["x"] == 1 - params["one_minus_x"]
    assert result.values["idle"] in [(64, 64), (8,), Path]
    assert result.groups[0].recipe.init_kwargs == {"slope": 0.0, **result.values}


def test_a_global_value_is_not_tuned(tmp_path):
    spec = experiment(DERIVED, {"global_init_kwargs": {"y": 0.2}}, n_trials=6)
    result = tuned(tmp_path, spec)
    assert result.metadata.tuning_score == pytest.approx(height(result.values["x"], 0.2))
    assert result.values.keys() == {"x", "idle"}
    assert "y" not in result.metadata.importances


@pytest.mark.parametrize(
    ("more", "tuning", "x", "score"),
    [
        ({}, {}, 0.3, 0),
        ({"statistics": {"lower_is_better": True}}, {}, 1.0, -0.49),
        ({}, {"eval_env": ECHO | {"params": {"scale": -2}}}, 1.0, 0.98),
        ({"eval_env": ECHO | {"params": {"scale": -2}}}, {}, 0.3, 0),
        (SUITE, {}, 0.3, 1),
        (SUITE | {"statistics": {"lower_is_better": True}}, {}, 1.0, (0.49 + 49 / 200) / 2),
        ({}, {"evaluation_function": f"{TOYS}.one_for_each"}, 0.3, 0),
        (
            SUITE,
            {"evaluation_function": toys.plain_float, "evaluation_function_kwargs": {"sign": -1}},
            1.0,
            (0.49 + 49) / 2,
        ),
    ],
)
def test_what_is_optimised(tmp_path, more, tuning, x, score):
    spec = experiment(THREE_POINTS, more, sampler_method="grid", n_fit=2, n_confirm=1, **tuning)
    result = tuned(tmp_path, spec)
    assert result.values == {"x": x}
    assert result.metadata.tuning_score == pytest.approx(score)


def test_an_edited_score_starts_a_new_study(tmp_path):
    scores = (lambda agents, env: agents[0].score, lambda agents, env: -agents[0].score)
    specs = [experiment(THREE_POINTS, sampler_method="grid", evaluation_function=f) for f in scores]
    assert [tuned(tmp_path, spec).values["x"] for spec in specs] == [0.3, 1.0]
    assert len(toys.steps_taken) == 3 * 8


def test_finalists_differ_and_further_seeds_choose(tmp_path):
    agent = THREE_POINTS | {"init_kwargs": {"noise": 0.01}}
    facts = tuned(tmp_path, experiment(agent, n_trials=12, n_confirm=2)).metadata
    finalists = [trial for trial in facts.trials if trial.confirmed_score is not None]
    assert sorted(trial.parameters["x"] for trial in finalists) == [0.0, 0.3, 1.0]
    assert facts.chosen_trial == max(finalists, key=lambda trial: trial.confirmed_score).number
    assert list(Counter(toys.steps_taken).values()) == [8] * (12 + 3 * 2)


def test_workers_do_not_change_the_study(tmp_path):
    methods = {"pruner_method": "halving", "sampler_kwargs": {"n_startup_trials": 2}}
    spec = experiment({"init_kwargs": {"noise": 0.1}}, n_trials=8, n_confirm=1, **methods)
    alone = tuned(tmp_path / "alone", spec)
    shared = tuned(tmp_path / "shared", spec, launcher="joblib", n_jobs=2)
    assert summary(tmp_path / "shared", shared) == summary(tmp_path / "alone", alone)
    assert shared.metadata.trials == alone.metadata.trials


def test_failing_trials_are_recorded_and_the_study_goes_on(tmp_path):
    def run(folder, n_trials):
        spec = experiment(
            {"init_kwargs": {"cliff": 0.5}}, n_trials=n_trials, pruner_method="median"
        )
        return tuned(tmp_path / folder, spec).metadata.trials

    run("parts", 7)
    trials = run("parts", 9)
    assert trials == run("whole", 9)
    failed = [trial for trial in trials if trial.state == "failed"]
    assert failed == [trial for trial in trials if trial.parameters["x"] > 0.5]
    assert {trial.error for trial in failed} == {"RuntimeError: over the cliff"}


@pytest.mark.parametrize(
    ("agent", "tuning", "cause"),
    [
        ({"init_kwargs": {"cliff": -1}}, {}, "over the cliff"),
        ({}, {"evaluation_function": toys.forgetful}, "returned None"),
        ({}, {"evaluation_function": lambda agents, env: np.nan}, "the score is nan"),
        ({}, {"pruner_method": "halving", "pruner_kwargs": {"bootstrap_count": 9}}, "were pruned"),
    ],
)
def test_no_finished_trial_is_an_error_and_is_not_remembered(tmp_path, agent, tuning, cause):
    with pytest.raises(UserError, match=f"agents.a: none of its 4 tuning trials finished.*{cause}"):
        tuned(tmp_path, experiment(agent, **tuning))
    assert not list(tmp_path.glob("06_models/studies/*.log"))


def test_ctrl_c_may_keep_the_best_so_far(tmp_path, monkeypatch):
    def interrupted(folder, step, may_end_early):
        toys.steps_taken.clear()
        monkeypatch.setenv("INTERRUPT_AT_STEP", str(step))
        return tuned(tmp_path / folder, experiment(n_trials=12), may_end_early)

    facts = interrupted("kept", 4 * 8 + 3, may_end_early=True).metadata
    assert len(facts.trials) == 4
    assert facts.tuning_score == max(trial.score for trial in facts.trials)
    for folder, step, may_end_early in [("too soon", 3, True), ("not asked", 4 * 8 + 3, False)]:
        with pytest.raises(KeyboardInterrupt):
            interrupted(folder, step, may_end_early)


def test_tuning_pure_noise_gains_nothing_in_the_final_scores(tmp_path):
    """Every score is standard normal. The best 3 of 20 average 1.47, and the final runs 0."""
    toys.steps_taken.clear()
    agent = {"agent_class": f"{TOYS}.Bowl", "init_kwargs": {"x": 0.3, "noise": 1}}
    agents = dict.fromkeys("abc", agent | {"search": {"idle": UNIT}})
    more = {"agents": agents, "n_fit": 14, "budget": {"steps": 1}}
    with engine_in(tmp_path) as scheduler:
        comparison = RunPlanner(experiment(None, more, n_trials=20, n_confirm=1), scheduler)
        studies = [each.metadata for each in comparison.tuned.values()]
        tuning_seeds = set(toys.steps_taken)
        final = comparison.scores(comparison.runs)["score"]
    assert np.mean([study.tuning_score for study in studies]) > 0.9
    assert abs(final.mean()) < 3 / np.sqrt(42)
    assert len(tuning_seeds) == 3 * (20 + 3)
    assert len({run.seed for run in comparison.runs} - tuning_seeds) == len(final) == 42
