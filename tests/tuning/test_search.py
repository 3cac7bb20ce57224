"""Samplers and pruners, on scores that come from a formula."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from tests.tuning.studies import UNIT, checked, experiment, skip_training, study_of, summary, tuned
from tests.tuning.toys import height

PRUNERS = ["none", "halving", "median", "hyperband"]
STEPPED = {"search": {name: UNIT | {"step": 0.25} for name in "xy"}}


@pytest.fixture(autouse=True)
def _by_formula(monkeypatch):
    skip_training(monkeypatch)


@pytest.mark.parametrize("pruner", PRUNERS)
@pytest.mark.parametrize("sampler", ["random", "tpe", "grid", "cmaes"])
def test_a_study_in_instalments_equals_one_made_at_once(tmp_path, sampler, pruner):
    def run(folder, n_trials):
        methods = {"sampler_method": sampler, "pruner_method": pruner}
        spec = experiment(STEPPED if sampler == "grid" else None, n_trials=n_trials, **methods)
        return summary(tmp_path / folder, tuned(tmp_path / folder, spec))

    whole = run("whole", 15)  # past TPE's random start, and CMA-ES's first update
    for n_trials in (3, 6, 13, 15):
        assert run("parts", n_trials) == whole[:n_trials]
    assert len({str(params) for _, _, params, _ in whole}) == 15


@pytest.mark.parametrize(
    ("sampler", "pruner", "learns"),
    [
        ("random", "none", False),
        ("optuna_default", "none", True),
        ("tpe", "hyperband", True),
        ("cmaes", "halving", True),
    ],
)
def test_late_trials_gather_at_the_optimum(tmp_path, sampler, pruner, learns):
    """Uniform draws lie at a mean squared distance of 2 (1/12 + 0.2²) = 0.25, and CMA-ES's
    first generation, around the centre with σ = 1/6, at 2 (1/36 + 0.2²) = 0.14."""
    for n_trials in (30, 64):
        spec = experiment(n_trials=n_trials, sampler_method=sampler, pruner_method=pruner)
        late = tuned(tmp_path, spec).metadata.trials[-20:]
    assert (np.median([-trial.score for trial in late]) < 0.04) == learns


@pytest.mark.parametrize("names", ["x", "xy"])
def test_cmaes_goes_through_generations_across_commands(tmp_path, names):
    for n_trials in range(5, 31, 5):
        agent = {"search": dict.fromkeys(names, UNIT)}
        result = tuned(tmp_path, experiment(agent, n_trials=n_trials, sampler_method="cma-es"))
    trials = study_of(tmp_path, result).trials[4:]  # the first batch is its random start
    generations = [trial.system_attrs["cma:generation"] for trial in trials]
    assert generations == sorted(generations)
    assert generations[-1] >= 3


def test_the_seed_and_the_samplers_arguments_count(tmp_path):
    def draws(more=None, **tuning):
        facts = tuned(tmp_path, experiment(None, more, n_trials=8, **tuning)).metadata
        return [trial.parameters["x"] for trial in facts.trials]

    plain, seeded = draws(), draws(sampler_kwargs={"seed": 1})
    assert len({*plain, *seeded, *draws({"seed": 1})}) == 24
    eager = draws(sampler_kwargs={"n_startup_trials": 4})
    assert eager[:4] == plain[:4]
    assert eager[4:] != plain[4:]


def test_a_grid_visits_each_point_once(tmp_path):
    search = {"x": {"low": 0, "high": 0.35, "step": 0.1}, "y": UNIT, "idle": [[64, 64], None, None]}
    listed = {"search_space": {"y": [0.2, 0.7]}}
    spec = experiment({"search": search}, n_trials=99, sampler_method="grid", sampler_kwargs=listed)
    result = tuned(tmp_path, spec)
    visited = [repr(tuple(trial.parameters.values())) for trial in result.metadata.trials]
    expected = itertools.product([0.0, 0.1, 0.2, 0.3], [0.2, 0.7], [[64, 64], None])
    assert sorted(visited) == sorted(map(repr, expected))
    assert (result.values["x"], result.values["y"]) == (0.3, 0.7)


@pytest.mark.parametrize("fraction", [0.25, 0.5])
@pytest.mark.parametrize("pruner", PRUNERS)
def test_pruners_save_steps_and_spare_the_best(tmp_path, pruner, fraction):
    methods = {"sampler_method": "random", "pruner_method": pruner}
    facts = tuned(
        tmp_path, experiment(n_trials=20, partial_fit_fraction=fraction, **methods)
    ).metadata
    n_pruned = sum(trial.state == "pruned" for trial in facts.trials)
    assert n_pruned == 0 if pruner == "none" else n_pruned >= 3
    assert (facts.steps == 20 * 8) == (pruner == "none")
    assert facts.tuning_score == max(height(**trial.parameters) for trial in facts.trials)


@given(st.integers(1, 20), st.integers(20, 10**6))
def test_a_fraction_of_one_nth_gives_n_stages(n, steps):
    more = {"budget": {"steps": steps}}
    spec = experiment(None, more, pruner_method="median", partial_fit_fraction=1 / n)
    stages = checked(spec)["a"].stages.values()
    assert list(stages) == [*(-(-k * steps // n) for k in range(1, n)), None]


def test_timeout_counts_the_clock_over_all_commands(tmp_path, monkeypatch):
    clock = itertools.count(step=10)  # read twice for each batch, which so lasts 10 s
    monkeypatch.setattr("rlverdict.tuning.search.monotonic", lambda: next(clock))
    for timeout, n_batches in [(15, 2), (15, 2), (35, 4)]:
        facts = tuned(tmp_path, experiment(n_trials=10**6, timeout=timeout)).metadata
        assert len(facts.trials) == 4 * n_batches


def test_fewer_trials_ignore_the_later_ones(tmp_path):
    tuned(tmp_path, experiment(n_trials=12))
    again, fresh = (tuned(f, experiment(n_trials=2)) for f in (tmp_path, tmp_path / "fresh"))
    assert again.metadata.trials == fresh.metadata.trials
    assert again.values == fresh.values


def test_importance_goes_to_the_parameter_that_matters(tmp_path):
    agent = {"search": {"x": UNIT, "idle": UNIT, "y": [0.7]}}
    spec = experiment(agent, n_trials=40, sampler_method="random", pruner_method="halving")
    shares = tuned(tmp_path, spec).metadata.importances
    assert shares.keys() == {"x", "idle"}
    assert shares["x"] > 0.7


def test_a_short_study_credits_a_choice_over_an_idle_range(tmp_path):
    """Any two or three best trials share a narrow part of a range, and so make it look vital."""
    agent, on_the_choice = {"search": {"x": [0.3, 1.0], "y": {"low": 0.69, "high": 0.71}}}, []
    for seed in range(8):
        spec = experiment(agent, {"seed": seed}, n_trials=20, sampler_method="random")
        on_the_choice.append(tuned(tmp_path, spec).metadata.importances["x"])
    assert np.median(on_the_choice) > 0.5


def test_a_torn_journal_is_mended_and_a_damaged_one_named(tmp_path):
    spec = experiment(n_trials=8, pruner_method="halving")
    result = tuned(tmp_path, spec)
    whole, path = summary(tmp_path, result), tmp_path / "06_models" / result.metadata.study
    content = path.read_bytes()
    for kept in (5, len(content) // 3, len(content) - 5):
        path.write_bytes(content[:kept])
        assert summary(tmp_path, tuned(tmp_path, spec)) == whole
    path.write_bytes(b"rubbish\n" + content)
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        tuned(tmp_path, spec)


@pytest.mark.parametrize("listed", [{}, {"search_space": {"idle": [0.5, 1, 1.0, True]}}])
def test_choices_that_python_takes_for_one_are_distinct_trials(tmp_path, listed):
    search = {"search": {"x": [0.3], "idle": [0.5, 1, 1.0, True, 1.0]}}
    spec = experiment(search, sampler_method="grid", n_trials=9, sampler_kwargs=listed)
    tried = [repr(trial.parameters["idle"]) for trial in tuned(tmp_path, spec).metadata.trials]
    assert sorted(tried) == ["0.5", "1", "1.0", "True"]
