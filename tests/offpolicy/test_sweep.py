from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.processes import ProcessLauncher
from rlverdict.engine.launchers.sequential import SequentialLauncher
from rlverdict.engine.listener import Listener
from rlverdict.engine.scheduler import Scheduler
from rlverdict.offpolicy.design import Design
from rlverdict.offpolicy.sweep import Sweep


def sweep_of(folder, grid=None, launcher=None, **changes):
    """The sweep, and the number of slices that each of its stages works on."""
    settings = {"alpha_a": 0.01, "alpha_w": 0.1, "lambda_c": 0.5, "eta": 1}
    agent = {"agent_class": "ace", "init_kwargs": settings, "grid": grid or {"eta": [0, 1]}}
    experiment = {
        "name": "study",
        "train_env": "rlverdict/PuddleWorld-v0",
        "n_fit": 2,
        "n_sim": 2,
        "budget": {"steps": 250},
        "eval_every": 100,
        "eval_horizon": 20,
        "offpolicy": {"n_excursions": 3, "excursion_spacing": 5},
        "agents": {"ace": agent},
    }
    work = {}

    class Counting(Listener):
        def track(self, title, results, total):
            work[title] = total
            return results

    scheduler = Scheduler(RunOptions(output_dir=folder), [Counting()])
    scheduler._launcher = launcher or SequentialLauncher()
    return Sweep(Design(Experiment.parse(experiment | changes)), scheduler), work


def finished(folder, grid=None, **changes):
    sweep, work = sweep_of(folder, grid, **changes)
    returns = np.array(np.load(sweep.performance("episodic").path)["results"])
    assert not sweep.failures
    return returns, work


def test_the_layout(tmp_path):
    sweep, _ = sweep_of(tmp_path, {"num_tilings": [1, 2]})
    performance, policies = np.load(sweep.performance("excursions").path), sweep.policies.array()
    assert performance["results"].shape == (2, 2, 4, 3) and (performance["results"] < 0).all()
    assert policies["parameters"].dtype.names[:2] == ("name", "num_tilings")
    assert policies["parameters"]["num_tilings"].tolist() == [1, 2]
    assert policies["policies"]["timesteps"][1, 1].tolist() == [0, 100, 200, 250]
    weights = policies["policies"]["weights"]
    assert weights.shape == (2, 2, 4, 4, 51) and np.isnan(weights[0, ..., 26:]).all()
    assert not weights[1, :, 0].any() and (weights[1, 0, 2] != weights[1, 0, 3]).any()
    starts, trained_on = (
        sweep.source(s).array()["s_t"] for s in ("excursion_starts", "experience")
    )
    assert not np.isin(starts, trained_on).any()


def test_additions_reuse_the_rest_and_equal_a_fresh_sweep_in_workers(tmp_path):
    finished(tmp_path / "a")
    grown, work = finished(tmp_path / "a", {"eta": [1, 0.5, 0]}, n_fit=3)
    assert work == {"Experience": 1, "Learning": 5, "Evaluating (episodic)": 5}
    with closing(ProcessLauncher(2)) as launcher:
        fresh, _ = finished(tmp_path / "b", {"eta": [1, 0.5, 0]}, n_fit=3, launcher=launcher)
    np.testing.assert_array_equal(grown, fresh)


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({"description": "new words"}, 0),
        ({"n_sim": 3}, 1),
        ({"eval_horizon": 21}, 1),
        ({"eval_every": 90}, 2),
        ({"global_init_kwargs": {"gamma": 0.5}}, 2),
        ({"seed": 1}, 3),
        ({"offpolicy": {"behaviour": [0.4, 0.1, 0.4, 0.1]}}, 3),
    ],
)
def test_a_change_redoes_exactly_the_stages_that_it_touches(tmp_path, change, redone):
    finished(tmp_path)
    stages = ["Experience", "Learning", "Evaluating (episodic)"]
    assert list(finished(tmp_path, **change)[1]) == stages[3 - redone :]


