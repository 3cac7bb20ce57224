"""Permutation tests, in which runs change agent but never task."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import combinations

import numpy as np

from rlverdict.stats.bootstrap import stream
from rlverdict.stats.sample import Sample, same
from rlverdict.stats.settings import StatisticsSettings

MOST_ENUMERATED = 20_000

# Both statistics lie in [0, 1]; relabellings this close to the observed one tie with it.
_ROUNDING = 1e-10

# Labels in one block of relabellings, which bounds the memory for thousands of runs.
_BLOCK = 2**22

# From a task's two groups and splits [split, run], sums [..., split] that add up over tasks.
TaskSums = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def studentised_p(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """The share of relabellings whose Welch |T| is at least the observed one."""
    a, b = _by_name(a, b)
    difference, variance = _over_tasks(_welch_sums, a.independent, b.independent, settings)
    # |T| / √(1 + T²) keeps the order of |T|, and stays finite where nothing varies.
    size = np.sqrt(difference**2 + variance)
    return _share_as_extreme(np.abs(difference) / np.where(size > 0, size, 1))


def mann_whitney_p(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """The share of relabellings whose probability of improvement is as far from one half."""
    a, b = _by_name(a, b)
    if not a.shared_runs:
        edge = _over_tasks(_rank_sums, a.strata, b.strata, settings)
        return _share_as_extreme(np.abs(edge) / len(a.strata))
    # A policy changes agent on all tasks at once, taking its mean rank along.
    tasks = zip(a.strata, b.strata, strict=True)
    ranks = np.mean([_midranks(np.concatenate(task)) for task in tasks], axis=0)
    edge = np.hstack([splits @ (ranks - ranks.mean()) for splits in _splits(a.n, b.n, settings)])
    return _share_as_extreme(np.abs(edge) / (a.n * b.n))


def sign_flip_p(gaps: Sample, settings: StatisticsSettings) -> float:
    """For paired runs: the share of swaps within runs whose mean gap is as far from zero."""
    terms = np.concatenate([group / len(group) for group in gaps.independent])
    n = len(terms)
    if 2**n <= MOST_ENUMERATED:
        swapped = (np.arange(2**n)[:, None] >> np.arange(n) & 1) @ terms
    else:
        rng, blocks = stream(settings.seed, "swaps", n), _block_sizes(settings.n_resamples, n)
        swapped = np.hstack([0, *(rng.integers(2, size=(rows, n)) @ terms for rows in blocks)])
    return _share_as_extreme(np.abs(terms.sum() - 2 * swapped) / (np.abs(terms).sum() or 1))


def smallest_p(a: Sample, b: Sample, settings: StatisticsSettings) -> float:
    """The lowest p that a permutation test of these sample sizes can give."""
    count = 2 ** int(a.sizes.sum()) if a.by_run else _count_splits(a.independent, b.independent)
    if count > MOST_ENUMERATED:
        return 1 / (1 + settings.n_resamples)
    return (2 if (a.sizes == b.sizes).all() else 1) / count


def constant_p(a: Sample, b: Sample) -> float:
    """The share of relabellings that leave every group constant, as the observed ones are."""
    p, groups = 1.0, [sample.independent for sample in (a, b)]
    if a.shared_runs != b.shared_runs:
        groups = [(np.full(sample.n, sample.mean),) for sample in (a, b)]
    for x, y in zip(*groups, strict=True):
        if not same(x[0], y[0]):
            p *= (2 if len(x) == len(y) else 1) / math.comb(len(x) + len(y), len(x))
    return p


def all_splits(n_a: int, n_b: int) -> np.ndarray:
    """Every way [split, run] to mark n_a runs with a 1; the first marks the first n_a."""
    chosen = np.array(list(combinations(range(n_a + n_b), n_a)))
    splits = np.zeros((len(chosen), n_a + n_b))
    np.put_along_axis(splits, chosen, 1, axis=1)
    return splits


def random_splits(n_a: int, n_b: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The true split, then `count` random ones."""
    splits = np.tile(np.repeat([1.0, 0.0], [n_a, n_b]), (1 + count, 1))
    rng.permuted(splits[1:], axis=1, out=splits[1:])
    return splits


