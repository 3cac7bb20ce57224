"""On a real Slurm of one node, which `.ci/slurm` starts."""

import os
import shutil
import subprocess
import tempfile

import pytest

from rlverdict.store.inventory import stored_runs
from tests.project import ROOT
from tests.slurm.study import HELD, WALK, assert_as_at_home, entries, n_held, until, until_jobs_end

pytestmark = pytest.mark.slow
SLURM = {"launcher": "slurm"}


@pytest.fixture(scope="module")
def slurm():
    path = os.environ["PATH"] + ":/usr/sbin"
    if not all(shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("no Slurm here; install slurm-wlm and munge")
    # Not under tmp_path, which may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        script = ROOT / ".ci" / "slurm"
        started = subprocess.run([script, "start", folder], capture_output=True, text=True)
        if started.returncode:
            pytest.skip(f"Slurm cannot start here: {started.stderr[-500:]}")
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        yield
        subprocess.run([script, "stop", folder], check=True)


@pytest.fixture
def held(project, slurm):
    project.write(WALK, "walk.py")
    project.write(HELD)
    project.write("", "hold")
    return project


def saved_steps(project):
    return [run.steps or 0 for run in stored_runs(project.output_dir)]


def finish(project, **params):
    (project.folder / "hold").unlink()
    said = project.run(**SLURM, wait=True, **params)
    assert "Submitted" not in said and "Report:" in said
    assert_as_at_home(project, n_fit=params.get("n_fit", 2))


def test_a_cancelled_job_saves_and_is_submitted_again_alone(held):
    assert "Submitted 2 runs in 2 jobs" in held.run(**SLURM)
    until(lambda: n_held(held) == 2)
    assert "2 running" in (said := held.run(**SLURM)) and "Submitted" not in said
    cancelled = entries(held)[0].job_id
    subprocess.run(["scancel", cancelled], check=True)
    until(lambda: not entries(held)[0].state)
    assert 0 < saved_steps(held)[0] < 20_000
    said = held.run(**SLURM)
    assert f"Job {cancelled} ended without a result" in said and "Submitted 1 run" in said
    finish(held)


def test_a_job_at_its_time_limit_saves_and_queues_itself_again(held):
    held.run(**SLURM, **{"slurm.time": "1m"})
    until(lambda: n_held(held) == 2)
    until(lambda: [entry.state for entry in entries(held)] == ["PENDING"] * 2)
    assert all(0 < steps < 20_000 for steps in saved_steps(held))
    logs = [log.read_text() for log in held.output_dir.glob("slurm/*/*_log.out")]
    assert len(logs) == 2 and all("SIGUSR2" in log for log in logs)
    finish(held)


def test_a_job_that_is_pre_empted_saves_and_is_queued_again(held):
    held.run(**SLURM, n_fit=1)
    until(lambda: n_held(held) == 1)
    urgent = ["--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true"]
    subprocess.run(["sbatch", *urgent], check=True)
    until(lambda: entries(held)[0].state == "PENDING")
    assert 0 < saved_steps(held)[0] < 20_000
    finish(held, n_fit=1)


def test_jobs_that_never_start_their_runs_end_a_waiting_command(held):
    broken = {"slurm.setup": "echo no such module; exit 1"}
    said = held.run(**SLURM, wait=True, n_fit=1, exit_code=1, **broken)
    assert "lost 3 times" in said and "no such module" in said
    until_jobs_end(held)
