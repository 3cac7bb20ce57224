"""Real commands that are interrupted, killed, or run twice at once."""

import os
import re
import signal

import psutil
import pytest

from benchmarks import kills
from tests.engine.study import has_ended, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("launcher", "number", "send"),
    [
        ("sequential", signal.SIGINT, os.killpg),
        ("sequential", signal.SIGTERM, os.kill),
        ("joblib", signal.SIGINT, os.killpg),
        ("joblib", signal.SIGTERM, os.kill),
        ("joblib", signal.SIGKILL, os.kill),
    ],
)
def test_a_signal_saves_the_work_and_leaves_nothing_behind(study, project, launcher, number, send):
    study.use("Dawdler", budget={"steps": 2000}, eval_every=1000)
    whole = study.run("whole")
    with project.start(env={"TOY_FAULT": "dawdles"}, launcher=launcher) as command:
        wait_until(lambda: study.journal("dawdling"), "it trains")
        family = [child.pid for child in psutil.Process(command.pid).children(recursive=True)]
        send(command.pid, number)
        output = re.sub(r"Runs: 0/1 done.*\n", "", command.communicate(timeout=120)[0])
    if number == signal.SIGKILL:
        assert output == ""
    else:
        assert command.returncode == 130
        assert output == "Error: interrupted. The same command goes on from here.\n"
    assert bool(family) == (launcher == "joblib")
    wait_until(lambda: all(map(has_ended, family)), "its processes end")
    resumed = study.run()
    assert resumed.starts == [199 + len(study.journal("dawdling"))]
    resumed.assert_same(whole)


def test_two_commands_at_once_train_each_run_once(study, project):
    """Under two names they share the store and not the result, so they meet at each run."""
    study.use("Learner", n_fit=6, budget={"steps": 4000}, eval_every=0)
    whole = study.run("whole")
    commands = [project.start("fit", name=name) for name in ("study", "study", "other")]
    for command in commands:
        output = command.communicate(timeout=120)[0]
        assert command.returncode == 0, output
    assert len(study.journal("start")) == 6 + 6
    together = study.run()
    assert together.counts == {"reused": 6}
    together.assert_same(whole)


def test_an_experiment_killed_again_and_again_ends_the_same(tmp_path):
    tally = kills.survive(tmp_path, kills.QUICK, seed=0)
    assert tally.problems == []
    assert min(tally.kills.values()) >= 1
    assert tally.resumes >= 3
