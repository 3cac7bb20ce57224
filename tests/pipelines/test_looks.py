"""What counts as a look, and what `n_fit: auto` tells the user between its looks."""

import pytest

from rlverdict.config.options import RunOptions
from rlverdict.engine.listener import Listener
from rlverdict.engine.reasons import NotFitted
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.analysis.looks import Looks
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.stats.study import Study
from tests.stats.frames import frame, quick
from tests.tuning.studies import TOYS, experiment


class Listener(Listener, list):
    def remarked(self, text):
        self.append(text)


def plan(folder, n_fit="auto", may_train=True):
    """Two equal agents, which no look separates."""
    agents = {name: {"agent_class": f"{TOYS}.Bowl"} for name in "ab"}
    more = {"agents": agents, "tuning": None, "n_fit": n_fit, "n_sim": 1, "budget": {"steps": 1}}
    spec, heard = experiment(None, more | {"statistics": {"looks": 2}}), Listener()
    options = RunOptions(output_dir=folder, launcher="sequential")
    with Scheduler(options, [heard], may_train) as scheduler:
        comparison = RunPlanner(spec, scheduler)
        return len(comparison.finish(comparison.runs)), heard


def test_a_further_look_is_announced_only_if_it_trains(tmp_path):
    plan(tmp_path, n_fit=5)
    with pytest.raises(NotFitted, match=r"look 1 of 2.*Add n_fit=5"):
        plan(tmp_path, may_train=False)
    announcement = "Not all is decided at look 1 of 2: going on to 10 runs of a, b."
    assert plan(tmp_path) == (20, [announcement])
    assert plan(tmp_path) == plan(tmp_path, may_train=False) == (20, [])


def test_more_searches_are_another_look():
    def result(searches, runs):
        folders = [f"runs/a/x/search{k % searches}/{k}/1-steps-v" for k in range(runs)]
        return {
            "experiment": {},
            "envs": [{"name": "x"}],
            "run_folders": folders + [f"runs/b/x/plain/{k}/1-steps-v" for k in range(runs)],
            "tuning": [{"agent": "a", "search": k} for k in range(searches)],
        }

    study = Study(frame(a={"x": [1, 2]}, b={"x": [1, 2]}), quick())
    for now, taken in [(result(5, 10), 1), (result(10, 10), 2), (result(10, 20), 2)]:
        assert Looks(study, now, [result(5, 10)]).taken(("a", "b", "x")) == taken
