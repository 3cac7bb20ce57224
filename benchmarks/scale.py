"""What a run costs beyond its own work, at 1,000 and at 10,000 short runs, and what a rerun costs.

Every figure but Dask's comes from a whole `kedro run --pipeline=compare`, report included.
"""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import psutil

from benchmarks.feeding import client_costs
from rlverdict.agents import RandomAgent

ROOT = Path(__file__).resolve().parents[1]
STEPS = 10
SHORT_RUNS = f"""
budget: {{steps: {STEPS}}}
n_sim: 1
eval_every: 0
train_env: CartPole-v1
agents: {{one: {{agent_class: random}}, other: {{agent_class: random}}}}
"""
MOST_MILLISECONDS = {False: 10, True: 40}
MOST_RERUN_RATIO = 5
ONE_NODE_PROJECT = {
    "pyproject.toml": (
        '[tool.kedro]\npackage_name = "one"\nproject_name = "one"\nkedro_init_version = "1.7.0"\n'
    ),
    "conf/base/catalog.yml": "{}\n",
    "conf/base/parameters.yml": "x: 1\n",
    "conf/local/.keep": "",
    "src/one/__init__.py": "",
    "src/one/settings.py": "",
    "src/one/pipeline_registry.py": (
        "from kedro.pipeline import Node, Pipeline\n"
        "def double(x): return 2 * x\n"
        "def register_pipelines():\n"
        "    return {'__default__': Pipeline([Node(double, 'params:x', 'y')])}\n"
    ),
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    """Of every process, in seconds."""
    megabytes: float
    """The parent's peak."""


def kedro(*arguments: str, folder: Path = ROOT, python: tuple[str, ...] = ()) -> tuple[Cost, str]:
    def cpu_so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = [sys.executable, *python, "-m", "kedro", "run", *arguments]
    env = os.environ | {"KEDRO_DISABLE_TELEMETRY": "true"}
    began, cpu, peak = time.perf_counter(), cpu_so_far(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(output)
    return Cost(time.perf_counter() - began, cpu_so_far() - cpu, peak / 1e6), output


def compare(**params: Any) -> tuple[str, ...]:
    return "--pipeline=compare", "--params", ",".join(f"{k}={v}" for k, v in params.items())


def bare_run_seconds(n_runs: int) -> float:
    """The same work in a plain loop: build, train, and play one episode."""
    began = time.process_time()
    for seed in range(n_runs):
        with closing(RandomAgent("CartPole-v1", seed=seed, budget={"steps": STEPS})) as agent:
            agent.fit()
            with closing(gym.make("CartPole-v1", disable_env_checker=True)) as env:
                observation, is_over = env.reset(seed=seed)[0], False
                while not is_over:
                    observation, _, *ends, _ = env.step(agent.policy(observation))
                    is_over = any(ends)
    return (time.process_time() - began) / n_runs


def many_runs(scratch: Path, sizes: tuple[int, int]) -> bool:
    file = scratch / "short.yml"
    file.write_text(SHORT_RUNS, encoding="utf-8")
    bare, is_met, verdicts = bare_run_seconds(sizes[0]), True, []
    print("| Runs | MLflow | Wall | CPU | Parent's memory | Page |\n" + "|---" * 6 + "|")
    for tracking in (False, True):
        costs = []
        for n_runs in sizes:
            out = scratch / f"{n_runs}-{tracking}"
            params = {"experiment": file, "n_fit": n_runs // 2, "tracking": tracking}
            cost, _ = kedro(*compare(**params, output_dir=out))
            result = out / "08_reporting" / "short"
            assert json.loads((result / "result.json").read_bytes())["runs"]["trained"] == n_runs
            page = (result / "report.html").stat().st_size / 1e6
            print(
                f"| {n_runs:,} | {'on' if tracking else 'off'} | {cost.wall:.0f} s | "
                f"{cost.cpu:.0f} s | {cost.megabytes:.0f} MB | {page:.1f} MB |",
                flush=True,
            )
            costs.append(cost)
        growth = [large / small for small, large in zip(*costs, strict=True)]
        each = (costs[1].cpu - costs[0].cpu) / (sizes[1] - sizes[0])
        overhead = 1000 * (each - bare)
        is_met &= overhead <= MOST_MILLISECONDS[tracking] and max(growth) <= sizes[1] / sizes[0]
        verdicts.append(
            f"MLflow {'on' if tracking else 'off'}: a further run costs {overhead:.1f} ms of CPU "
            f"(target {MOST_MILLISECONDS[tracking]}) beyond a bare loop's {1000 * bare:.1f} ms. "
            f"{sizes[1] // sizes[0]}× the runs take {growth[0]:.1f}× the wall time, "
            f"{growth[1]:.1f}× the CPU and {growth[2]:.2f}× the memory."
        )
    print("", *verdicts, sep="\n")
    return is_met


def unchanged_rerun(scratch: Path, **params: Any) -> bool:
    for name, text in ONE_NODE_PROJECT.items():
        (scratch / "one" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "one" / name).write_text(text, encoding="utf-8")
    ours = compare(output_dir=scratch / "default", **params)
    first, _ = kedro(*ours)
    pairs = [(kedro(*ours)[0].wall, kedro(folder=scratch / "one")[0].wall) for _ in range(5)]
    rerun, one_node = map(statistics.median, zip(*pairs, strict=True))
    imports = kedro(*ours, python=("-X", "importtime"))[1].splitlines()
    has_torch = any(line.endswith(" torch") for line in imports)
    print(
        f"\nThe default experiment takes {first.wall:.0f} s, and an unchanged rerun {rerun:.1f} s: "
        f"{rerun / one_node:.1f}× a one-node Kedro project's {one_node:.1f} s "
        f"(target {MOST_RERUN_RATIO}×). It {'IMPORTS' if has_torch else 'does not import'} torch."
    )
    return rerun <= MOST_RERUN_RATIO * one_node and not has_torch


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the runs, not judged")
    parser.add_argument("--only", choices=("runs", "rerun", "dask"))
    arguments = parser.parse_args()
    is_met = True
    with tempfile.TemporaryDirectory() as name:
        if arguments.only in (None, "runs"):
            is_met &= many_runs(Path(name), (20, 200) if arguments.quick else (1_000, 10_000))
        if arguments.only in (None, "rerun"):
            is_met &= unchanged_rerun(Path(name), **({"n_fit": 1} if arguments.quick else {}))
        if arguments.only in (None, "dask"):
            print(f"\n{client_costs(Path(name), SHORT_RUNS, 20 if arguments.quick else 1_000)}")
    return int(not is_met and not arguments.quick)


if __name__ == "__main__":
    sys.exit(main())
