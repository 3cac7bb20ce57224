"""What each run on a Dask cluster costs the client and the scheduler, which are one core each."""

import io
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from rich.console import Console

from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.lifecycle.progress import ProgressBar
from rlverdict.pipelines.training.planner import RunPlanner

THREADS = 16
"""More than there are cores: a run in hand costs the client the same, however slowly it goes."""
WATCHED_SECONDS = 10


@contextmanager
def cluster(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    def start(*arguments: Any) -> psutil.Popen:
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *loopback]
        process = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        started.callback(process.wait)
        started.callback(process.kill)
        return process

    file = folder / "scheduler.json"
    with ExitStack() as started:
        scheduler = start("scheduler", "--port", 0, "--scheduler-file", file)
        while not (file.exists() and file.read_text(encoding="utf-8").endswith("}")):
            time.sleep(0.1)
        address = json.loads(file.read_bytes())["address"]
        start("worker", address, "--no-nanny", "--nthreads", THREADS, "--local-directory", folder)
        yield address, scheduler


def client_costs(folder: Path, short_runs: str, n_runs: int) -> str:
    file = folder / "fed.yml"
    file.write_text(short_runs, encoding="utf-8")
    bar = ProgressBar(Console(file=io.StringIO(), force_terminal=True))
    with (
        cluster(folder) as (address, scheduler),
        Scheduler(RunOptions(output_dir=folder / "fed", scheduler=address), [bar]) as scheduler,
    ):

        def cost(**changes: Any) -> list[float]:
            """The CPU seconds of the client and of the scheduler."""
            comparison = RunPlanner(load_experiment(file, changes), scheduler)
            before = [sum(each.cpu_times()[:2]) for each in (psutil.Process(), scheduler)]
            comparison.finish(comparison.runs)
            after = [sum(each.cpu_times()[:2]) for each in (psutil.Process(), scheduler)]
            return [b - a for a, b in zip(before, after, strict=True)]

        cost(seed=1, n_fit=THREADS)  # starts the processes
        per_run = [seconds / n_runs for seconds in cost(seed=2, n_fit=n_runs // 2)]
        # Runs that go on until their time limit: all of the threads' worth, and then only two.
        endless = {"budget": {"steps": 10**9}, "time_limit": WATCHED_SECONDS}
        many, few = cost(seed=3, n_fit=THREADS // 2, **endless), cost(seed=4, n_fit=1, **endless)
    # An upper bound, since it also holds what those runs cost once.
    per_second = [(a - b) / (THREADS - 2) / WATCHED_SECONDS for a, b in zip(many, few, strict=True)]
    lines = [
        f"On Dask a run costs the {who} {1000 * once:.1f} ms, and {1000 * rate:.1f} ms for each "
        "second that it lasts."
        for who, once, rate in zip(("client", "scheduler"), per_run, per_second, strict=True)
    ]
    for seconds in (1, 10, 600):
        share = max(once / seconds + rate for once, rate in zip(per_run, per_second, strict=True))
        lines.append(f"With runs of {seconds} s, one of them is full at {1 / share:,.0f} workers.")
    return "\n".join(lines)
