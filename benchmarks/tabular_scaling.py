"""How the exploration agents' time and memory grow.

Run `python -m benchmarks.tabular_scaling`. It compares the CPU time per episode of a fit with that
of one ten times as long, and measures the peak memory of a fresh process that fits UCBVI on a
large task, exports its policy and pickles it as a checkpoint would.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from rlverdict.agents import BUILT_IN_AGENTS, Agent
from rlverdict.agents.linear.features import OneHotFeatures
from rlverdict.common.dotted import import_dotted
from rlverdict.envs import GridWorld, get_benchmark_env

MOST_GROWTH, MOST_MEGABYTES = 1.5, 1000
ENVIRONMENTS = {
    "5×10 grid": (lambda: GridWorld(nrows=5, ncols=10), 50),
    "ball": (lambda: get_benchmark_env(1), 30),
    "Taxi-v4": (lambda: gym.make("Taxi-v4"), 200),
    "100×100 grid": (lambda: GridWorld(nrows=100, ncols=100), 250),
}


class Polynomials:
    """For each action, its own copy of the monomials in x and y up to degree 2."""

    def __init__(self, env: Any) -> None:
        self.shape = (6 * int(env.action_space.n),)

    def map(self, observation: Any, action: int) -> np.ndarray:
        (x, y), features = observation, np.zeros(self.shape)
        features[6 * action : 6 * action + 6] = 1, x, y, x * x, x * y, y * y
        return features


class Case(NamedTuple):
    agent: str
    env: str
    episodes: int
    settings: dict[str, Any]
    should_be_flat: bool = True

    def fit(self, episodes: int) -> Agent:
        make_env, horizon = ENVIRONMENTS[self.env]
        agent = import_dotted(BUILT_IN_AGENTS[self.agent])(
            make_env(), horizon=horizon, n_episodes=episodes, seed=0, **self.settings
        )
        agent.fit()
        agent.export_policy()
        return agent

    def label(self) -> str:
        settings = (f"{k}={getattr(v, '__name__', v)}" for k, v in self.settings.items())
        return f"| {', '.join([self.agent, *settings])} | {self.env} |"


UCBVI_MODES = [
    {},
    {"stage_dependent": True},
    {"real_time_dp": True},
    {"stage_dependent": True, "real_time_dp": True},
]
TIMED = [
    Case("q_learning", "5×10 grid", 100_000, {}),
    Case("optql", "5×10 grid", 100_000, {}),
    *(Case("ucbvi", "5×10 grid", 10_000, mode) for mode in UCBVI_MODES),
    Case("rs_ucbvi", "ball", 1_000, {}),
    Case("rs_kernel_ucbvi", "ball", 1_000, {"bandwidth": 0.2}),
    Case("adaptive_ql", "ball", 1_000, {}),
    Case("lsvi_ucb", "5×10 grid", 1_000, {"feature_map_fn": OneHotFeatures}, False),
    Case("lsvi_ucb", "ball", 30, {"feature_map_fn": Polynomials}, False),
]
WEIGHED = [
    Case("ucbvi", env, 2_000, mode) for env in ("Taxi-v4", "100×100 grid") for mode in UCBVI_MODES
]


def microseconds_per_episode(case: Case, episodes: int) -> float:
    start = time.process_time()
    case.fit(episodes)
    return (time.process_time() - start) / episodes * 1e6


def time_is_flat(case: Case, divisor: int) -> bool:
    case.fit(2)
    episodes = max(2, case.episodes // divisor)
    short, long = (microseconds_per_episode(case, n) for n in (episodes, 10 * episodes))
    target = f"≤ {MOST_GROWTH}×" if case.should_be_flat else "none"
    growth = f"{long / short:.2f}×"
    print(f"{case.label()} {episodes:,} | {short:,.1f} | {long:,.1f} | {growth} | {target} |")
    return long / short <= MOST_GROWTH or not case.should_be_flat


def weigh(index: int, episodes: int) -> None:
    checkpoint = cloudpickle.dumps(WEIGHED[index].fit(episodes))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        json.dumps([peak / 1e6 * (1 if sys.platform == "darwin" else 1024), len(checkpoint) / 1e6])
    )


def memory_is_small(index: int, divisor: int) -> bool:
    case, root = WEIGHED[index], Path(__file__).resolve().parents[1]
    episodes = case.episodes // divisor
    command = [sys.executable, "-m", __spec__.name, "--weigh", str(index), str(episodes)]
    peak, pickled = json.loads(subprocess.check_output(command, cwd=root).splitlines()[-1])
    print(f"{case.label()} {episodes:,} | {pickled:.0f} | {peak:.0f} | < {MOST_MEGABYTES} |")
    return peak < MOST_MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few episodes, and no targets")
    parser.add_argument("--weigh", nargs=2, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.weigh:
        weigh(*arguments.weigh)
        return 0

    divisor = 100 if arguments.quick else 1
    # Memory comes first, because on Linux a child's peak starts at its parent's.
    print("| Agent | Task | Episodes | Pickle, MB | Peak, MB | Target |\n" + "|---" * 6 + "|")
    met = [memory_is_small(index, divisor) for index in range(len(WEIGHED))]
    print("\n| Agent | Task | Episodes | µs each | At 10× | Growth | Target |\n" + "|---" * 7 + "|")
    met += [time_is_flat(case, divisor) for case in TIMED]
    if arguments.quick:
        print("\nThe targets are for the full size, and were not judged.")
    return 0 if all(met) or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
