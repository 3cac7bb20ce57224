"""The time that rlverdict adds to each run of a script.

The peer is a plain loop that starts the same script. Two sizes are run, and their difference
leaves out what a command pays once, such as starting MLflow. The script imports NumPy and
Gymnasium, since watching its imports is part of our cost, and copies a log of 10,000
TensorBoard points.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from benchmarks.scale import ROOT
from rlverdict.common.threads import ONE_THREAD

MOST_SECONDS = 0.2
FEW, MANY, ROUNDS = 40, 90, 2
SCRIPT = "import shutil, sys, gymnasium, numpy; shutil.copytree(sys.argv[1], 'runs')"
EXPERIMENT = """
budget: {steps: 100_000}
train_env: CartPole-v1
agents: {mine: {command: "%s train.py ./log {env} {seed} {steps}"}}
"""


def write_log(folder: Path) -> None:
    writer = EventFileWriter(str(folder))
    for k in range(1, 10_001):
        value = Summary.Value(tag="charts/episodic_return", simple_value=k % 500)
        writer.add_event(Event(step=10 * k, summary=Summary(value=[value])))
    writer.close()


def plain(folder: Path, count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, folder / "train.py", folder / "log"]
            subprocess.run(command, cwd=out, env=os.environ | ONE_THREAD, check=True)
    return time.perf_counter() - began


def ours(folder: Path, count: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        params = f"experiment={folder / 'study.yml'},output_dir={out},n_fit={count},n_jobs=1"
        command = [sys.executable, "-m", "kedro", "run", "--pipeline=fit", "--params", params]
        began = time.perf_counter()
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        return time.perf_counter() - began


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(SCRIPT)
        (folder / "study.yml").write_text(EXPERIMENT % sys.executable)
        write_log(folder / "log")
        times = [
            (plain(folder, MANY - FEW), ours(folder, FEW), ours(folder, MANY))
            for _ in range(ROUNDS)
        ]
    alone, few, many = map(min, zip(*times, strict=True))
    bare, whole = alone / (MANY - FEW), (many - few) / (MANY - FEW)
    print(f"A run takes {bare:.3f} s alone and {whole:.3f} s here, MLflow included: ", end="")
    print(f"{whole - bare:.3f} s more ({whole / bare:.2f}×). The target is under {MOST_SECONDS} s.")
    return whole - bare >= MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
