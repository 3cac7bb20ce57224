"""One row for each agent and environment, and the performance profiles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.stats import intervals
from rlverdict.stats.aggregates import aggregates, profile, profile_thresholds
from rlverdict.stats.sample import Sample, same
from rlverdict.stats.scales import Scales
from rlverdict.stats.settings import FEWEST_RUNS, StatisticsSettings

_ESTIMATES = ("mean", "iqm", "median", "optimality_gap")
_COLUMNS = [
    *["agent", "env", "n", "failed"],
    *[f"{name}{end}" for name in _ESTIMATES for end in ("", "_low", "_high")],
    *["sd", "tolerance_low", "tolerance_high", "tolerance_confidence"],
    *["runs", "diverged", "failure_rate", "failure_low", "failure_high", "unseen_rate"],
    *["survivors_only", "unreliable", "constant", "collapsed"],
]


def summarise(samples: Sequence[Sample], scales: Scales) -> pd.DataFrame:
    return pd.DataFrame([summary_row(sample, scales) for sample in samples], columns=_COLUMNS)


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
    for name, (value, low, high) in aggregates(sample, settings).items():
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
