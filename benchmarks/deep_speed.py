"""PPO, A2C and DQN against Stable-Baselines3 and rejax, on CartPole-v1 and one core.

Run `python -m benchmarks.deep_speed`. Speeds are environment steps per CPU second, with the same
settings and 64×64 networks. Ours is a whole run through the engine, building and storing included,
after a short one that loads the compiled code. The peers are timed on their training loops alone,
and rejax at the better of 1 and 16 seeds at once. Ours and rejax get the better of two tries.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import deep_peers
from benchmarks.deep_peers import ENV, HIDDEN
from benchmarks.peers import peer_python

ROOT = Path(__file__).resolve().parents[1]
REJAX = ["rejax==0.1.3", "gymnax==0.0.9"]
PPO_DEFAULTS = {
    **{"n_envs": 1, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
    **{"gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2},
}
PPO_ZOO = {
    **{"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3},
    **{"gamma": 0.98, "gae_lambda": 0.8, "clip_range": 0.2},
    **{"learning_rate_schedule": "linear", "clip_range_schedule": "linear"},
}
# An agent and its settings. Where none are given, our defaults are SB3's.
SETUPS: dict[str, tuple[str, dict[str, Any]]] = {
    "PPO, Zoo settings": ("ppo", PPO_ZOO),
    "PPO, defaults": ("ppo", PPO_DEFAULTS),
    "A2C, Zoo settings": ("a2c", {"n_envs": 8}),
    "A2C, defaults": ("a2c", {}),
    "DQN, defaults": ("dqn", {}),
}
# Steps for a compiled fit, and for one in torch. Both are whole rollouts of every PPO setup.
STEPS, TORCH_STEPS = 98_304, 12_288


class Row(NamedTuple):
    setup: str
    rival: str
    target: float | None
    update: str = "fused"
    environment: str = "compiled"


ROWS = {
    "ppo-zoo": Row("PPO, Zoo settings", "SB3", 12),
    "ppo-default": Row("PPO, defaults", "SB3", 30),
    "ppo-zoo-rejax": Row("PPO, Zoo settings", "rejax", 1),
    "ppo-default-rejax": Row("PPO, defaults", "rejax", 1),
    "a2c-zoo": Row("A2C, Zoo settings", "SB3", 8),
    "a2c-default": Row("A2C, defaults", "SB3", 8),
    "dqn": Row("DQN, defaults", "SB3", 8),
    "ppo-zoo-gymnasium": Row("PPO, Zoo settings", "SB3", None, environment="python"),
    "ppo-default-gymnasium": Row("PPO, defaults", "SB3", None, environment="python"),
    "ppo-zoo-torch": Row("PPO, Zoo settings", "SB3", 1.5, "torch", "python"),
    "ppo-default-torch": Row("PPO, defaults", "SB3", 1.5, "torch", "python"),
}


def fit_seconds(setup: str, steps: int, update: str, environment: str) -> float:
    """Fit and store one run as `kedro run` does, and check that it took the path it should."""
    from rlverdict.config.models import Experiment
    from rlverdict.config.options import RunOptions
    from rlverdict.engine.groups import groups_of
    from rlverdict.engine.jobs.job import Job
    from rlverdict.engine.scheduler import Scheduler

    name, settings = SETUPS[setup]
    if update == "torch":
        settings = {**settings, "fused": False}
    elif environment == "python":
        settings = {**settings, "compiled_env": False}
    agents = {name: {"agent_class": name, "init_kwargs": settings}}
    values = {"name": "speed", "seed": 0, "budget": {"steps": steps}, "train_env": ENV}
    run = groups_of(Experiment.parse({**values, "agents": agents}))[0].run(0)
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        with Scheduler(RunOptions(output_dir=folder, launcher="sequential")) as scheduler:
            [outcome] = scheduler.run([Job(run, evaluate=False)])
        seconds = time.process_time() - start
    if outcome.stored is None:
        raise RuntimeError(f"{setup} failed: {outcome.failure}")
    manifest = outcome.stored.manifest
    found = (manifest.steps, manifest.settings["update"], manifest.settings["environment"])
    if found != (steps, update, environment):
        raise RuntimeError(f"{setup} should give {steps, update, environment}, but gave {found}.")
    return seconds


@functools.cache
def our_speed(setup: str, steps: int, update: str, environment: str) -> float:
    fit_seconds(setup, 2048, update, environment)
    return steps / min(fit_seconds(setup, steps, update, environment) for _ in range(2))


@functools.cache
def rival_speed(setup: str, rival: str, divisor: int) -> tuple[float, str]:
    name, settings = SETUPS[setup]
    if rival == "SB3":
        return deep_peers.sb3_speed(name, settings, TORCH_STEPS // divisor), rival
    python, results = peer_python("rejax", REJAX), []
    for n_seeds in (1, 16):
        request = json.dumps([settings, STEPS // divisor, n_seeds])
        speed, compiling = _answer([python, "-m", "benchmarks.deep_peers", request])
        results.append((speed, f"rejax, {n_seeds} at once ({compiling:.0f} s to compile)"))
    return max(results)


def multiply_rate() -> float:
    """The most FLOP/s that NumPy's or torch's BLAS reaches on square float32 matrices."""
    import numpy as np
    import torch

    rates = []
    for n in (256, 1024):
        arrays = np.random.default_rng(0).random((3, n, n), np.float32)
        for multiply, (a, b, c) in ((np.matmul, arrays), (torch.matmul, torch.tensor(arrays))):
            repeats = 2**31 // n**3
            for _ in range(3):
                start = time.process_time()
                for _ in range(repeats):
                    multiply(a, b, out=c)
                rates.append(2 * n**3 * repeats / (time.process_time() - start))
    return max(rates)


def operations_per_step(setup: str) -> float:
    """In the matrix products of gradient steps. A backward pass is two products a layer, and one
    for the first layer."""
    name, settings = SETUPS[setup]
    first, second = HIDDEN

    def forward(n_outputs: int) -> int:
        return 2 * (4 * first + first * second + second * n_outputs)

    def both_ways(n_outputs: int) -> int:
        return 3 * forward(n_outputs) - 2 * 4 * first

    if name == "dqn":  # A minibatch of 32 every 4 steps, which the target network also sees.
        return 32 / 4 * (both_ways(2) + forward(2))
    return settings.get("n_epochs", 1) * (both_ways(2) + both_ways(1))


def print_start_costs() -> None:
    """Each is a new process that imports everything and makes one PPO update."""
    code = (
        "import time; from rlverdict.agents import PPOAgent;"
        f"PPOAgent({ENV!r}, budget={{'steps': 64}}, n_steps=64, fused={{fused}}).fit();"
        "print(time.process_time())"
    )
    with tempfile.TemporaryDirectory() as cache:
        cold, warm, plain = (
            _answer([sys.executable, "-c", code.replace("{fused}", fused)], NUMBA_CACHE_DIR=cache)
            for fused in ("True", "True", "False")
        )
    print(
        f"\nA new process reaches the end of PPO's first update in {cold:.1f} CPU seconds with an "
        f"empty cache, {warm:.1f} with a warm one, and {plain:.1f} on the torch path."
    )


def _answer(command: list[Any], **variables: str) -> Any:
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables)
    return json.loads(output.splitlines()[-1])


def keep_to_one_core() -> None:
    """Before NumPy or torch is imported. Child processes inherit both limits."""
    os.environ.update({f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")})
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few steps, and no targets")
    parser.add_argument("--only", choices=[*ROWS, "start"], action="append", help="may be repeated")
    arguments = parser.parse_args()
    chosen, divisor = arguments.only or [*ROWS, "start"], 6 if arguments.quick else 1
    keep_to_one_core()
    rate, met = multiply_rate(), []
    print("| Agent | Update | Environment | Steps/s | Of the limit ", end="")
    print("| Rival | Its steps/s | Ratio | Target |\n" + "|---" * 9 + "|")
    for row in (row for name, row in ROWS.items() if name in chosen):
        steps = (STEPS if row.update == "fused" else TORCH_STEPS) // divisor
        theirs, rival = rival_speed(row.setup, row.rival, divisor)
        ours = our_speed(row.setup, steps, row.update, row.environment)
        share, target = ours * operations_per_step(row.setup) / rate, row.target
        print(
            f"| {row.setup} | {row.update} | {row.environment} | {ours:,.0f} | {share:.0%} "
            f"| {rival} | {theirs:,.0f} | {ours / theirs:.2f}× "
            f"| {f'≥ {target}×' if target else 'none'} |",
            flush=True,
        )
        met.append(ours / theirs >= (target or 0))
    print(f"\nThe limit is the updates' matrix products alone, at {rate / 1e9:.0f} GFLOP/s.")
    if "start" in chosen:
        print_start_costs()
    if arguments.quick:
        print("The targets are for the full size, and were not judged.")
    return 0 if all(met) or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
