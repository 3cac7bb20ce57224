"""An experiment on toy agents, run straight on the scheduler."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.listener import Listener
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import tables_of
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.results.tables import Tables

TABLES = ("scores", "episodes", "evaluations", "scalars")


class Remarks(Listener, list):
    def remarked(self, text):
        self.append(text)


@dataclass
class Done:
    outcomes: list
    tables: Tables
    counts: dict
    remarks: list
    starts: list
    """The step from which each toy agent went on training."""

    @property
    def stored(self):
        return self.outcomes[0].stored

    @property
    def failure(self):
        return self.outcomes[0].failure

    def assert_same(self, other, tables=TABLES):
        assert (self.tables.scores["status"] == "ok").all(), [o.failure for o in self.outcomes]
        for name in tables:
            ours, theirs = getattr(self.tables, name), getattr(other.tables, name)
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


class Study:
    def __init__(self, folder, monkeypatch, journal_file=None):
        self.folder, self._monkeypatch = folder, monkeypatch
        shutil.copy(Path(__file__).with_name("toys.py"), folder)
        self.journal_file = journal_file or folder / "journal"
        self.journal_file.write_text("")
        monkeypatch.setenv("TOY_JOURNAL", str(self.journal_file))
        self.settings = {
            "n_fit": 1,
            "budget": {"steps": 300},
            "n_sim": 3,
            "n_sim_curve": 1,
            "eval_every": 100,
            "eval_horizon": 9,
            "ignore_inputs": ["$TOY_*", "*journal", "*fault"],
        }
        self.use("Learner")

    def use(self, *agents, env="Walk", **settings):
        self.settings |= {
            "agents": {name.lower(): {"agent_class": f"toys.{name}"} for name in agents},
            "train_env": {"constructor": f"toys.{env}"},
            **settings,
        }

    def fault(self, kind):
        self._monkeypatch.setenv("TOY_FAULT", kind or "")

    def write(self, **changes):
        path = self.folder / "study.yml"
        path.write_text(yaml.safe_dump(self.settings | changes, sort_keys=False))
        return path

    def run(self, out="out", n_jobs=None, adjust=lambda cell: cell, may_train=True, **changes):
        where = changes.pop("on", {"launcher": "joblib" if n_jobs else "sequential"})
        options = RunOptions(output_dir=self.folder / out, n_jobs=n_jobs or 1, **where)
        remarks, earlier = Remarks(), len(self.journal("start"))
        with Scheduler(options, [remarks], may_train) as scheduler:
            comparison = RunPlanner(load_experiment(self.write(**changes)), scheduler, adjust)
            finished = comparison.finish(comparison.runs)
        counts = {kind: n for kind, n in scheduler.counts(finished) if n}
        starts = [entry["step"] for entry in self.journal("start")[earlier:]]
        outcomes = [outcome for _, outcome in finished]
        return Done(outcomes, tables_of(finished, scheduler.store), counts, remarks, starts)

    def crash(self, **changes):
        """Have a `Faulty` agent raise at step 130, and fix it."""
        self.fault("raises")
        assert self.run(**changes).failure.step == 130
        self.fault(None)

    def journal(self, event):
        lines = self.journal_file.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def files(self, pattern):
        return sorted((self.folder / "out" / "06_models").rglob(pattern))


@pytest.fixture
def study(tmp_path, monkeypatch):
    return Study(tmp_path, monkeypatch)


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return answer


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
