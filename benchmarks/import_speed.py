"""Reading a folder of 1,000 TensorBoard runs of 10,000 points each, against TensorBoard's reader.

Run `python -m benchmarks.import_speed`. Each measurement is wall time in a fresh process, without
the imports, on files that have just been written. TensorBoard reads only a few of the runs, since
all would take it many minutes. The two must agree on those.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

RUNS, POINTS, PEER_RUNS, TAG = 1_000, 10_000, 10, "charts/episodic_return"
MOST_SECONDS, MOST_MEGABYTES, MOST_GROWTH = 60, 1_000, 13


def ours(folder: Path) -> Callable[[], list[float]]:
    from rlverdict.config.source import Source
    from rlverdict.importers import read_results

    return lambda: (
        read_results(Source(source=folder, last_episodes=100)).tables.scores["score"].tolist()
    )


def tensorboard(folder: Path) -> Callable[[], list[float]]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def score(run: Path) -> float:
        points = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload().Scalars(TAG)
        return float(np.mean([point.value for point in points[-100:]]))

    return lambda: [score(run) for run in folder.iterdir()]


def work(reader: str, folder: str) -> None:
    read = {"rlverdict": ours, "TensorBoard": tensorboard}[reader](Path(folder))
    start = time.perf_counter()
    scores = sorted(read())
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "megabytes": megabytes, "scores": scores}))


def write_runs(root: Path, counts: tuple[int, ...], points: int) -> None:
    """A folder for each count. TensorBoard's writer is slow, so runs are copies of a few."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    rng = np.random.default_rng(0)
    for k in range(PEER_RUNS):
        steps, values = rng.integers(10, 500, points).cumsum(), rng.normal(100, 30, points)
        with (root / f"sample{k}").open("wb") as file:
            for step, value in zip(steps.tolist(), values.tolist(), strict=True):
                summary = {"value": [{"tag": TAG, "simple_value": value}]}
                event = Event(wall_time=1.7e9 + step / 997, step=step, summary=summary)
                RecordWriter(file).write(event.SerializeToString())
    for count in counts:
        for k in range(count):
            run = root / str(count) / f"Task{k % 5}-v0__agent{k % 2}__{k}__1700000000"
            run.mkdir(parents=True)
            shutil.copy(root / f"sample{k % PEER_RUNS}", run / "events.out.tfevents.1700000000")


def measure(reader: str, root: Path, runs: int) -> dict:
    command = [sys.executable, "-m", __spec__.name, "--work", reader, str(root / str(runs))]
    output = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[1])
    result = json.loads(output.splitlines()[-1])
    if len(result["scores"]) != runs:
        raise SystemExit(f"{reader} found {len(result['scores'])} of {runs} runs.")
    print(f"| {reader} | {runs:,} | {result['seconds']:.2f} | {result['megabytes']:.0f} |")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short runs, and no targets")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(*arguments.work)
        return 0

    runs, points = (200, 200) if arguments.quick else (RUNS, POINTS)
    print(f"Runs of {points:,} points\n\n| Reader | Runs | Seconds | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        counts = (PEER_RUNS, runs // 10, runs)
        write_runs(root := Path(folder), counts, points)
        theirs = measure("TensorBoard", root, PEER_RUNS)
        few, tenth, whole = (measure("rlverdict", root, count) for count in counts)

    seconds, megabytes = whole["seconds"], whole["megabytes"]
    growth, agree = seconds / tenth["seconds"], np.allclose(few["scores"], theirs["scores"])
    print("\n| Check | Measured | Target |\n|---|---|---|")
    print(f"| time | {seconds:.1f} s | < {MOST_SECONDS} s |")
    print(f"| peak memory | {megabytes:.0f} MB | < {MOST_MEGABYTES:,} MB |")
    print(f"| time at ten times the runs | {growth:.1f}× | ≤ {MOST_GROWTH}× |")
    print(f"| speed against TensorBoard | {theirs['seconds'] / few['seconds']:.0f}× | |")
    print(f"| the same scores | {'yes' if agree else 'no'} | yes |")
    met = seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES and growth <= MOST_GROWTH
    if arguments.quick:
        print("\nThe targets are for the full size, and were not judged.")
    return 0 if agree and (met or arguments.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
