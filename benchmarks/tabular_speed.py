"""UCBVI against rlberry-scool's, and OptQL against a bare compiled loop.

Run `python -m benchmarks.tabular_speed`. The task is the 5×10 grid with horizon 50. Times are CPU
seconds for one stored run, with its episode table, policies and checkpoint, after a short fit that
loads or compiles the code. Ours run far more episodes than the peer can, and episodes get shorter
as an agent learns, so speed is also given per step.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

GRID, HORIZON, SEED = {"nrows": 5, "ncols": 10}, 50, 0
LEAST_AGAINST_PEER, LEAST_AGAINST_BARE = 300, 0.5
# The name of a mode, its real_time_dp, and the episodes for us and for the peer.
MODES = [("UCBVI", False, 20_000, 100), ("UCBVI, real time", True, 200_000, 2_000)]
OPTQL_EPISODES, REPEATS = 1_000_000, 3
# Without their dependencies, one of which downloads Atari ROMs as it installs.
PEER_INSTALLS = (
    ["--no-deps", "rlberry==0.7.3", "rlberry-scool==0.7.3", "adastop"],
    [
        *("--no-warn-conflicts", "gymnasium==0.29.1", "numpy<2", "dill", "docopt", "matplotlib"),
        *("multimethod==1.10", "pandas", "pyyaml", "scipy", "tqdm", "joblib", "seaborn", "imageio"),
    ],
)


class Timing(NamedTuple):
    episodes: int
    steps: int
    seconds: float


def fit_one_agent(agent_name: str, episodes: int, **settings: Any) -> int:
    """Fit and store one run as `kedro run` does, and return the steps that it took."""
    from rlverdict.config.options import RunOptions
    from rlverdict.engine.jobs.job import Job
    from rlverdict.engine.scheduler import Scheduler

    with tempfile.TemporaryDirectory() as folder:
        with Scheduler(RunOptions(output_dir=folder, launcher="sequential")) as scheduler:
            [outcome] = scheduler.run(
                [Job(run_of(agent_name, episodes, **settings), evaluate=False)]
            )
        return outcome.stored.manifest.steps


def run_of(agent_name: str, episodes: int, **settings: Any) -> Any:
    from rlverdict.config.models import Experiment
    from rlverdict.engine.groups import groups_of

    experiment = {
        "name": "speed",
        "seed": SEED,
        "budget": {"episodes": episodes},
        "horizon": HORIZON,
        "train_env": {"id": "rlverdict/GridWorld-v0", "params": GRID},
        "agents": {agent_name: {"agent_class": agent_name, "init_kwargs": settings}},
    }
    return groups_of(Experiment.parse(experiment))[0].run(0)


def fit_peer(episodes: int, real_time_dp: bool) -> int:
    from rlberry.utils.logging import set_level
    from rlberry_scool.agents import UCBVIAgent
    from rlberry_scool.envs import GridWorld

    set_level("ERROR")
    agent = UCBVIAgent(GridWorld(**GRID), horizon=HORIZON, real_time_dp=real_time_dp, seeder=SEED)
    agent.fit(episodes)
    return int(agent.N_sa.sum())


def bare_optql(table: Any, rng: Any, episodes: int) -> int:
    """OptQL and the grid in one function, with dense tables and nothing recorded."""
    shape = (HORIZON, table.n_states, table.n_actions)
    q, visits = np.empty(shape), np.zeros(shape)
    values = np.zeros((HORIZON + 1, table.n_states))
    for h in range(HORIZON):
        q[h], values[h] = HORIZON - h, HORIZON - h
    row_start, probability, next_state = table.row_start, table.probability, table.next_state
    reward, terminated, steps = table.reward, table.terminated, 0
    for _ in range(episodes):
        rng.random()  # the start, so that this plays the very episodes that the agent does
        state = 0
        for h in range(HORIZON):
            action = 0
            for rival in range(1, shape[2]):
                if q[h, state, rival] > q[h, state, action]:
                    action = rival
            pair, draw = state * shape[2] + action, rng.random()
            outcome, bound = row_start[pair], probability[row_start[pair]]
            while bound <= draw and outcome + 1 < row_start[pair + 1]:
                outcome += 1
                bound += probability[outcome]
            n = visits[h, state, action] = visits[h, state, action] + 1
            cap, alpha = HORIZON - h, (HORIZON + 1) / (HORIZON + n)
            future = 0.0 if terminated[outcome] else values[h + 1, next_state[outcome]]
            target = reward[outcome] + min(1 / math.sqrt(n) + cap / n, cap) + future
            best = q[h, state, action] = (1 - alpha) * q[h, state, action] + alpha * target
            for rival in range(shape[2]):
                best = max(best, q[h, state, rival])
            values[h, state] = min(cap, best)
            state, steps = next_state[outcome], steps + 1
            if terminated[outcome]:
                break
    return steps


def bare_fit() -> Callable[[int], int]:
    import numba

    from rlverdict.agents import OptQLAgent
    from rlverdict.envs import GridWorld

    loop, env = numba.njit(error_model="numpy")(bare_optql), GridWorld(**GRID)
    env_seed = OptQLAgent(env, seed=run_of("optql", 1).seed).env.first_seed
    return lambda episodes: loop(env.table, np.random.default_rng(env_seed), episodes)


def timed(fit: Callable[[int], int], episodes: int, repeats: int) -> Timing:
    fit(2)
    timings = []
    for _ in range(repeats):
        start = time.process_time()
        steps = fit(episodes)
        timings.append(Timing(episodes, steps, time.process_time() - start))
    return min(timings, key=lambda timing: timing.seconds)


def timed_peer(episodes: int, real_time_dp: bool) -> Timing:
    # Not at the top, because the peer's interpreter runs this file too.
    from benchmarks.peers import peer_python

    python = peer_python("rlberry-scool", *PEER_INSTALLS)
    command = [python, "-m", __spec__.name, "--peer", json.dumps([episodes, real_time_dp])]
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    root = Path(__file__).resolve().parents[1]
    output = subprocess.check_output(command, cwd=root, env=os.environ | one_thread)
    return Timing(*json.loads(output.splitlines()[-1]))


def compare(name: str, ours: Timing, rival: str, theirs: Timing, target: float) -> bool:
    speed, rival_speed = ours.episodes / ours.seconds, theirs.episodes / theirs.seconds
    per_step = ours.steps / ours.seconds / (theirs.steps / theirs.seconds)
    print(
        f"| {name} | {speed:,.0f} | {rival} | {rival_speed:,.1f} | {speed / rival_speed:,.2f}× "
        f"| {per_step:,.2f}× | ≥ {target}× |",
        flush=True,
    )
    return speed / rival_speed >= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few episodes, and no targets")
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        episodes, real_time_dp = arguments.peer
        print(json.dumps(timed(partial(fit_peer, real_time_dp=real_time_dp), episodes, repeats=1)))
        return 0

    divisor, met = 20 if arguments.quick else 1, []
    print("| Agent | Episodes/s | Rival | Its episodes/s | Ratio | Ratio per step | Target |")
    print("|---|---|---|---|---|---|---|")
    for name, real_time_dp, episodes, peer_episodes in MODES:
        theirs = timed_peer(peer_episodes // divisor, real_time_dp)
        fit = partial(fit_one_agent, "ucbvi", real_time_dp=real_time_dp)
        ours = timed(fit, episodes // divisor, REPEATS)
        met.append(compare(name, ours, "rlberry-scool 0.7.3", theirs, LEAST_AGAINST_PEER))
    ours = timed(partial(fit_one_agent, "optql"), OPTQL_EPISODES // divisor, REPEATS)
    bare = timed(bare_fit(), OPTQL_EPISODES // divisor, REPEATS)
    met.append(compare("OptQL", ours, "bare compiled loop", bare, LEAST_AGAINST_BARE))
    print(f"\nOptQL took {ours.steps:,} steps, and the bare loop {bare.steps:,}.")
    if arguments.quick:
        print("The targets are for the full size, and were not judged.")
    return 0 if all(met) or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
