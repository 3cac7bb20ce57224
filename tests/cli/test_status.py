"""`rlverdict status` and the partial report, beside a command that is running."""

import os
import re
import signal

import pandas as pd
import pytest
from click.testing import CliRunner

from rlverdict.cli import cli
from rlverdict.lifecycle.status import _Work, time_left
from rlverdict.results.status import Counts, Pending, Status
from tests.engine.study import wait_until

HELD = """
    import os, time, toys

    class Held(toys.Learner):
        def advance(self, limit):
            while os.environ.get("TOY_HOLD") and self.history.steps:
                time.sleep(0.05)
            super().advance(limit)

    class Broken(toys.Learner):
        def advance(self, limit):
            raise KeyError("lost")
"""


def status(project):
    return CliRunner().invoke(cli, ["status", str(project.output_dir)]).output


def totals(printed):
    found = re.search(r"total +(\d+) +(\d+) +(\d+) +(\d+)", printed)
    return found and tuple(map(int, found.groups()))


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_time_left_follows_each_agents_own_speed_and_the_workers():
    done = [_Work((agent, "e"), state="finished", seconds=s) for agent, s in (("a", 10), ("b", 90))]
    resumed = _Work(("b", "e"))
    for fraction, now in ((0, 0), (0.5, 7), (0.75, 32)):
        resumed.advance(fraction, now)
    work = [*done, resumed, *(_Work(("a", "other")) for _ in range(6))]
    assert time_left(work, 1) == (0.25 * 100 + 6 * 10, False)
    assert time_left(work, 2) == (42.5, False)
    assert time_left(work, 100) == (25, False)
    assert time_left([*done, _Work(("c", "e"))], 1) == (50, True)
    assert time_left([_Work(("a", "e"))], 1) == (None, False)


@pytest.mark.slow
def test_a_running_study_can_be_read_and_is_left_alone(study, project):
    project.write(HELD, "held.py")
    classes = {"good": "toys.Learner", "random": "random", "broken": "held.Broken"}
    agents = {k: {"agent_class": v} for k, v in (classes | {"held": "held.Held"}).items()}
    study.write(n_fit=6, agents=agents, budget={"steps": 1000})
    assert "no experiment has begun" in status(project)
    assert "no run has finished" in project.run("report", exit_code=1)
    with project.start(env={"TOY_HOLD": "1"}) as command:
        try:
            wait_until(lambda: totals(status(project)) == (12, 1, 6, 5), "the last agent is held")
            printed, before = status(project), files_under(project.output_dir)
            assert "compare has been running" in printed
            assert "Running: held on Walk, run 0" in printed
            assert "Failed: broken on Walk, run 0: KeyError: 'lost'" in printed
            assert "Time remaining: about" in printed

            assert "18 of 24 runs" in project.run("report")
            partial, after = project.result_dir / "partial", files_under(project.output_dir)
            assert {path: data for path, data in after.items() if path.parent != partial} == before
            assert set(pd.read_csv(partial / "scores.csv")["agent"]) == set(classes)
            page = (partial / "report.html").read_text("utf-8").partition("</main>")[0]
            assert "Partial report" in page
            assert "is better than" not in page
            assert command.poll() is None
        finally:
            os.killpg(command.pid, signal.SIGKILL)
    assert "was killed" in status(project)
    assert totals(status(project)) == (12, 0, 6, 6)
    project.run(exit_code=1)
    assert totals(status(project)) == (18, 0, 6, 0)
    assert "is better than" in (project.result_dir / "report.html").read_text("utf-8")
    assert not partial.exists()


@pytest.mark.slow
def test_status_sees_runs_that_were_finished_elsewhere(study, project):
    study.write(n_fit=2)
    project.run()
    file = project.output_dir / "05_model_input" / "study" / "status.json"
    names, folder = {"agent": "learner", "env": "Walk"}, project.record()["run_folders"][0]
    pending = [Pending(**names, folder=each, scores=None) for each in (folder, f"{folder}x")]
    update = {"ending": "SCHEDULED", "groups": [Counts(**names, left=2)], "pending": pending}
    said = Status.model_validate_json(file.read_bytes()).model_copy(update=update)
    file.write_text(said.model_dump_json())
    assert totals(status(project)) == (1, 0, 0, 1)
