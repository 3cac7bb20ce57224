"""The stratified bootstrap, as counts of how often each run is drawn.

Every statistic here is a weighted function of the scores, so a resample needs no sorting: the
scores are ranked once and only their weights change.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from rlverdict.stats.intervals import critical_t
from rlverdict.stats.settings import StatisticsSettings

# Counts in one block: enough to amortise NumPy's calls, few enough to stay in the cache.
_BLOCK = 2**17
_FEWEST_COLUMNS = 384


def stream(seed: int, *names: object) -> np.random.Generator:
    """A private generator that depends on these names alone, not on who else is analysed."""
    digest = hashlib.sha256(ascii((seed, *names)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def resample_counts(
    sizes: Sequence[int],
    n_resamples: int,
    rng: np.random.Generator,
    shared_runs: bool = False,
    block: int | None = None,
) -> Iterator[np.ndarray]:
    """Blocks of counts [run, resample], with the runs of each task after those of the last.

    Each task draws its own n runs with replacement; with `shared_runs`, all take the same draw.
    """
    block = block or max(_FEWEST_COLUMNS, _BLOCK // sum(sizes))
    for start in range(0, n_resamples, block):
        width = min(block, n_resamples - start)
        if shared_runs:
            yield np.tile(_draw(sizes[0], width, rng), (len(sizes), 1))
        else:
            yield np.concatenate([_draw(n, width, rng) for n in sizes])


def _draw(n: int, width: int, rng: np.random.Generator) -> np.ndarray:
    # Short integers take fewer random bits, which are most of the cost.
    short = rng.integers(n, size=(n, width), dtype=np.uint16 if n < 2**16 else np.uint32)
    drawn = short.astype(np.intp)
    drawn *= width
    drawn += np.arange(width)
    return np.bincount(drawn.ravel(), minlength=n * width).reshape(n, width).astype(np.int32)


def running_total(weights: np.ndarray) -> np.ndarray:
    """Sums [run + 1, resample] of the weights before each run."""
    total = np.zeros((len(weights) + 1, weights.shape[1]), weights.dtype)
    # Adding whole rows vectorises, which `cumsum` along the first axis does not.
    for before, row, after in zip(total, weights, total[1:], strict=False):
        np.add(before, row, out=after)
    return total


def tail(settings: StatisticsSettings, n: int, df: float | None = None) -> float:
    """The share of resamples left out at each end of an interval from n runs.

    The bootstrap's spread is too small by √((n - 1)/n), and its tails are normal where they
    should be Student's. The expanded percentile corrects both (Hesterberg 2015).
    """
    if settings.interval == "percentile":
        return settings.alpha / 2
    t = critical_t(n - 1 if df is None else df, settings.alpha)
    return float(special.ndtr(-math.sqrt(n / (n - 1)) * t))


def percentiles(resampled: np.ndarray, share: float) -> np.ndarray:
    """The `share` and `1 - share` quantiles [2, ...] over the last axis, interpolated."""
    # One vectorised sort is several times quicker than the partitions of `np.quantile`.
    ordered = np.sort(resampled, axis=-1)
    rank, part = divmod(share * (ordered.shape[-1] - 1), 1)
    outer = ordered[..., [int(rank), -1 - int(rank)]].astype(float)
    inner = ordered[..., [int(rank) + 1, -2 - int(rank)]]
    return np.moveaxis(outer + part * (inner - outer), -1, 0)
