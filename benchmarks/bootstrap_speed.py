"""The stratified bootstrap against rliable's: four aggregates of 6 agents × 10 runs × 26 tasks.

Run `python -m benchmarks.bootstrap_speed`. Each measurement is CPU time in a fresh process with
one thread, without the imports. The two libraries must also agree on the intervals.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

AGENTS, RUNS, TASKS = 6, 10, 26
NAMES = ("mean", "median", "iqm", "optimality_gap")
LEAST_SPEED_UP, MOST_MEGABYTES, MOST_GROWTH, MOST_DISAGREEMENT = 50, 500, 15, 0.08

Scores = dict[str, np.ndarray]


def ours(scores: Scores, resamples: int) -> Callable[[], list[Any]]:
    from rlverdict.stats import StatisticsSettings
    from rlverdict.stats.aggregates import aggregates
    from rlverdict.stats.sample import Sample

    settings = StatisticsSettings(n_resamples=resamples, interval="percentile")
    tasks = tuple(map(str, range(TASKS)))

    def intervals() -> list[Any]:
        samples = [Sample(agent, "suite", tasks, tuple(runs.T)) for agent, runs in scores.items()]
        found = [aggregates(sample, settings) for sample in samples]
        return [[each[name][1:] for name in NAMES] for each in found]

    return intervals


def rliable(scores: Scores, resamples: int) -> Callable[[], list[Any]]:
    from rliable import library, metrics

    def four(runs: np.ndarray) -> np.ndarray:
        return np.array([getattr(metrics, f"aggregate_{name}")(runs) for name in NAMES])

    def intervals() -> list[Any]:
        _, ends = library.get_interval_estimates(scores, four, reps=resamples)
        return [ends[agent].T.tolist() for agent in scores]

    return intervals


def work(library: str, runs: int, resamples: int) -> None:
    rng = np.random.default_rng(0)
    scores = {f"agent{i}": rng.lognormal(-0.5, 1, (runs, TASKS)) for i in range(AGENTS)}
    intervals = {"rlverdict": ours, "rliable": rliable}[library](scores, resamples)
    start = time.process_time()
    ends = intervals()
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "megabytes": megabytes, "ends": ends}))


def measure(python: Path | str, library: str, runs: int, resamples: int) -> dict[str, Any]:
    command = [python, "-m", __spec__.name, "--work", library, str(runs), str(resamples)]
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    root = Path(__file__).resolve().parents[1]
    output = subprocess.check_output(command, cwd=root, env=os.environ | one_thread)
    result = json.loads(output.splitlines()[-1])
    print(f"| {library} | {runs} | {result['seconds']:.2f} | {result['megabytes']:.0f} |")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few resamples, and no targets")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        library, runs, resamples = arguments.work
        work(library, int(runs), int(resamples))
        return 0

    # Not at the top, because the peer's interpreter runs this file too.
    from benchmarks.peers import peer_python

    peer = peer_python("rliable", ["rliable==1.2.0", "pandas<3"])
    resamples = 1_000 if arguments.quick else 50_000
    print(f"{resamples:,} resamples of four aggregates, {AGENTS} agents, {TASKS} tasks\n")
    print("| Library | Runs | CPU seconds | Peak MB |\n|---|---|---|---|")
    theirs = measure(peer, "rliable", RUNS, resamples)
    small = measure(sys.executable, "rlverdict", RUNS, resamples)
    large = measure(sys.executable, "rlverdict", 10 * RUNS, resamples)

    speed_up, growth = theirs["seconds"] / small["seconds"], large["seconds"] / small["seconds"]
    megabytes = max(small["megabytes"], large["megabytes"])
    apart = (np.abs(np.subtract(small["ends"], theirs["ends"])) / np.diff(theirs["ends"])).max()
    checks = [
        ("speed against rliable", f"{speed_up:.0f}×", f"≥ {LEAST_SPEED_UP}×"),
        ("peak memory", f"{megabytes:.0f} MB", f"< {MOST_MEGABYTES} MB"),
        ("time at ten times the runs", f"{growth:.1f}×", f"≤ {MOST_GROWTH}×"),
        ("ends apart, as a share of the width", f"{apart:.1%}", f"≤ {MOST_DISAGREEMENT:.0%}"),
    ]
    print("\n| Check | Measured | Target |\n|---|---|---|")
    for check in checks:
        print(f"| {' | '.join(check)} |")
    met = (
        speed_up >= LEAST_SPEED_UP
        and megabytes < MOST_MEGABYTES
        and growth <= MOST_GROWTH
        and apart <= MOST_DISAGREEMENT
    )
    if arguments.quick:
        print("\nThe targets are for the full size, and were not judged.")
    return 0 if met or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
