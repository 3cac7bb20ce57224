"""Disk and memory for an agent with a large buffer and no `export_policy`, as multiples of it.

The peer is the same agent with a tiny buffer, whose peak is subtracted. Disk is sampled while the
command runs; memory is the high-water mark of the process that trains.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.scale import ROOT, compare

MOST_DISK, MOST_MEMORY = 3, 1.5
AGENT = """
import numpy as np
from rlverdict.agents import Agent

class Hoarder(Agent):
    def __init__(self, env, megabytes, kind, **kwargs):
        super().__init__(env, **kwargs)
        self.weights = np.zeros(2)
        self.buffer = np.ones(megabytes * 125_000)
        if kind == "tensor":
            import torch

            self.buffer = torch.from_numpy(self.buffer)

    def act(self, observation, h):
        return int(self.rng.integers(2))

    def learn(self, step):
        self.weights[step.action] += step.reward
        if self.history.steps % 100 == 0:
            self.buffer += 1

    def policy(self, observation, h=0):
        return int(self.weights.argmax())
"""
EXPERIMENT = """
n_fit: 1
eval_every: 100
checkpoint: {{every_steps: 300}}
train_env: CartPole-v1
agents: {{a: {{agent_class: hoarder.Hoarder, init_kwargs: {{megabytes: {0}, kind: {1}}}}}}}
"""


def on_disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def peaks(folder: Path, megabytes: int, kind: str, steps: int) -> tuple[int, int]:
    """The most bytes in the store, and in memory."""
    (folder / "hoarder.py").write_text(AGENT, encoding="utf-8")
    (folder / "large.yml").write_text(EXPERIMENT.format(megabytes, kind), encoding="utf-8")
    out = folder / f"{kind}-{megabytes}"
    params = {"experiment": folder / "large.yml", "output_dir": out, "budget.steps": steps}
    # `fit`, since drawing a report would raise the small agent's peak and hide part of the gap.
    _, *arguments = compare(**params, launcher="sequential", tracking=False)
    command = [sys.executable, "-m", "kedro", "run", "--pipeline=fit", *arguments]
    process, disk = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        disk = max(disk, on_disk(out))
        time.sleep(0.002)
    process.returncode = ended[1]
    if process.returncode:
        sys.exit("the run failed")
    return max(disk, on_disk(out)), ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the smallest buffer")
    cases = [(100, "array"), (1000, "array"), (100, "tensor")]
    is_met = True
    print("| Buffer | Command | Disk | Memory |\n|---|---|---|---|")
    for megabytes, kind in cases[:1] if parser.parse_args().quick else cases:
        with tempfile.TemporaryDirectory() as name:
            for command, steps in (("fit", 1200), ("go on to twice the budget", 2400)):
                _, least = peaks(Path(name), 0, kind, steps)
                kept = on_disk(Path(name, f"{kind}-{megabytes}"))
                disk, memory = peaks(Path(name), megabytes, kind, steps)
                ratios = (disk - kept) / megabytes / 1e6, (memory - least) / megabytes / 1e6
                is_met &= ratios[0] <= MOST_DISK and ratios[1] <= MOST_MEMORY
                print(
                    f"| {megabytes:,} MB {kind} | {command} | {ratios[0]:.2f}× | {ratios[1]:.2f}× |"
                )
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
