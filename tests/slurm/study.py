"""A small experiment whose runs can be held up, and what tests ask of its outcome."""

import time
from contextlib import suppress

import pandas as pd

from rlverdict.engine.launchers.slurm.ledger import Ledger
from tests.project import Project

WALK = """
import os
import time

import gymnasium as gym

HERE = os.path.dirname(__file__)


class Walk(gym.Env):
    '''Crawls in a job, while a file `hold` exists.'''

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)
    in_job = "SUBMITIT_EXECUTOR" in list(os.environ)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        if self.in_job and os.path.exists(f"{HERE}/hold"):
            os.makedirs(f"{HERE}/held/{os.getpid()}", exist_ok=True)
            time.sleep(0.02)
        self.t += 1
        reward = float(self.np_random.random() + action)
        return int(self.np_random.integers(4)), reward, self.t == 5, False, {}
"""
HELD = """
n_fit: 2
n_sim: 3
eval_every: 0
eval_horizon: 5
retries: 0
budget: {steps: 20_000}
train_env: {constructor: walk.Walk}
agents: {random: {}}
"""
LOCAL = {"launcher": "slurm", "slurm.executor": "local"}


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.2)


def entries(project):
    ledger = Ledger(project.output_dir)
    ledger.read()
    ledger.look()
    return list(ledger.entries.values())


def until_jobs_end(project):
    until(lambda: not any(entry.state for entry in entries(project)))


def n_held(project):
    """How many workers have begun to train while `hold` existed."""
    with suppress(FileNotFoundError):
        return len(list((project.folder / "held").iterdir()))
    return 0


def assert_as_at_home(project, **params):
    """The tables are those of an ordinary command in a new folder."""

    class AtHome(Project):
        output_dir = project.folder / "home"

    home = AtHome(project.folder)
    home.run(**params)
    for name in ("scores", "summary", "episodes", "evaluations"):
        ours, theirs = (
            p.table(name).drop(columns="seconds", errors="ignore") for p in (project, home)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
