"""The deep agents against Stable-Baselines3, rejax, RLtools and SBX, on one core.

Run `python -m benchmarks.deep_speed`. Speeds are environment steps per CPU second, with equal
settings. Ours is a whole run through the engine, building, tracing and storing included, after a
short one that compiles. The peers are timed on their training loops alone. All but SB3 and SBX get
the better of two tries, and rejax and RLtools also the better of two ways to run them.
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

from benchmarks.deep_setups import SETUPS
from benchmarks.peers import peer_python

ROOT = Path(__file__).resolve().parents[1]
# What to install, and the ways to run it.
PEERS: dict[str, tuple[list[str], list[list[Any]]]] = {
    "SB3": ([], [[]]),
    "bare": ([], [[]]),
    "rejax": (["rejax==0.1.3", "gymnax==0.0.9"], [[1], [16]]),
    "RLtools": (["rltools[mkl]==2.2.1", "gymnasium", "setuptools"], [["MKL"], ["system BLAS"]]),
    "SBX": (["--no-compile", "torch==2.13.0", "sbx-rl==0.28.0", "gymnasium[mujoco]"], [[]]),
}


class Row(NamedTuple):
    setup: str
    targets: dict[str, float | None]
    """For each rival, the least ratio. `bare` is the environment alone, and `torch` our twin."""
    update: str = "fused"
    environment: str = "compiled"
    needs_one_target: bool = False


ROWS = {
    "ppo-zoo": Row("PPO, Zoo settings", {"SB3": 12, "rejax": 1.14}),
    "ppo-default": Row("PPO, defaults", {"SB3": 30, "rejax": 1.39}),
    "a2c-zoo": Row("A2C, Zoo settings", {"SB3": 8}),
    "a2c-default": Row("A2C, defaults", {"SB3": 8}),
    "dqn": Row("DQN, defaults", {"SB3": 8}),
    "ppo-loss": Row("PPO, own loss, defaults", {"SB3": 15}, "compiled"),
    "ppo-loss-zoo": Row("PPO, own loss, Zoo settings", {"SB3": 6}, "compiled"),
    "ppo-network": Row("PPO, own loss and network", {"SB3": 8}, "compiled"),
    "dqn-loss": Row("DQN, own loss", {"SB3": 12}, "compiled"),
    "pqn": Row("PQN, defaults", {"torch": None}, "compiled", "python"),
    "sac": Row("SAC, Pendulum", {"SB3": 25}, "compiled"),
    "td3": Row("TD3, Pendulum", {"SB3": 25}, "compiled"),
    # RLtools steps Gymnasium's Pendulum, so these two rows do too.
    "sac-gymnasium": Row("SAC, Pendulum", {"RLtools": 1, "SB3": None}, "compiled", "python"),
    "td3-gymnasium": Row("TD3, Pendulum", {"RLtools": 1, "SB3": None}, "compiled", "python"),
    "sac-hopper": Row("SAC, Hopper", {"SB3": 2.8, "SBX": 1}, "compiled", "python"),
    "ppo-hopper": Row("PPO, Hopper", {"SB3": 6, "bare": 0.6}, "fused", "python", True),
    "ppo-gymnasium": Row("PPO, defaults", {"SB3": None}, environment="python"),
    "ppo-zoo-torch": Row("PPO, Zoo settings", {"SB3": 1.5}, "torch", "python"),
    "ppo-default-torch": Row("PPO, defaults", {"SB3": 1.5}, "torch", "python"),
}


def agent_entry(name: str, update: str, environment: str) -> dict[str, Any]:
    setup = SETUPS[name]
    settings = {**setup.settings, "fused": update != "torch"}
    if setup.algorithm in ("sac", "td3", "pqn"):
        networks = ["q_net"] + ["policy_net"] * (setup.algorithm != "pqn")
        settings |= {f"{net}_kwargs": {"hidden_sizes": [setup.width] * 2} for net in networks}
    if environment == "python" and setup.algorithm != "pqn":
        settings["compiled_env"] = False
    if setup.own_network:
        settings |= dict.fromkeys(["policy_net_fn", "value_net_fn"], "benchmarks.variants.Residual")
    if not setup.variant:
        return {"agent_class": setup.algorithm, "init_kwargs": settings}
    variant = f"benchmarks.variants.{setup.variant}"
    return {"agent_class": variant, "init_kwargs": {**settings, "compile": True}}


def fit_seconds(setup: str, steps: int, update: str, environment: str) -> float:
    """Fit and store one run as `kedro run` does, and check that it took the path it should."""
    from rlverdict.config.models import Experiment
    from rlverdict.config.options import RunOptions
    from rlverdict.engine.groups import groups_of
    from rlverdict.engine.jobs.job import Job
    from rlverdict.engine.scheduler import Scheduler

    agents, env = {"timed": agent_entry(setup, update, environment)}, SETUPS[setup].env
    values = {"name": "speed", "seed": 0, "budget": {"steps": steps}, "train_env": env}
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


def our_speed(name: str, divisor: int, update: str, environment: str) -> float:
    setup = SETUPS[name]
    steps = (setup.torch_steps if update == "torch" else setup.steps) // divisor
    fit_seconds(name, 2048 if setup.algorithm == "ppo" else 512, update, environment)
    return (steps - setup.idle_steps) / min(
        fit_seconds(name, steps, update, environment) for _ in range(2)
    )


def rival_speed(name: str, rival: str, divisor: int) -> tuple[float, str]:
    if rival == "torch":
        return our_speed(name, divisor, "torch", "python"), "ours in torch"
    # A variant is timed against the plain algorithm, which another row may have timed.
    plain = SETUPS[name]._replace(variant=None, own_network=False)
    return _peer_speed(next(key for key, setup in SETUPS.items() if setup == plain), rival, divisor)


@functools.cache
def _peer_speed(name: str, rival: str, divisor: int) -> tuple[float, str]:
    (installs, ways), setup, results = PEERS[rival], SETUPS[name], []
    python = peer_python(rival.lower(), installs) if installs else sys.executable
    steps = (setup.torch_steps if rival == "SB3" else setup.steps) // divisor
    for way in ways:
        request = json.dumps([rival.lower(), name, steps, *way])
        speed, compiling = _answer([python, "-m", "benchmarks.deep_peers", request])
        how = "".join(f", {each} at once" if rival == "rejax" else f", {each}" for each in way)
        compiled = f" ({compiling:.0f} s to compile)" if installs and compiling >= 1 else ""
        results.append(
            (speed, ("the bare environment" if rival == "bare" else rival) + how + compiled)
        )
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


def print_start_costs() -> None:
    """Each is a new process that imports everything and makes its first updates."""
    agents = {
        "PPO": "PPOAgent('CartPole-v1', budget={'steps': 64}, n_steps=64",
        "PPO with its own loss": (
            "DualClipPPO('CartPole-v1', budget={'steps': 64}, n_steps=64, compile=is_fast"
        ),
        "SAC": "SACAgent('Pendulum-v1', budget={'steps': 102}",
    }
    print("\n| CPU seconds to the first update | Empty cache | Warm cache | In torch |")
    print("|---" * 4 + "|")
    for name, call in agents.items():
        code = (
            "import sys, time; from rlverdict.agents import PPOAgent, SACAgent;"
            "from benchmarks.variants import DualClipPPO; is_fast = sys.argv[1] == 'fast';"
            f"{call}, fused=is_fast).fit(); print(time.process_time())"
        )
        with tempfile.TemporaryDirectory() as cache:
            seconds = [
                _answer([sys.executable, "-c", code, path], NUMBA_CACHE_DIR=cache)
                for path in ("fast", "fast", "torch")
            ]
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in seconds)} |")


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
        ours = our_speed(row.setup, divisor, row.update, row.environment)
        share, reached = ours * SETUPS[row.setup].operations_per_step / rate, []
        for name, target in row.targets.items():
            theirs, rival = rival_speed(row.setup, name, divisor)
            print(
                f"| {row.setup} | {row.update} | {row.environment} | {ours:,.0f} | {share:.0%} "
                f"| {rival} | {theirs:,.0f} | {ours / theirs:.2f}× "
                f"| {f'≥ {target}×' if target else 'none'} |",
                flush=True,
            )
            reached.append(ours / theirs >= (target or 0))
        met.append(any(reached) if row.needs_one_target else all(reached))
    print(f"\nThe limit is the updates' matrix products alone, at {rate / 1e9:.0f} GFLOP/s.")
    if "start" in chosen:
        print_start_costs()
    if arguments.quick:
        print("The targets are for the full size, and were not judged.")
    return 0 if all(met) or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
