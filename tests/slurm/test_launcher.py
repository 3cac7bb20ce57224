"""On submitit's local executor, and on stand-ins for `sbatch` and `squeue`."""

import os
import sys

import pytest

from rlverdict.common.errors import SettingError
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.slurm.ledger import Ledger
from rlverdict.store.inventory import prune
from tests.slurm.study import LOCAL, assert_as_at_home, entries, until, until_jobs_end

SMALL = """
n_fit: 2
n_sim: 2
budget: {steps: 100}
train_env: FrozenLake-v1
agents: {random: {}}
"""
SLURM = {"launcher": "slurm"}


def test_a_study_is_submitted_once_and_reported_when_all_is_in(project):
    project.write(SMALL)
    params = LOCAL | {"slurm.runs_per_job": 2}
    assert "Submitted 2 runs in 1 job." in project.run(**params)
    assert not project.result_dir.exists()
    assert "Submitted" not in project.run(**params)
    until_jobs_end(project)
    assert not list((project.output_dir / "06_models").rglob(".lock"))
    assert "Report:" in project.run(**params)
    assert_as_at_home(project)


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """A folder with `sbatch`, which keeps its scripts, and `squeue`, which lists all of them."""
    folder = tmp_path / "bin"
    folder.mkdir()
    programs = {
        "srun": "",
        "sbatch": f'[ -e {folder}/down ] && echo "invalid partition" >&2 && exit 1\n'
        f'cat "$1" >> {folder}/scripts; echo "Submitted batch job 7"\n'
        f"""sed -n 's/.*job-name=\\(.*\\)/\\1 0 RUNNING\\n\\1 1 PENDING/p' "$1" >> {folder}/jobs""",
        "squeue": f'[ -e {folder}/down ] && echo "timed out" >&2 && exit 1\n'
        f'[ -n "$SQUEUE_STATES" ] || cat {folder}/jobs',
    }
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    (folder / "jobs").touch()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


@pytest.mark.slow
def test_settings_reach_sbatch_and_only_a_job_that_is_surely_gone_is_replaced(
    project, queue, monkeypatch
):
    project.write(SMALL)
    (queue / "down").touch()
    assert "invalid partition" in project.run(exit_code=1, **SLURM)
    (queue / "down").unlink()
    asked = {"partition": "gpu", "time": "1.5h", "memory": "4GB", "gpus": 1, "options.qos": "long"}
    said = project.run(**SLURM, **{f"slurm.{key}": value for key, value in asked.items()})
    assert "squeue -j 7" in said and "without a result" not in said
    script = (queue / "scripts").read_text()
    for flag in ("partition=gpu", "time=90", "mem=4G", "gres=gpu:1", "qos=long", "array=0-1"):
        assert f"#SBATCH --{flag}" in script

    monkeypatch.setenv("SQUEUE_STATES", "SUSPENDED")
    assert "1 pending, 1 running" in project.run(**SLURM)
    assert "left to do" in project.run(**SLURM, n_sim=3)  # other tasks, in the same folders
    assert "Slurm job is at work on random" in project.run(exit_code=1)
    assert "leave `retrain` out" in project.run(exit_code=1, **SLURM, retrain="all")
    (queue / "down").touch()
    assert "squeue gave no answer (timed out)" in project.run(exit_code=1, **SLURM)
    assert (queue / "scripts").read_text() == script

    (queue / "down").unlink()
    (queue / "jobs").write_text((queue / "jobs").read_text().splitlines()[1] + "\n")
    said = project.run(**SLURM)
    assert "Job 7_0 ended without a result" in said and "Submitted 1 run in 1 job" in said


def test_prune_keeps_what_a_job_has(project, queue):
    project.write(SMALL)
    project.run(**SLURM)
    (project.output_dir / "05_model_input/study/plan.json").unlink()  # as for a tuning trial
    folder = project.output_dir / "06_models" / entries(project)[0].folder / "100-steps-abcdef"
    folder.mkdir(parents=True)
    assert prune(project.output_dir) == [] and folder.exists()
    ledger = Ledger(project.output_dir)
    (queue / "jobs").write_text("")
    with ledger.editing():  # as the next stage of n_fit: auto does, once these jobs have ended
        ledger.look()
    assert prune(project.output_dir) == [] and not ledger.busy_folders()


@pytest.mark.parametrize(
    ("time", "minutes"), [("90m", 90), ("2d", 2880), ("04:00:00", 240), ("1-00:00:30", 1441)]
)
def test_time_limits(time, minutes):
    [options] = {RunOptions.parse({"slurm": {"time": time}}) for _ in range(2)}
    assert options.slurm.minutes == minutes


@pytest.mark.parametrize(
    "slurm",
    [{"time": 14400}, {"memory": 4}, {"gpus": "many"}, {"options": {"--job_name": "mine"}}],
)
def test_settings_that_slurm_would_misread_are_refused(slurm):
    with pytest.raises(SettingError, match=f"slurm.{next(iter(slurm))}"):
        RunOptions.parse({"slurm": slurm})


