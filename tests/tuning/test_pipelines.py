"""Tuning and sweeps through `kedro run`."""

import json
import signal

import pytest
from optuna.trial import TrialState

from rlverdict.store.inventory import prune
from rlverdict.tuning.journal import read_study
from tests.tuning import toys

pytestmark = pytest.mark.slow

BOWL = """
    n_fit: 2
    n_sim: 1
    budget: {steps: 8}
    eval_horizon: 1
    eval_every: 0
    ignore_inputs: $*_AT_STEP
    train_env: {constructor: tests.tuning.toys.Echo}
    tuning: {n_trials: 6, n_fit: 1, n_sim: 1, n_confirm: 1, batch_size: 3}
    agents:
      bowl:
        agent_class: tests.tuning.toys.Bowl
        init_kwargs: {noise: 0.01}
        search: {x: {low: 0, high: 1}}
"""


@pytest.fixture(autouse=True)
def _count_steps_afresh():
    toys.steps_taken.clear()


def journal(output_dir):
    (path,) = output_dir.glob("06_models/studies/*.log")
    return path


def test_the_far_sighted_discount_wins(project):
    """With γ = 0.1 the planner settles for the near reward, worth 0.81 over 20 steps."""
    project.write("""
        n_fit: 1
        eval_horizon: 20
        train_env:
          id: rlverdict/GridWorld-v0
          params:
            nrows: 3
            ncols: 10
            reward_at: {[1, 1]: 0.1, [2, 9]: 1.0}
            walls: [[1, 4], [2, 4], [1, 5]]
            success_probability: 0.9
        tuning: {sampler_method: grid, n_confirm: 1}
        agents:
          vi:
            agent_class: value_iteration
            init_kwargs: {terminal: absorbing, epsilon: 1e-3}
            search: {gamma: [0.1, 0.99]}
    """)
    project.run()
    (study,) = project.record()["tuning"]
    assert study["chosen"] == {"gamma": 0.99}
    scores = {trial["parameters"]["gamma"]: trial["score"] for trial in study["trials"]}
    assert scores == {0.1: pytest.approx(0.81, abs=0.005), 0.99: pytest.approx(1.001635)}
    assert list(project.table("scores")["score"]) == [pytest.approx(1.001635)]


def test_each_stage_trains_only_what_is_new(project):
    def trained(pipeline, **options):
        toys.steps_taken.clear()
        project.run(pipeline, **options)
        return len(toys.steps_taken)

    project.write(BOWL)
    assert trained("evaluate", exit_code=1) == 0
    spent = trained("tune")
    tuned = json.loads((project.output_dir / "05_model_input/study/tuned/bowl.json").read_text())
    assert spent == tuned["steps"]
    assert not (project.output_dir / "06_models" / "runs").exists()
    assert trained("compare") == 2 * 8
    assert project.record()["cells"][0]["settings"]["x"] == tuned["chosen"]["x"]
    assert trained("evaluate", n_sim=2) == 0
    assert {entry.state for entry in prune(project.output_dir)} == {"finished trial"}
    assert trained("evaluate", n_sim=3) == trained("compare") == 0
    assert project.record()["tuning"] == [tuned]


def test_check_counts_what_is_left_of_a_study(project):
    def row(**params):
        return " ".join(project.run("check", **params).split())

    project.write(BOWL)
    assert "8 steps up to 9 2 0 " in row()  # 6 trials and 3 finalists; 2 runs, none stored
    assert not project.output_dir.exists()
    project.run("fit")
    before = journal(project.output_dir).read_bytes()
    assert "8 steps up to 5 2 0 " in row(**{"tuning.n_trials": 8})
    assert "8 steps 3 2 " in row(n_fit=3)
    assert journal(project.output_dir).read_bytes() == before


def test_a_kill_loses_and_repeats_no_trial(project):
    def trials(output_dir):
        found = read_study(journal(output_dir)).trials
        return [(t.number, t.state, t.params, t.intermediate_values) for t in found]

    project.write(BOWL)
    project.run("tune", output_dir=project.folder / "calm")
    calm, n_steps = trials(project.folder / "calm"), len(toys.steps_taken)
    first_batch = sum(2 * len(reported) for *_, reported in calm[:3])
    killed = project.start("tune", env={"KILL_AT_STEP": str(first_batch + 7), "PYTHONPATH": "."})
    output = killed.communicate()[0]
    assert killed.returncode == -signal.SIGKILL, output
    assert trials(project.output_dir) == calm[:3]
    toys.steps_taken.clear()
    project.run("tune")
    assert trials(project.output_dir) == calm
    assert len(toys.steps_taken) == n_steps - first_batch - 6
    assert {state for _, state, *_ in calm} == {TrialState.COMPLETE, TrialState.PRUNED}


def test_failed_trials_are_reported_and_the_study_opens_in_the_dashboard(project):
    dashboard = pytest.importorskip("optuna_dashboard._storage_url")
    project.write(BOWL.replace("noise: 0.01", "cliff: 0.8"))
    printed = project.run()
    n_over = sum(t["parameters"]["x"] > 0.8 for t in project.record()["tuning"][0]["trials"])
    assert f"{n_over} of 6 tuning trials of bowl failed. The first error: RuntimeError" in printed
    storage = dashboard.get_storage(str(journal(project.output_dir)))
    assert storage.get_n_trials(storage.get_study_id_from_name("bowl")) == 6


def test_all_trials_failing_stops_the_command(project):
    project.write(BOWL.replace("noise: 0.01", "cliff: -1"))
    assert "none of its 6 tuning trials finished" in project.run(exit_code=1)
    assert not (project.result_dir / "scores.csv").exists()


def test_a_grid_makes_an_agent_of_each_combination(project):
    untuned = "\n".join(line for line in BOWL.splitlines() if "tuning:" not in line)
    project.write(
        untuned.replace("search: {x: {low: 0, high: 1}}", "grid: {x: [0.3, 1], y: [0.7]}")
    )
    printed = project.run()
    assert "Picking the best combination in the sweep of bowl is tuning" in printed
    assert "is x = 0.3, y = 0.7. Held-out score: " in printed
    means = project.table("summary").set_index("agent")["mean"].to_dict()
    assert means == pytest.approx({"bowl[x=0.3, y=0.7]": 0, "bowl[x=1, y=0.7]": -0.49}, abs=0.03)


def test_evaluating_in_a_new_way_keeps_the_study_that_chose_the_fitted_agents(project):
    project.write(BOWL)
    project.run("compare", eval_horizon=2)
    studies = project.record()["tuning"]
    prune(project.output_dir)
    project.run("evaluate", eval_horizon=6)
    assert project.record()["tuning"] == studies
    assert project.record()["cells"][0]["eval_horizon"] == 6
    assert journal(project.output_dir)  # still the only one
    assert "not fitted" in project.run("evaluate", seed=5, exit_code=1)


def test_a_class_with_no_space_is_named_before_the_others_are_tuned(project):
    project.write(BOWL + "      plain: tests.tuning.toys.Bowl\n      random:\n")
    printed = project.run("tune", **{"tuning.n_trials": 1})
    assert printed.startswith("plain has nothing to tune") and "random" not in printed
