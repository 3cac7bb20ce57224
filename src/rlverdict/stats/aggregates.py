"""Mean, median, IQM, optimality gap and performance profile (Agarwal et al. 2021)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlverdict.stats import bootstrap
from rlverdict.stats.intervals import NO_INTERVAL, Interval, satterthwaite, student, yuen
from rlverdict.stats.sample import Sample, variance
from rlverdict.stats.settings import StatisticsSettings


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Pool:
    """The scores of all tasks ranked together, with each task weighing the same.

    Methods take counts [run, resample], as `bootstrap.resample_counts` gives them.
    """

    def __init__(self, strata: Sequence[np.ndarray]) -> None:
        self.sizes = np.array([len(scores) for scores in strata])
        self.scores = np.concatenate(strata)
        self.order = np.argsort(self.scores, kind="stable")
        self.ranked = self.scores[self.order]
        self.once = np.ones((len(self.scores), 1), np.int32)
        self.shares = np.repeat(1 / (len(strata) * self.sizes), self.sizes)
        self.equal_sizes = bool((self.sizes == self.sizes[0]).all())
        # Weight is counted in runs where all weigh the same, and else in shares of the whole.
        self.total = len(self.scores) if self.equal_sizes else 1.0
        self.quarter = len(self.scores) // 4 if self.equal_sizes else 0.25

    def task_means(self, counts: np.ndarray) -> np.ndarray:
        ends = np.cumsum(self.sizes)
        tasks = [slice(end - n, end) for end, n in zip(ends, self.sizes, strict=True)]
        weights = counts.astype(float)
        return np.array([self.scores[runs] @ weights[runs] for runs in tasks]) / self.sizes[:, None]

    def weight_below(self, counts: np.ndarray) -> np.ndarray:
        """The weight [rank, resample] of the scores before each rank, and lastly of all."""
        weights = counts if self.equal_sizes else counts * self.shares[:, None]
        return bootstrap.running_total(weights[self.order])

    def trimmed_mean(self, weight_below: np.ndarray, trim: float) -> np.ndarray:
        """The mean without the weight `trim` at each end."""
        kept = np.diff(weight_below.clip(trim, self.total - trim), axis=0)
        return self.ranked @ kept.astype(float) / (self.total - 2 * trim)

    def iqm(self, counts: np.ndarray) -> np.ndarray:
        return self.trimmed_mean(self.weight_below(counts), self.quarter)

    def iqm_range(self) -> Interval:
        """The lowest and the highest score that the IQM keeps."""
        weights = np.ones(len(self.ranked)) if self.equal_sizes else self.shares[self.order]
        above = np.cumsum(weights).round(12)
        low = np.searchsorted(above, self.quarter, side="right")
        return self.ranked[low], self.ranked[np.searchsorted(above, self.total - self.quarter)]


def iqm_df(pool: Pool, strata: Sequence[np.ndarray]) -> float:
    """Degrees of freedom of a suite's IQM, from the scores clipped to the range it keeps."""
    low, high = pool.iqm_range()
    clipped = np.array([variance(scores.clip(low, high)) for scores in strata])
    return satterthwaite(clipped, pool.sizes)


def aggregates(sample: Sample, settings: StatisticsSettings) -> dict[str, Estimate]:
    """`mean`, `median` and `iqm` with their intervals, and for a suite `optimality_gap`."""
    pool, is_suite = Pool(sample.strata), len(sample.strata) > 1

    def of_suite(counts: np.ndarray) -> dict[str, np.ndarray]:
        means = pool.task_means(counts)
        shortfall = np.maximum(settings.optimality_target - pool.scores, 0) * pool.shares
        middle = np.sort(means.T)[:, (len(means) - 1) // 2 : len(means) // 2 + 1]
        return {
            "mean": means.mean(axis=0),
            "median": middle.mean(axis=1),
            "iqm": pool.iqm(counts),
            "optimality_gap": shortfall @ counts.astype(float),
        }

    def of_task(counts: np.ndarray) -> dict[str, np.ndarray]:
        below = pool.weight_below(counts)
        return {
            "mean": pool.task_means(counts)[0],
            "median": pool.trimmed_mean(below, (sample.n - 1) // 2),
            "iqm": pool.trimmed_mean(below, pool.quarter),
        }

    statistics = of_suite if is_suite else of_task
    values = {name: float(value[0]) for name, value in statistics(pool.once).items()}
    values["mean"] = sample.mean
    if sample.n < 2 or all(variance(scores) == 0 for scores in sample.strata):
        return {name: Estimate(value, *NO_INTERVAL) for name, value in values.items()}

    df: dict[str, float] = {}
    if is_suite and not sample.shared_runs:
        df = {
            "mean": satterthwaite(sample.variances, sample.sizes),
            "iqm": iqm_df(pool, sample.strata),
        }
    ends = {
        name: bootstrap.percentiles(resampled, bootstrap.tail(settings, sample.n, df.get(name)))
        for name, resampled in _resampled(statistics, sample, settings).items()
    }
    if not is_suite and settings.interval == "expanded":
        ends["mean"] = np.array(student(pool.scores, settings.alpha))
        # Yuen's interval collapses on ties, and the bootstrap's is too short with few runs.
        both = [*ends["iqm"], *yuen(pool.scores, settings.alpha)]
        ends["iqm"] = np.array([min(both), max(both)])
    return {name: Estimate(value, *map(float, ends[name])) for name, value in values.items()}


def profile(sample: Sample, thresholds: np.ndarray, settings: StatisticsSettings) -> np.ndarray:
    """The share of runs strictly above each threshold, and its pointwise band: [3, threshold]."""
    pool = Pool(sample.strata)
    ranks, repeats = np.unique(
        np.searchsorted(pool.ranked, thresholds, "right"), return_inverse=True
    )

    def share_above(counts: np.ndarray) -> dict[str, np.ndarray]:
        below = pool.weight_below(counts)
        return {"profile": (below[-1] - below[ranks]) / below[-1]}

    band = np.full((2, len(ranks)), np.nan)
    if sample.n > 1:
        resampled = _resampled(share_above, sample, settings)["profile"]
        band = bootstrap.percentiles(resampled, bootstrap.tail(settings, sample.n))
    return np.vstack([share_above(pool.once)["profile"].T, band])[:, repeats]


def profile_thresholds(scores: np.ndarray) -> np.ndarray:
    """Round numbers that span the scores, and their percentiles, for detail where they crowd."""
    low, high = min(scores.min(), 0), max(scores.max(), 1)
    step = 2.0 ** math.ceil(math.log2((high - low) / 128))
    grid = np.arange(math.ceil(low / step) - 1, math.ceil(high / step) + 1) * step
    landmarks = [mark for mark in (0.25, 0.5, 1, 2) if mark <= high]
    percentiles = np.quantile(scores, np.linspace(0, 1, 101), method="lower")
    return np.unique(np.concatenate([grid, landmarks, percentiles]))


def _resampled(
    statistics: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    sample: Sample,
    settings: StatisticsSettings,
) -> dict[str, np.ndarray]:
    rng = bootstrap.stream(settings.seed, "aggregates", sample.agent, sample.env)
    sizes = [len(scores) for scores in sample.strata]
    draws = bootstrap.resample_counts(sizes, settings.n_resamples, rng, sample.shared_runs)
    blocks = [statistics(counts) for counts in draws]
    return {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in blocks[0]}
