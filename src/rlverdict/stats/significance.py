"""Two-sided tests between two agents, and Holm's correction for a family of them."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from rlverdict.common.errors import UserError
from rlverdict.stats import permutation
from rlverdict.stats.intervals import NO_INTERVAL, Interval, around, satterthwaite
from rlverdict.stats.sample import Sample, gaps, same
from rlverdict.stats.settings import StatisticsSettings


class Difference(NamedTuple):
    """The mean of a less the mean of b, with its standard error and degrees of freedom."""

    value: float
    error: float
    df: float

    def interval(self, alpha: float) -> Interval:
        return around(self.value, self.error, self.df, alpha) if self.error > 0 else NO_INTERVAL

    @property
    def p(self) -> float:
        """Two-sided, by Student's t; NaN where nothing varies, and never 0."""
        if not self.error > 0:
            return math.nan
        tails = float(2 * special.stdtr(self.df, -abs(self.value / self.error)))
        return max(tails, sys.float_info.min)


def difference(a: Sample, b: Sample) -> Difference:
    """On a suite, the variances of all 2M cells add up, and each task weighs 1/M. The error is
    Welch's, or for paired runs that of the mean of their differences."""
    parts = [gaps(a, b)] if a.by_run else [a, b]
    value = 0.0 if same(a.mean, b.mean) else a.mean - b.mean
    if a.by_run and (a.lost or b.lost):
        value = parts[0].mean
    if min(part.n for part in parts) < 2:
        return Difference(value, math.nan, math.nan)
    # Searches are averaged over the tasks already, while an untuned agent's runs are not.
    variances = np.concatenate([p.variances * (len(a.sizes) / len(p.sizes)) ** 2 for p in parts])
    sizes = np.concatenate([part.sizes for part in parts])
    error = math.sqrt((variances / sizes).sum()) / len(a.sizes)
    return Difference(value, error, satterthwaite(variances, sizes))


def p_value(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """By the declared test; NaN with fewer than two runs, and never 0."""
    if min(a.n, b.n) < 2:
        return math.nan
    if settings.test != "welch":
        a, b = _exchangeable(a, b)
    if settings.test == "permutation" and a.by_run:
        return permutation.sign_flip_p(gaps(a, b), settings)
    if settings.test == "mann_whitney":
        return permutation.mann_whitney_p(a, b, settings)
    if settings.test == "permutation" and not (a.constant and b.constant):
        return permutation.studentised_p(a, b, settings)
    return welch_p(a, b)


def welch_p(a: Sample, b: Sample) -> float:
    """Where neither agent varies there is no t, and the exact permutation p stands in."""
    value, error, _ = gap = difference(a, b)
    if error == 0 and a.by_run:
        moved = sum(np.count_nonzero(group) for group in gaps(a, b).independent)
        p = 2.0 ** (1 - moved) if value else 1.0
    elif error == 0:
        p = permutation.constant_p(a, b) if value else 1.0
    else:
        p = gap.p
    return max(p, sys.float_info.min)


def smallest_p(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """The lowest p that the declared test can give with these numbers of runs."""
    return (
        0.0 if settings.test == "welch" else permutation.smallest_p(*_exchangeable(a, b), settings)
    )


def fisher_p(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """For runs that score 0 or 1. Where no 2 × 2 table holds them, by the declared test."""
    if len(a.tasks) > 1 or a.by_run or max(a.searches, b.searches) > 1 or min(a.n, b.n) < 2:
        return p_value(a, b, settings)
    from scipy.stats import fisher_exact

    ones = [int(sample.strata[0].sum()) for sample in (a, b)]
    if not np.isin([*a.strata[0], *b.strata[0]], (0, 1)).all():  # a floor between the two
        return p_value(a, b, settings)
    return float(fisher_exact([ones, [a.n - ones[0], b.n - ones[1]]]).pvalue)


def _exchangeable(a: Sample, b: Sample) -> tuple[Sample, Sample]:
    """Against searches, which span a suite's tasks, run i of every task is one unit too."""
    if a.shared_runs == b.shared_runs:
        return a, b
    for sample in (a, b):
        if not sample.matched:
            raise UserError(
                f"a permutation test against several searches needs the same runs of "
                f"'{sample.agent}' on every task. Use test: welch, and no steps_to or below."
            )
    a, b = (replace(sample, strata=sample.matched, shared_runs=True) for sample in (a, b))
    return a, b


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's (1979) adjusted p-values. A NaN stays NaN, and still counts in the family."""
    p = np.array(p_values, dtype=float)
    order = np.argsort(p, kind="stable")
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
