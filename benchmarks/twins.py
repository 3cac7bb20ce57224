"""Whether each compiled agent learns as well as the same agent in torch, by our own verdict.

A run's score is the average height of its training curve, so slower learning shows. The margin is
a tenth of the way from random play to the best. Finished runs are kept.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.deep_setups import SETUPS
from benchmarks.deep_speed import agent_entry
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import tables_of
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.stats import analyse

MARGINS = {"CartPole-v1": 48, "Pendulum-v1": 105}
# RL Zoo's, since DQN's defaults learn little in so few steps.
DQN_ZOO = {
    **{"learning_rate": 2.3e-3, "batch_size": 64, "learning_starts": 1000, "train_freq": 256},
    **{"gradient_steps": 128, "target_update_interval": 10, "exploration_fraction": 0.16},
    "exploration_final_eps": 0.04,
}
STUDIES = {
    "PPO, own loss, Zoo settings": (30_000, {}),
    "PPO, own loss and network": (20_480, {}),
    "DQN, own loss": (20_000, DQN_ZOO),
    "PQN, defaults": (100_000, {}),
    "SAC, Pendulum": (6000, {}),
    "TD3, Pendulum": (6000, {"action_noise": "normal"}),
}


def experiment_of(name: str, is_quick: bool) -> Experiment:
    (steps, changes), env = STUDIES[name], SETUPS[name].env
    entry = agent_entry(name, "compiled", "compiled")
    agents = {
        twin: entry | {"init_kwargs": entry["init_kwargs"] | changes | {"compile": on, "fused": on}}
        for twin, on in (("compiled", True), ("torch", False))
    }
    return Experiment.parse(
        {
            **{"name": "twins", "seed": 0, "train_env": env, "agents": agents},
            **{"n_fit": 2 if is_quick else 20, "budget": {"steps": 600 if is_quick else steps}},
            **{"returns": "training", "eval_every": 0},
            "statistics": {"margin": MARGINS[env]},
        }
    )


def heights(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each episode counts for as many steps as it lasted."""
    areas = episodes.assign(area=episodes["return"] * episodes["length"])
    sums = areas.groupby(["agent", "run"], observed=True)[["area", "length"]].sum()
    return (sums["area"] / sums["length"]).rename("score").reset_index()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny runs, neither kept nor judged")
    parser.add_argument("--output-dir", type=Path, default=Path("data/benchmarks"))
    arguments, missed = parser.parse_args(), 0
    print(
        "| Agent | Steps | Compiled | In torch | Difference [95% interval] | Margin | Equivalent |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = scratch if arguments.quick else arguments.output_dir
        for name in STUDIES:
            experiment = experiment_of(name, arguments.quick)
            with Scheduler(RunOptions(output_dir=folder, tracking=False)) as scheduler:
                planner = RunPlanner(experiment, scheduler)
                tables = tables_of(planner.finish(planner.runs), scheduler.store)
            scores = tables.scores.drop(columns="score").merge(heights(tables.episodes), how="left")
            analysis = analyse(scores, experiment.statistics)
            means, [pair] = analysis.summary.set_index("agent")["mean"], analysis.pairs.itertuples()
            is_met = bool(pair.equivalent) and (scores["status"] == "ok").all()
            missed += not (is_met or arguments.quick)
            gap = [pair.difference, pair.low, pair.high]
            gap = gap if pair.agent_a == "compiled" else [-gap[0], -gap[2], -gap[1]]
            print(
                f"| {name} | {experiment.budget.steps:,} | {means['compiled']:.1f} "
                f"| {means['torch']:.1f} | {gap[0]:.1f} [{gap[1]:.1f}, {gap[2]:.1f}] "
                f"| {experiment.statistics.margin:g} | {'yes' if is_met else 'not shown'} |",
                flush=True,
            )
    return missed


if __name__ == "__main__":
    sys.exit(main())