FUSSY = """
from rlverdict.agents import RandomAgent


class Fussy(RandomAgent):
    def __init__(self, env, x=0, **kwargs):
        super().__init__(env, **kwargs)
        self.x = x

    def advance(self, *args, **kwargs):
        if self.x == 1:
            raise RuntimeError("x is 1")
        return super().advance(*args, **kwargs)
"""


@pytest.mark.slow
def test_each_call_moves_tuning_a_stage_on_though_a_trial_fails(project):
    project.write(FUSSY, "fussy.py")
    project.write(
        SMALL.replace("{random: {}}", "{mine: {agent_class: fussy.Fussy, search: {x: [0, 1, 2]}}}")
        + "tuning: {sampler_method: grid, n_trials: 3, n_fit: 1, n_confirm: 1, pruner_method: none}"
    )
    said = []
    while not said or "Report:" not in said[-1]:
        assert len(said) < 4, said  # the trials, the finalists, the runs, the report
        said.append(project.run(**LOCAL, **{"slurm.runs_per_job": 9}))
        until_jobs_end(project)
    states = sorted(trial["state"] for trial in project.record()["tuning"][0]["trials"])
    assert states == ["complete", "complete", "failed"]
    assert_as_at_home(project)


@pytest.mark.slow
def test_a_failed_run_is_reported_once_and_then_retried(project):
    project.write(FUSSY, "fussy.py")
    project.write(
        SMALL.replace("{}}", "{}, mine: {agent_class: fussy.Fussy, init_kwargs: {x: 1}}}")
    )
    params = LOCAL | {"slurm.runs_per_job": 9}
    project.run(**params)
    until_jobs_end(project)
    assert "x is 1" in project.run(exit_code=1, **params)
    assert project.table("scores")["status"].tolist() == ["ok", "ok", "failed", "failed"]
    assert "Submitted 2 runs" in project.run(**params)
    until_jobs_end(project)


@pytest.mark.slow
def test_waiting_drives_n_fit_auto_and_variants_share_one_training(project):
    project.write(
        SMALL.replace("n_fit: 2", "n_fit: auto").replace("{}}", "{}, b: {agent_class: random}}")
        + "statistics: {batch_size: 3, looks: 2}\n"
        + "eval_envs: {same: FrozenLake-v1, dry: {id: FrozenLake-v1, params: {is_slippery: no}}}"
    )
    said = project.run(**LOCAL, wait=True, **{"slurm.runs_per_job": 9, "slurm.cpus": 2})
    assert said.count("Submitted 6 runs in 1 job") == 2 and "12 trained" in said
    assert_as_at_home(project)


@pytest.mark.slow
def test_a_script_runs_in_a_job(project):
    project.write(
        "import random, sys\nrandom.seed(sys.argv[1])\n"
        "print('step,return', *(f'{s},{random.random()}' for s in range(10, 101, 10)), sep='\\n',"
        " file=open('log.csv', 'w'))",
        "train.py",
    )
    command = f"{{command: '{sys.executable} train.py {{seed}}', logs: {{returns: training}}}}"
    project.write(SMALL.replace("{random: {}}", f"{{mine: {command}}}"))
    project.run(**LOCAL, wait=True, **{"slurm.runs_per_job": 2})
    assert_as_at_home(project)


@pytest.mark.slow
def test_a_file_that_is_edited_while_a_job_waits_is_not_taken_for_the_old_one(project):
    project.write(SMALL + "depends_on: [map.xml]")
    params = LOCAL | {"n_fit": 1}
    path = project.write("old", "map.xml")
    project.run(**params, **{"slurm.setup": f"echo new > {path}"})
    until(lambda: list(project.output_dir.glob("slurm/*/results/*.pkl")))
    project.write("old", "map.xml")
    assert "map.xml changed while its job was queued" in project.run(**params, exit_code=1)
    assert "1 trained" in project.run(**params, wait=True)


@pytest.mark.slow
def test_mlflow_is_filled_in_by_the_call_that_reports(project):
    from mlflow import MlflowClient

    project.write(SMALL)
    params = LOCAL | {"slurm.runs_per_job": 2, "tracking": True}
    assert "MLflow" not in project.run(**params)
    until_jobs_end(project)
    project.run(**params)
    client = MlflowClient(f"sqlite:///{project.output_dir / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    scores = [run.data.metrics["score"] for run in runs if "score" in run.data.metrics]
    assert sorted(scores) == pytest.approx(sorted(project.table("scores")["score"]))


@pytest.mark.slow
def test_a_job_that_could_not_start_is_no_failed_trial(project):
    tuned = SMALL.replace("{random: {}}", "{q_learning: {search: {gamma: [0.5, 0.9]}}}")
    project.write(tuned + "depends_on: [map.xml]\ntuning: {n_trials: 1, n_fit: 1, n_confirm: 0}")
    params = LOCAL | {"n_fit": 1, "train_env": "FrozenLake-v1", "wait": True}
    path = project.write("old", "map.xml")
    said = project.run("tune", **params, **{"slurm.setup": f"echo new > {path}"}, exit_code=1)
    assert "Error: map.xml changed while its job was queued" in said
    project.write("old", "map.xml")
    project.run(**params)
    assert [trial["state"] for trial in project.record()["tuning"][0]["trials"]] == ["complete"]