def _splits(n_a: int, n_b: int, settings: StatisticsSettings) -> Iterable[np.ndarray]:
    """Blocks of splits, starting with the true one. Pairs of the same sizes get the same."""
    design = n_a, n_b, settings.n_resamples, settings.seed
    is_small = (n_a + n_b) * settings.n_resamples <= _BLOCK
    return _kept_splits(*design) if is_small else _drawn_splits(*design)


@lru_cache(maxsize=8)
def _kept_splits(*design: int) -> list[np.ndarray]:
    return list(_drawn_splits(*design))


def _drawn_splits(n_a: int, n_b: int, n_resamples: int, seed: int) -> Iterator[np.ndarray]:
    if math.comb(n_a + n_b, n_a) <= MOST_ENUMERATED:
        yield all_splits(n_a, n_b)
        return
    rng = stream(seed, "splits", n_a, n_b)
    for block, rows in enumerate(_block_sizes(n_resamples, n_a + n_b)):
        yield random_splits(n_a, n_b, rows, rng)[1 if block else 0 :]


def _block_sizes(n_resamples: int, runs: int) -> list[int]:
    rows = max(1, _BLOCK // runs)
    return [min(rows, n_resamples - start) for start in range(0, n_resamples, rows)]


def _over_tasks(
    sums: TaskSums,
    xs: tuple[np.ndarray, ...],
    ys: tuple[np.ndarray, ...],
    settings: StatisticsSettings,
) -> np.ndarray:
    """`sums` added over the tasks, for each relabelling; the true labels come first."""
    total, *others = (
        np.hstack([sums(x, y, splits) for splits in _splits(len(x), len(y), settings)])
        for x, y in zip(xs, ys, strict=True)
    )
    if not others:
        return total
    if _count_splits(xs, ys) <= MOST_ENUMERATED:
        for task in others:
            total = (total[..., :, None] + task[..., None, :]).reshape(*total.shape[:-1], -1)
        return total
    rng = stream(settings.seed, "splits of tasks")
    picks = [(task, rng.integers(task.shape[-1], size=settings.n_resamples)) for task in others]
    picks.append((total, rng.integers(total.shape[-1], size=settings.n_resamples)))
    return np.sum([task[..., np.append(0, pick)] for task, pick in picks], axis=0)


def _welch_sums(x: np.ndarray, y: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """The difference of means and its variance."""
    pooled = np.concatenate([x, y])
    pooled -= np.median(pooled)
    powers = np.stack([pooled, pooled**2])
    first = powers @ splits.T
    second = powers.sum(axis=1, keepdims=True) - first
    variance = sum(
        np.maximum(squares - total**2 / n, 0) / (n * (n - 1))
        for (total, squares), n in ((first, len(x)), (second, len(y)))
    )
    return np.stack([first[0] / len(x) - second[0] / len(y), variance])


def _rank_sums(x: np.ndarray, y: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """The probability of improvement, less one half."""
    ranks = _midranks(np.concatenate([x, y]))
    return splits @ (ranks - ranks.mean()) / (len(x) * len(y))


def _midranks(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right") + 1) / 2


def _share_as_extreme(statistic: np.ndarray) -> float:
    return float(np.mean(statistic >= statistic[0] - _ROUNDING))


def _count_splits(xs: tuple[np.ndarray, ...], ys: tuple[np.ndarray, ...]) -> int:
    return math.prod(math.comb(len(x) + len(y), len(x)) for x, y in zip(xs, ys, strict=True))


def _by_name(a: Sample, b: Sample) -> tuple[Sample, Sample]:
    """Sampled splits are not symmetric, so the order of the two agents is fixed."""
    return (a, b) if a.agent <= b.agent else (b, a)
