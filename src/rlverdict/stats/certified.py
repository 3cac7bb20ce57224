"""Bounds on a mean that hold for any distribution of bounded scores (Gaffke 2005).

Learned-Miller and Thomas (2019) conjectured that they do. The proof, by Vlassis and Thomas
(arXiv:2607.08415), is a preprint that we have not checked.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rlverdict.stats.intervals import NO_INTERVAL, Interval
from rlverdict.stats.pairs import Tested, look_factor
from rlverdict.stats.sample import Sample
from rlverdict.stats.study import Study


def weighted_mean_cdf(points: np.ndarray) -> Callable[[float], float]:
    """The distribution function of Σwᵢzᵢ with w ~ Dirichlet(1, …, 1), between the least and the
    greatest point. Its density is the B-spline that has the points for knots."""
    from scipy.interpolate import BSpline

    n, spread = len(points) - 1, np.ptp(points)
    before, after = np.full(n, points.min() - spread), np.full(n + 1, points.max() + spread)
    knots = np.concatenate([before, np.sort(points), after])
    spline = BSpline.construct_fast(knots, np.repeat([0.0, 1.0], [n, n + 1]), n)
    return lambda t: float(spline(t))


def lower_bound(scores: np.ndarray, low: float, q: float) -> float:
    """The true mean is below it with probability at most q, if no score can be below `low`."""
    from scipy.optimize import brentq

    if (spread := scores.max() - low) <= 0:
        return low
    cdf = weighted_mean_cdf(np.append(0, np.maximum(scores - low, 0) / spread))
    return low + spread * brentq(lambda t: cdf(t) - q, 0, 1, xtol=1e-12)


def mean_bounds(scores: np.ndarray, low: float, high: float, q: float) -> Interval:
    return lower_bound(scores, low, q), -lower_bound(-scores, -high, q)


def runs_to_certify(share: float, q: float) -> int:
    """The fewest runs that certify a gap of this share of the range, reached if no run varies."""
    return math.floor(math.log(1 / q) / math.log1p(min(share, 1))) + 1


def certify(
    cells: Sequence[tuple[Study, Sample]], family: Sequence[Tested], looks: int | None
) -> dict[Sample, Interval]:
    """Bounds that hold for all the cells together, which also certify the family's winners.
    `looks` are those of a sequential design."""
    looks_taken = dict.fromkeys((sample for _, sample in cells), 1)
    for row, a, b, _ in family:
        looks_taken |= {each: max(looks_taken[each], row.looks_taken) for each in (a, b)}

    def level(study: Study, j: int) -> float:
        return study.settings.alpha / (2 * len(cells) * (looks or (look_factor(j) if j > 1 else 1)))

    found = {}
    for study, sample in cells:
        low, high = study.bounds(sample.env)
        if sample.matched and math.isfinite(high - low):
            found[sample] = NO_INTERVAL
            if not (sample.lost or study.reason([sample.agent], sample.env)):
                q = level(study, looks_taken[sample])
                found[sample] = mean_bounds(np.mean(sample.matched, axis=0), low, high, q)
    for row, a, b, study in family:
        if a in found and b in found:
            is_above = (row.verdict == "better") == (study.scales.sign(row.env) > 0)
            upper, lower = (a, b) if is_above else (b, a)
            row.certified = row.has_winner and bool(found[upper][0] > found[lower][1])
            if gap := study.scales.gap(study.settings.min_gap, row.env):
                share = gap / np.ptp(study.bounds(row.env))
                row.runs_to_certify = runs_to_certify(share, level(study, row.looks_taken))
    return found
