"""What a second core gives: two workers on long runs, and two actors on a slow simulator.

Both are wall times, beside the most that this machine's second core gives to a bare loop.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.training.planner import RunPlanner

LEAST_GAIN_OF_WORKERS, LEAST_GAIN_OF_ACTORS = 1.8, 1.6
BARE_LOOP = "for _ in range(60_000_000): pass"


def timed(experiment: dict[str, Any], **options: Any) -> tuple[float, list[float]]:
    """The seconds to fit and evaluate, with the start of every process, and the scores."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "timed.yml")
        file.write_text(yaml.safe_dump(experiment), encoding="utf-8")
        with Scheduler(RunOptions(output_dir=scratch, **options)) as scheduler:
            comparison = RunPlanner(load_experiment(file), scheduler)
            scheduler.check(comparison.groups)
            began = time.perf_counter()
            finished = comparison.finish(comparison.runs)
            seconds = time.perf_counter() - began
    if failure := next((outcome.failure for _, outcome in finished if outcome.failure), None):
        sys.exit(failure.message)
    return seconds, [outcome.scores.score for _, outcome in finished]


def gain_of_a_bare_loop() -> float:
    def seconds(n_processes: int) -> float:
        began = time.perf_counter()
        loops = [subprocess.Popen([sys.executable, "-c", BARE_LOOP]) for _ in range(n_processes)]
        for loop in loops:
            loop.wait()
        return time.perf_counter() - began

    return 2 * min(seconds(1), seconds(1)) / min(seconds(2), seconds(2))


def long_runs(steps: int) -> dict[str, Any]:
    agents = {"ppo": {"agent_class": "ppo"}}
    return {"n_fit": 4, "budget": {"steps": steps}, "train_env": "CartPole-v1", "agents": agents}


def slow_run(steps: int, settings: dict[str, Any], n_actors: int) -> dict[str, Any]:
    settings = settings | {"n_steps": 2048 // settings["n_envs"]}
    return {
        "n_fit": 1,
        "n_sim": 1,
        "n_actors": n_actors,
        "budget": {"steps": steps},
        "eval_every": 0,
        "eval_horizon": 100,
        "train_env": {"constructor": "benchmarks.slow_cartpole.SlowCartPole"},
        "agents": {"ppo": {"agent_class": "ppo", "init_kwargs": settings}},
    }


def alone_and_split(steps: int, settings: dict[str, Any], **options: Any) -> list[Any]:
    return [timed(slow_run(steps, settings, n_actors), **options) for n_actors in (0, 2)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny runs, not judged")
    parser.add_argument("--only", choices=("workers", "actors"))
    arguments = parser.parse_args()
    scale = 0.01 if arguments.quick else 1
    rows, missed = [], False

    def add(title: str, one: Any, two: Any, target: float | None) -> None:
        nonlocal missed
        gain, is_same = one[0] / two[0], one[1] == two[1]
        missed |= not is_same or (target is not None and gain < target and not arguments.quick)
        cells = [title, f"{one[0]:.1f} s", f"{two[0]:.1f} s", f"{gain:.2f}×"]
        rows.append([*cells, f"{target}×" if target else "", "same" if is_same else "DIFFERENT"])

    # Compiled code is cached on disk, and only the first to need it would pay.
    timed(long_runs(2048) | {"n_fit": 1}, launcher="sequential")
    timed(slow_run(2048, {"n_envs": 8}, 0), launcher="sequential")
    if arguments.only != "actors":
        experiment = long_runs(int(1_200_000 * scale))
        times = [timed(experiment, n_jobs=n_jobs) for n_jobs in (1, 2)]
        add("Workers: 4 long PPO runs", *times, LEAST_GAIN_OF_WORKERS)
    if arguments.only != "workers":
        steps = int(30_000 * scale)
        tries = [alone_and_split(steps, {"n_envs": 8}, launcher="sequential") for _ in range(3)]
        median = sorted(tries, key=lambda times: times[0][0] / times[1][0])[1]
        add("Actors: PPO, 8 copies, 1 ms a step; median of 3", *median, LEAST_GAIN_OF_ACTORS)
        times = alone_and_split(steps, {"n_envs": 2}, launcher="sequential")
        add("Actors: 2 copies", *times, None)
        times = alone_and_split(4 * steps, {"n_envs": 8}, launcher="sequential")
        add("Actors: 8 copies, four times as long", *times, None)
        times = alone_and_split(steps, {"n_envs": 8, "normalize": True}, launcher="sequential")
        add("Actors in lock step: 8 copies, normalised", *times, None)
        times = alone_and_split(steps, {"n_envs": 8}, launcher="dask", n_jobs=2)
        add("Actors on Dask, with TLS: 8 copies", *times, None)

    print("| | One | Two | Gain | Target | Scores |\n" + "|---" * 6 + "|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    print(f"\nA bare loop gains {gain_of_a_bare_loop():.2f}× from the second core.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
