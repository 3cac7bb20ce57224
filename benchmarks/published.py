"""Runs the experiments that reproduce published results, and collects what they gave.

Each run's score goes into a table beside its experiment file, and so ships with the package.
The table in docs/published.md is then made from those tables alone.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.installation import shipped_baselines
from rlverdict.config.loading import load_experiment
from rlverdict.config.models import Experiment
from rlverdict.engine.groups import groups_of
from rlverdict.results.folder import ResultFolder
from rlverdict.stats import StatisticsSettings, analyse
from rlverdict.store.fingerprint import to_json
from rlverdict.store.records import MANIFEST, Manifest, read_record

PAGE = Path(__file__).parents[1] / "docs" / "published.md"
TABLE = re.compile(r"^\| Experiment \|.*\n(\|.*\n)*", re.MULTILINE)
HEADER = (
    *("Experiment", "Agent", "Task", "Published", "Source", "Ours [95% interval]"),
    *("Range of our runs", "Margin", "Outcome", "Seeds", "CPU hours"),
)
FREE = ("n_fit", "description", "statistics")  # they change no run
LIBRARIES = ("rlverdict", "gymnasium", "numpy", "torch", "numba")


def experiments() -> dict[str, Experiment]:
    return {path.stem: load_experiment(path) for path in sorted(shipped_baselines().glob("*.yml"))}


def run(name: str, output_dir: Path) -> int:
    params = f"experiment=published/{name},output_dir={output_dir},tracking=false"
    return subprocess.run([sys.executable, "-m", "rlverdict", "run", "--params", params]).returncode


def collected(experiment: Experiment, output_dir: Path) -> pd.DataFrame | None:
    """Every run of the experiment's latest result, which may have been made with fewer seeds."""
    folder = ResultFolder.of(output_dir, experiment.name)
    if (result := folder.metadata()) is None:
        return None
    planned = to_json(experiment) | {"score": experiment.statistics.score}
    made = {k: v for k, v in result.experiment.items() if k not in FREE} | {"score": result.score}
    if changed := [key for key, value in made.items() if planned.get(key) != value]:
        sys.exit(f"{folder.path} was made with another `{changed[0]}` than the shipped file has.")
    store = output_dir / "06_models"
    stored = (read_record(Manifest, store / each / MANIFEST) for each in result.run_folders)
    manifests = {(each.agent, each.env, each.run): each for each in stored if each}
    budgets = {(g.agent, g.env): g.budget for g in groups_of(experiment)}
    by_training = experiment.returns == "training"
    scored_by = "training" if by_training else result.score.replace("final", "evaluation")
    rows = []
    scores = pd.read_csv(folder.path / "scores.csv")[["agent", "env", "run", "status", "score"]]
    for row in scores.to_dict("records"):
        manifest = manifests.get((row["agent"], row["env"], row["run"]))
        seconds = manifest and manifest.cpu_seconds
        versions = manifest.versions if manifest else result.versions
        budget = budgets.get((row["agent"], row["env"])) or experiment.budget
        facts = {
            "budget": budget and budget.steps,
            "scored_by": scored_by,
            "averaged_over": experiment.last_episodes if by_training else experiment.n_sim,
            "cpu_seconds": seconds and round(seconds, 1),
            "versions": " ".join(f"{n}={versions[n]}" for n in LIBRARIES if n in versions),
        }
        rows.append(row | facts)
    return pd.DataFrame(rows)


def table() -> str:
    rows = [row for name, each in experiments().items() for row in _rows(name, each)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (HEADER, ["---"] * len(HEADER), *rows))


def _rows(name: str, experiment: Experiment) -> Iterator[tuple[str, ...]]:
    path, reported = shipped_baselines() / f"{name}.csv", experiment.statistics.reported
    ours = _ours(pd.read_csv(path), experiment) if path.exists() else None
    for index, theirs in enumerate(reported):
        spread = f" ± {_number(theirs.sd)}" if isinstance(theirs.sd, float) else ""
        task = theirs.env or next(iter(experiment.tasks))
        mean, extremes, outcome, seeds, hours = ours[index] if ours else ("", "", "not run", 0, "")
        yield (
            *(f"`{name}`", theirs.agent, task, _number(theirs.mean) + spread, theirs.source),
            *(mean, extremes, _number(theirs.margin) if theirs.margin else "", outcome),
            *(f"{seeds}" + f" of {experiment.n_fit}" * (seeds != experiment.n_fit), hours),
        )


def _ours(scores: pd.DataFrame, experiment: Experiment) -> list[tuple[Any, ...]]:
    settings = StatisticsSettings(reported=experiment.statistics.reported)
    analysis = analyse(scores[["agent", "env", "run", "status", "score"]], settings)
    summary, found = analysis.summary.set_index(["agent", "env"]), []
    for row in analysis.reproduction.to_dict("records"):
        runs = scores[(scores["agent"] == row["agent"]) & (scores["env"] == row["env"])]
        low, high = summary.loc[(row["agent"], row["env"]), ["mean_low", "mean_high"]]
        interval = f" [{_number(low)}, {_number(high)}]" if low < high else ""
        least, most = runs["score"].min(), runs["score"].max()
        outcome = row["outcome"]
        if row["n"] == 1:  # Runs that vary widely leave almost any figure within their range.
            outcome += f"; reached by {(runs['score'] >= row['mean']).sum()}"
        hours = runs["cpu_seconds"].sum(skipna=False) / 3600
        found.append(
            (
                _number(row["our_mean"]) + interval,
                f"{_number(least)} to {_number(most)}",
                *(outcome, len(runs), "" if pd.isna(hours) else f"{hours:.3f}"),
            )
        )
    return found


def _number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 1000 else 1}f}".replace("-", "−")


def main() -> int:
    known, parser = experiments(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--output-dir", type=Path, default=Path("data"))
    parser.add_argument("--collect", action="store_true", help="train nothing")
    options, failures = parser.parse_args(), 0
    for name in (name for name in options.names if name not in known):
        parser.error(f"there is no experiment '{name}'. Choose from: {', '.join(known)}.")
    for name in options.names or known:
        if not options.collect:
            failures += bool(run(name, options.output_dir.resolve()))
        scores = collected(known[name], options.output_dir)
        print(f"{name}: {'no result' if scores is None else f'{len(scores)} runs'}")
        if scores is not None:
            scores.to_csv(shipped_baselines() / f"{name}.csv", index=False, lineterminator="\n")
    text = table()
    PAGE.write_text(TABLE.sub(lambda _: text, PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    print(text)
    return failures


if __name__ == "__main__":
    sys.exit(main())
