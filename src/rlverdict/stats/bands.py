"""The mean and IQM of curves at each point of a grid, with pointwise bootstrap bands."""

from collections.abc import Sequence

import numpy as np

from rlverdict.stats import bootstrap
from rlverdict.stats.aggregates import Pool, iqm_df
from rlverdict.stats.intervals import satterthwaite
from rlverdict.stats.settings import StatisticsSettings

FIGURES = ["n", "mean", "low", "high", "iqm", "iqm_low", "iqm_high"]


def pointwise(
    tasks: Sequence[np.ndarray],
    name: tuple[str, str],
    shared_runs: bool,
    settings: StatisticsSettings,
) -> np.ndarray:
    """[figure, point], from each task's values [run, point], NaN where a run has none.

    Points that have the same runs share their draws.
    """
    present = ~np.isnan(np.concatenate(tasks))
    figures = np.full((len(FIGURES), present.shape[1]), np.nan)
    stretches: dict[bytes, list[int]] = {}
    for point, runs in enumerate(present.T):
        stretches.setdefault(runs.tobytes(), []).append(point)
    for points in stretches.values():
        strata = [task[~np.isnan(task[:, points[0]])][:, points] for task in tasks]
        sizes = [len(task) for task in strata]
        figures[0, points] = min(sizes)
        if min(sizes) == 0:
            continue
        counts = None
        if min(sizes) > 1:
            rng = bootstrap.stream(settings.seed, "curves", *name)
            draws = bootstrap.resample_counts(sizes, settings.curve_resamples, rng, shared_runs)
            counts = np.hstack(list(draws))
        by_task = len(tasks) > 1 and not shared_runs
        figures[1:4, points] = _means(strata, counts, by_task, settings)
        for column, point in enumerate(points if len(tasks) > 1 else []):
            figures[4:, point] = _iqm([t[:, column] for t in strata], counts, by_task, settings)
    return figures


def _means(
    strata: Sequence[np.ndarray],
    counts: np.ndarray | None,
    by_task: bool,
    settings: StatisticsSettings,
) -> np.ndarray:
    sizes = np.array([len(task) for task in strata])
    means = np.mean([task.mean(axis=0) for task in strata], axis=0)
    if counts is None:
        return np.vstack([means, np.full((2, len(means)), np.nan)])
    # Resampling deviations gives runs that agree a band of exactly no width.
    deviations = [(task - task.mean(axis=0)) / (len(strata) * len(task)) for task in strata]
    resampled = np.concatenate(deviations).T @ counts.astype(float)
    if not by_task:
        band = bootstrap.percentiles(resampled, bootstrap.tail(settings, sizes.min()))
    else:
        variances = np.array([task.var(axis=0, ddof=1) for task in strata]).T
        tails = [bootstrap.tail(settings, sizes.min(), satterthwaite(v, sizes)) for v in variances]
        band = np.transpose([*map(bootstrap.percentiles, resampled, tails)])
    return np.vstack([means, means + np.minimum(band[0], 0), means + np.maximum(band[1], 0)])


def _iqm(
    strata: Sequence[np.ndarray],
    counts: np.ndarray | None,
    by_task: bool,
    settings: StatisticsSettings,
) -> list[float]:
    pool = Pool(strata)
    if counts is None:
        return [pool.iqm(pool.once)[0], np.nan, np.nan]
    share = bootstrap.tail(settings, pool.sizes.min(), iqm_df(pool, strata) if by_task else None)
    return [pool.iqm(pool.once)[0], *bootstrap.percentiles(pool.iqm(counts), share)]
