"""Intervals that have a closed form."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rlverdict.stats.sample import variance

Interval = tuple[float, float]
NO_INTERVAL = (math.nan, math.nan)


def critical_t(df: float, alpha: float) -> float:
    """The 1 - α/2 quantile of Student's t."""
    return float(-special.stdtrit(df, alpha / 2))


def around(centre: float, error: float, df: float, alpha: float) -> Interval:
    half_width = critical_t(df, alpha) * error
    return centre - half_width, centre + half_width


def satterthwaite(variances: np.ndarray, sizes: np.ndarray) -> float:
    """ν = (Σv)² / Σ(v² / (n - 1)) with v = s² / n; the smallest n - 1 when nothing varies."""
    v = variances / sizes
    if not v.sum() > 0:
        return float(sizes.min() - 1)
    return float(1 / ((v / v.sum()) ** 2 / (sizes - 1)).sum())


def student(scores: np.ndarray, alpha: float) -> Interval:
    n = len(scores)
    return around(float(scores.mean()), math.sqrt(variance(scores) / n), n - 1, alpha)


def yuen(scores: np.ndarray, alpha: float) -> Interval:
    """The interval of the interquartile mean, from the winsorised variance (Yuen 1974)."""
    n = len(scores)
    kept = np.sort(scores)[n // 4 : n - n // 4]
    h = len(kept)
    squares = variance(np.clip(scores, kept[0], kept[-1])) * (n - 1)
    return around(float(kept.mean()), math.sqrt(squares / (h * (h - 1))), h - 1, alpha)


def clopper_pearson(failures: int, n: int, alpha: float) -> Interval:
    """The exact interval of a failure rate."""
    low = special.betaincinv(failures, n - failures + 1, alpha / 2) if failures else 0
    high = special.betaincinv(failures + 1, n - failures, 1 - alpha / 2) if failures < n else 1
    return float(low), float(high)


def unseen_rate(n: int, alpha: float) -> float:
    """The highest rate that an outcome may have, given that none of n runs showed it."""
    return 1 - alpha ** (1 / n)


class Tolerance(NamedTuple):
    low: float
    high: float
    confidence: float


def tolerance(scores: np.ndarray, share: float, alpha: float) -> Tolerance:
    """The range from the r-th lowest to the r-th highest run that holds `share` of all runs.

    Its confidence is P(Binomial(n, share) ≤ n - 2r). We take the largest r that reaches 1 - α,
    and failing that the whole range, with the confidence it really has.
    """
    ordered, n = np.sort(scores), len(scores)
    confidence = special.bdtr(n - 2 * np.arange(1, n // 2 + 1), n, share)
    r = max(1, int((confidence >= 1 - alpha).sum()))
    return Tolerance(float(ordered[r - 1]), float(ordered[-r]), float(confidence[r - 1]))
