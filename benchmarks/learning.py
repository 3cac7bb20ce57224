"""Whether our deep agents learn as well as Stable-Baselines3's, judged by our own comparison.

Each file in benchmarks/experiments gives one of our agents and its counterpart the same settings,
networks and budget. Finished runs are kept, so a second call trains only what has changed.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.stats import analyse
from rlverdict.stats.analysis import Analysis

ROOT = Path(__file__).resolve().parents[1]
NAMES = ("ppo_cartpole", "a2c_cartpole", "dqn_cartpole", "ppo_acrobot", "sac_pendulum")
PEER = "sb3_"
LEAST_MEANS = {"ppo_cartpole": 490}
QUICK = {"n_fit": 2, "n_sim": 1, "budget": {"steps": 300}}


def interval(value: float, low: float, high: float) -> str:
    return f"{value:.1f}" + ("" if math.isnan(low) else f" ({low:.1f} to {high:.1f})")


def row_of(name: str, analysis: Analysis) -> tuple[list[str], bool]:
    """The cells from our mean to the verdict, and whether the targets are met."""
    ours, theirs = sorted(analysis.summary.itertuples(), key=lambda r: r.agent.startswith(PEER))
    (pair,) = analysis.pairs.itertuples()
    gap, verdict = (pair.difference, pair.low, pair.high), pair.verdict
    if pair.agent_a != ours.agent:
        gap = (-pair.difference, -pair.high, -pair.low)
        verdict = {"better": "worse", "worse": "better"}.get(verdict, verdict)
    is_met = verdict in ("better", "undecided")
    if least := LEAST_MEANS.get(name):
        is_met &= ours.mean >= least
        verdict += f"; our mean is {'at least' if ours.mean >= least else 'BELOW'} {least}"
    means = [interval(side.mean, side.mean_low, side.mean_high) for side in (ours, theirs)]
    return [*means, interval(*gap), verdict], is_met


def train_peer(comparison: RunPlanner) -> None:
    (cell,) = (cell for cell in comparison.untuned_groups if cell.agent.startswith(PEER))
    runs = [cell.run(index) for index in range(int(comparison.experiment.n_fit))]
    for run, outcome in comparison.finish(runs):
        if outcome.failure:
            sys.exit(f"{run}: {outcome.failure.message}")
        print(f"{run}: {outcome.scores.score:.1f}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny runs, neither kept nor judged")
    parser.add_argument("--only", action="append", choices=NAMES, help="may be repeated")
    parser.add_argument("--peer-only", action="store_true", help="only train SB3's side")
    parser.add_argument("--n-jobs", type=int, default=-1)
    arguments = parser.parse_args()

    rows, missed = [], []
    with tempfile.TemporaryDirectory() as scratch:
        options = RunOptions(
            output_dir=scratch if arguments.quick else ROOT / "data" / "benchmarks",
            launcher="sequential" if arguments.n_jobs == 1 else "joblib",
            n_jobs=arguments.n_jobs,
            tracking=False,
        )
        for name in arguments.only or NAMES:
            path = ROOT / "benchmarks" / "experiments" / f"{name}.yml"
            experiment = load_experiment(path, QUICK if arguments.quick else None)
            print(f"{experiment.description}…", file=sys.stderr, flush=True)
            with Scheduler(options) as scheduler:
                comparison = RunPlanner(experiment, scheduler)
                if arguments.peer_only:
                    train_peer(comparison)
                    continue
                scores = comparison.scores(comparison.runs)
            cells, is_met = row_of(name, analyse(scores, experiment.statistics))
            rows.append([name, str(experiment.budget), str(experiment.n_fit), *cells])
            if (scores["status"] != "ok").any() or not (is_met or arguments.quick):
                missed.append(name)

    if rows:
        print("Mean final returns with 95% intervals. The settings are RL Zoo's, from memory.\n")
        print("| Experiment | Budget | Seeds | Ours | SB3 | Ours − SB3 | Verdict on ours |")
        print("|---" * 7 + "|")
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if arguments.quick:
        print("\nThe targets are for the full size, and were not judged.")
    if missed:
        print(f"\nMissed, or with failed runs: {', '.join(missed)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
