"""Training time, apart from compiling."""

import time
from types import SimpleNamespace

import pytest

from rlverdict.pipelines.evaluation.timing import clock_of
from tests.engine.study import study  # noqa: F401  (a fixture)

COMPILING = """
    import toys
    from numba.core import compiler_lock

    class Compiling(toys.Learner):
        def advance(self, limit):
            import time
            if not self.history.steps:
                with compiler_lock.global_compiler_lock:
                    time.skip(1000)
            time.skip(10)
            super().advance(limit)
"""


def test_the_clock_is_the_mean_over_the_timed_runs_that_got_there():
    def run(steps, seconds, clock=(), compile_seconds=0.0):
        return SimpleNamespace(budget={"steps": 100}, episodes=1, **locals())

    runs = [run(100, 10), run(100, 30, [(50, 0, 5)]), run(20, 8), run(100, 999, (), None)]
    clock = dict(clock_of(runs)["steps"])
    assert (clock[0], clock[20], clock[50], clock[100]) == (0, (2 + 2 + 8) / 3, 5, 20)
    assert clock_of(runs[-1:]) == {}


@pytest.mark.slow
def test_time_under_numbas_lock_is_no_part_of_training(study, project, monkeypatch):  # noqa: F811
    skipped, real = [], time.monotonic
    monkeypatch.setattr(time, "skip", skipped.append, raising=False)
    for clock in ("time.monotonic", "numba.core.event.timer"):
        monkeypatch.setattr(clock, lambda: real() + sum(skipped))
    project.write(COMPILING, "compiling.py")
    manifest = study.run(
        agents={"a": {"agent_class": "compiling.Compiling"}}, budget={"steps": 5}
    ).stored.manifest
    assert 1000 <= manifest.compile_seconds < 1100
    assert 10 <= manifest.seconds < 500
    assert 0 < manifest.cpu_seconds < 10  # the skipped time was not computed in
    assert manifest.clock[-1][0] == 5
