"""ACE's compiled update against plain NumPy, and a sweep at ten times the configurations.

python -m benchmarks.offpolicy_speed [--quick]
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import ace_reference
from rlverdict.agents.linear.ace import ACELearner
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.processes import ProcessLauncher
from rlverdict.engine.scheduler import Scheduler
from rlverdict.envs import PuddleWorld
from rlverdict.offpolicy.design import Design
from rlverdict.offpolicy.experience import behaviour_policy, experience_type, stream
from rlverdict.offpolicy.sweep import Sweep

SETTINGS = {"alpha_w": 0.01, "alpha_v": 0.001, "lambda_c": 0.5, "eta": 1, "gamma": 0.95}
VARIANTS = {
    "TDRC": {},
    "TDC": {"critic": "tdc"},
    "ETD": {"critic": "etd"},
    "direct_f": {"direct_f": True},
    "all_actions": {"all_actions": True},
}
LEAST_SPEED_UP, MOST_TIME, MOST_MEMORY = 100, 11, 1.05


def cpu_seconds(function, *arguments, **settings):
    began = time.process_time()
    result = function(*arguments, **settings)
    return time.process_time() - began, result


def compiled_ace(experience, env, **settings):
    learner = ACELearner(env, **settings)
    learner.learn(experience)
    return learner.weights


def speed(steps, repeats):
    """Both sides tile the states as they go. Returns whether the target was met."""
    env = PuddleWorld()
    rows = list(islice(stream(env, behaviour_policy(None, env), 0), steps))
    experience, met = np.array(rows, experience_type(env)), True
    print("| Variant | NumPy, transitions per CPU second | Compiled | Ratio | Target |")
    print("|---|--:|--:|--:|--:|")
    for name, variant in VARIANTS.items():
        settings = {"alpha_a": 1e-5, **SETTINGS, **variant}
        compiled_ace(experience[:2], env, **settings)
        times = []
        for _ in range(repeats):
            slow, expected = cpu_seconds(ace_reference.ace, experience, env, **settings)
            fast, found = cpu_seconds(compiled_ace, experience, env, **settings)
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
            times.append((slow, fast))
        slow, fast = np.min(times, axis=0)
        met &= slow / fast >= LEAST_SPEED_UP
        rates = f"{steps / slow:,.0f} | {steps / fast:,.0f}"
        print(f"| {name} | {rates} | {slow / fast:.0f}× | {LEAST_SPEED_UP}× |")
    return met


def private_megabytes():
    """Linux's count of the memory that no file backs."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


class Measuring(ProcessLauncher):
    """Notes the most private memory that a worker has after any task."""

    most = 0.0

    def map(self, tasks):
        def measured(work):
            return lambda channel: (work(channel), private_megabytes())

        wrapped = [replace(task, function=measured(task.function)) for task in tasks]
        for index, (ending, megabytes) in super().map(wrapped):
            self.most = max(self.most, megabytes)
            yield index, ending


def swept(n_configurations, steps):
    """The seconds to check, learn and evaluate, and the megabytes of a fresh worker."""

    def run(grid, folder):
        experiment = {
            "name": "scaling",
            "n_fit": 4,
            "budget": {"steps": steps},
            "train_env": "rlverdict/PuddleWorld-v0",
            "offpolicy": {"objectives": "episodic"},
            "agents": {"ace": {"agent_class": "ace", "init_kwargs": SETTINGS, "grid": grid}},
        }
        scheduler = Scheduler(RunOptions(output_dir=folder))
        scheduler._launcher = launcher
        sweep = Sweep(Design(Experiment.parse(experiment)), scheduler)
        sweep.performance("episodic")
        assert not sweep.failures, sweep.failures

    with tempfile.TemporaryDirectory() as folder, closing(Measuring(2)) as launcher:
        run({"alpha_a": [0]}, folder)  # starts the workers and records the experience
        began = time.perf_counter()
        run({"alpha_a": np.linspace(1e-5, 2e-5, n_configurations).tolist()}, folder)
        return time.perf_counter() - began, launcher.most


def scaling(n_configurations, steps):
    print("\n| Configurations | Seconds | A worker's private memory, MB |\n|---|--:|--:|")
    figures = [swept(n, steps) for n in (n_configurations, 10 * n_configurations)]
    for times, (seconds, megabytes) in zip((1, 10), figures, strict=True):
        print(f"| {times * n_configurations} | {seconds:.1f} | {megabytes:.1f} |")
    longer, larger = np.divide(figures[1], figures[0])
    print(
        f"| Ratio | {longer:.1f}× (at most {MOST_TIME}) | {larger:.2f}× (at most {MOST_MEMORY}) |"
    )
    return longer <= MOST_TIME and larger <= MOST_MEMORY


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, and no targets")
    if parser.parse_args().quick:
        speed(4000, 1)
        scaling(1, 1000)
        return 0
    return int(not all([speed(20_000, 3), scaling(30, 20_000)]))


if __name__ == "__main__":
    sys.exit(main())