def test_going_back_to_earlier_settings_reuses_every_slice(tmp_path):
    grid = {"alpha_w": [0.1, 1e9], "num_tilings": [1, 2]}
    first, _ = finished(tmp_path, grid, n_fit=3)
    policies = tmp_path / "06_models/offpolicy/study/policies.npy"
    weights, records = np.load(policies)["policies"], np.load(policies.with_suffix(".done.npy"))
    assert records["diverged"].any()
    assert finished(tmp_path, {"num_tilings": [1]})[1] == {}
    finished(tmp_path, seed=1, n_sim=1, budget={"steps": 50})
    again, work = finished(tmp_path, grid, n_fit=3)
    assert work == {}
    np.testing.assert_array_equal(again, first)
    np.testing.assert_array_equal(np.load(policies)["policies"]["weights"], weights["weights"])
    np.testing.assert_array_equal(np.load(policies.with_suffix(".done.npy")), records)


def test_an_interrupt_loses_only_the_slice_in_hand(tmp_path):
    class Interrupted(SequentialLauncher):
        def map(self, tasks):
            yield from islice(super().map(tasks), 3)
            if len(tasks) > 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finished(tmp_path / "a", launcher=Interrupted())
    resumed, work = finished(tmp_path / "a")
    assert work["Learning"] == 1
    np.testing.assert_array_equal(resumed, finished(tmp_path / "b")[0])


def test_brought_experience_gives_what_recorded_does_and_an_edit_is_noticed(tmp_path):
    expected, _ = finished(tmp_path / "a")
    ours = np.load(tmp_path / "a/05_model_input/study/experience.npy")
    rows = ours[["s_t", "a_t", "r_tp1", "s_tp1", "terminal"]].copy()
    np.save(tmp_path / "mine.npy", rows)
    block = {"experience": str(tmp_path / "mine.npy"), "behaviour": "uniform"}
    np.testing.assert_array_equal(finished(tmp_path / "b", offpolicy=block)[0], expected)
    rows["r_tp1"][1, 7] = 5
    np.save(tmp_path / "mine.npy", rows)
    assert finished(tmp_path / "b", offpolicy=block)[1]["Learning"] == 2
    with pytest.raises(UserError, match="no field 'mu_t'"):
        sweep_of(tmp_path, offpolicy={"experience": block["experience"], "objectives": "episodic"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_fit": "auto"}, "n_fit: .* number of runs"),
        ({"n_fit": 1}, "n_fit: a grid needs 2"),
        ({"budget": {"episodes": 5}}, "budget: .*steps"),
        ({"tuning": {"n_trials": 3}}, "tuning: has no meaning"),
        ({"returns": "training"}, "returns: has no meaning"),
        ({"train_env": {"id": "FrozenLake-v1", "budget": {"steps": 7}}}, "budget: has no meaning"),
        (
            {"agents": {"a": {"agent_class": "ace", "wrappers": ["gymnasium.wrappers.Autoreset"]}}},
            "wrappers: has no meaning",
        ),
        ({"train_env": "Pendulum-v1"}, "train_env: .*Discrete actions"),
        ({"eval_env": "Pendulum-v1"}, "eval_env: .*Discrete actions"),
        ({"agents": {"a": {"agent_class": "random"}}}, "cannot learn from recorded"),
        ({"global_init_kwargs": {"horizon": 5}}, "horizon: .*max_episode_steps"),
        ({"global_init_kwargs": {"gama": 1}}, "Did you mean 'gamma'"),
        ({"offpolicy": {"behaviour": [0.5, 0.5]}}, "behaviour: .*4 probabilities"),
        ({"offpolicy": {"experience": "absent.npy"}}, "excursion_starts"),
    ],
)
def test_mistakes_are_found_before_any_work(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        sweep_of(tmp_path, **change)
