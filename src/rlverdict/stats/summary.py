"""One row for each agent and environment, and the performance profiles."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.stats import intervals
from rlverdict.stats.aggregates import aggregates, profile, profile_thresholds
from rlverdict.stats.sample import Sample, same
from rlverdict.stats.scales import Scales
from rlverdict.stats.settings import FEWEST_RUNS, StatisticsSettings
from rlverdict.stats.study import Study
from rlverdict.stats.tail import lower_tail

_ESTIMATES = ("mean", "iqm", "median", "optimality_gap")
_COLUMNS = [
    *["agent", "env", "n", "failed"],
    *[f"{name}{end}" for name in _ESTIMATES for end in ("", "_low", "_high")],
    *["sd", "tolerance_low", "tolerance_high", "tolerance_confidence"],
    *["runs", "diverged", "failure_rate", "failure_low", "failure_high", "unseen_rate"],
    *["survivors_only", "unreliable", "constant", "collapsed"],
    *["searches", "search_sd", "bound_low", "bound_high"],
]


def summarise(study: Study, bounds: Mapping[Sample, intervals.Interval]) -> pd.DataFrame:
    """`bounds` are the certified ones, of the samples that have them."""
    rows = []
    for sample in study.samples.values():
        row = summary_row(sample, study.scales)
        row["bound_low"], row["bound_high"] = bounds.get(sample, intervals.NO_INTERVAL)
        if sample.searches:
            row["searches"], row["search_sd"] = sample.searches, _search_sd(study, sample)
        if (share := study.settings.tail_share) is not None:
            row |= lower_tail(study, sample, share)
        if "reached" in study.table:
            row |= _reached(study, sample)
        rows.append(row)
    return pd.DataFrame(rows).astype({"searches": "Int64"})


def _search_sd(study: Study, sample: Sample) -> float:
    """The spread between searches, less the part that comes from the seeds of their runs."""
    cells = [study.cells[sample.agent, task] for task in sample.tasks]
    owners, scores = cells[0].owners, [cell.scores for cell in cells]
    if owners is None or sample.lost or np.bincount(owners).min() < 2:
        return math.nan
    if len(cells) > 1:
        if not all(np.array_equal(owners, np.asarray(cell.owners)) for cell in cells):
            return math.nan
        scores = list(map(study.scales.normalise, sample.tasks, scores))
    runs = pd.Series(np.mean(scores, axis=0)).groupby(owners)
    return math.sqrt(max(0, sample.variances[0] - (runs.var() / runs.size()).mean()))


def _reached(study: Study, sample: Sample) -> dict[str, float]:
    """The share of runs that reached a threshold. Its interval needs independent runs."""
    cells = [study.rows[sample.agent, task] for task in sample.tasks]
    scored, reached = (study.table["score"].notna().to_numpy(), study.table["reached"].to_numpy())
    tasks = [reached[rows][scored[rows]] for rows in cells]
    share, ends = math.nan, intervals.NO_INTERVAL
    if sample.n:
        share = float(np.mean([task.mean() for task in tasks]))
    if sample.n and len(tasks) == 1 and sample.searches < 2:
        ends = intervals.clopper_pearson(int(tasks[0].sum()), sample.n, study.settings.alpha)
    horizon = study.bounds(sample.env)[1]
    return {"horizon": horizon, "reached": share, "reached_low": ends[0], "reached_high": ends[1]}


def summary_row(sample: Sample, scales: Scales) -> dict[str, Any]:
    settings, failed = scales.settings, sample.crashed + sample.diverged
    row: dict[str, Any] = dict.fromkeys(_COLUMNS, math.nan)
    row |= {
        "agent": sample.agent,
        "env": sample.env,
        "n": sample.n,
        "failed": failed,
        "runs": sample.runs,
        "diverged": sample.diverged,
        "survivors_only": sample.lost > 0,
        "unreliable": sample.n < FEWEST_RUNS,
        "constant": sample.constant,
        "collapsed": False,
    }
    if sample.runs:
        row["failure_rate"] = failed / sample.runs
        row["failure_low"], row["failure_high"] = intervals.clopper_pearson(
            failed, sample.runs, settings.alpha
        )
    if not sample.n:
        return row

    row["unseen_rate"] = intervals.unseen_rate(sample.n, settings.alpha)
    for name, (value, low, high) in aggregates(sample, scales.for_bootstrap).items():
        row["collapsed"] |= same(low, high)
        row[name] = value
        # The optimality gap is a shortfall, to which the bounds of a score do not apply.
        bounds = (0, math.inf) if name == "optimality_gap" else scales.bounds(sample.env)
        row[f"{name}_low"], row[f"{name}_high"] = np.clip([low, high], *bounds)
    if len(sample.strata) == 1 and sample.n > 1:
        row["sd"] = math.sqrt(sample.variances[0])
        row["tolerance_low"], row["tolerance_high"], row["tolerance_confidence"] = (
            intervals.tolerance(sample.strata[0], settings.tolerance_share, settings.alpha)
        )
    return row


def profiles(suite_samples: Sequence[Sample], settings: StatisticsSettings) -> pd.DataFrame:
    """`agent, threshold, fraction, low, high`, on thresholds that all the agents share."""
    columns = ["threshold", "fraction", "low", "high"]
    samples = [sample for sample in suite_samples if sample.n]
    if not samples:
        return pd.DataFrame(columns=["agent", *columns]).astype(dict.fromkeys(columns, float))
    thresholds = profile_thresholds(np.concatenate([s for each in samples for s in each.strata]))
    blocks = [np.vstack([thresholds, profile(each, thresholds, settings)]) for each in samples]
    frame = pd.DataFrame(np.hstack(blocks).T, columns=columns)
    frame.insert(0, "agent", [each.agent for each in samples for _ in thresholds])
    return frame
