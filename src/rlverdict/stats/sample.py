"""The runs of one agent on one environment, or on a suite."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Scores this close, relative to their size, differ only by the order of a floating-point sum.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Sample:
    """Usable scores, one array for each task, and a count of what went wrong."""

    agent: str
    env: str
    tasks: tuple[str, ...]
    strata: tuple[np.ndarray, ...]
    shared_runs: bool = False
    """Position i of every stratum is the same trained policy."""
    runs: int = 0
    crashed: int = 0
    diverged: int = 0
    lost: int = 0
    """Runs without a score: the crashes, and the divergences that have no floor."""
    by_run: tuple[np.ndarray, ...] = ()
    """Where agents are paired, each task's scores in the order of the runs, NaN where lost."""
    searches: int = 0
    """The hyperparameter searches behind the runs. With several, each score is a search's mean."""
    matched: tuple[np.ndarray, ...] = ()
    """The strata in the order of their labels, if these are the same on every task."""

    @property
    def unit(self) -> str:
        """What `n` counts."""
        return "searches" if self.searches > 1 else "runs"

    @property
    def n(self) -> int:
        """The fewest scores on any task."""
        return min(map(len, self.strata))

    @property
    def independent(self) -> tuple[np.ndarray, ...]:
        """Independent groups of runs whose means average to the sample's mean."""
        return (np.mean(self.strata, axis=0),) if self.shared_runs else self.strata

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(group) for group in self.independent])

    @cached_property
    def variances(self) -> np.ndarray:
        return np.array([variance(group) for group in self.independent])

    @cached_property
    def mean(self) -> float:
        return float(np.mean([scores.mean() for scores in self.strata])) if self.n else np.nan

    @property
    def sd(self) -> float:
        """Of one unit's score; on a suite, of the average of one run on each task."""
        return math.sqrt(self.variances.sum()) / len(self.variances)

    @cached_property
    def constant(self) -> bool:
        """Whether there are several runs, and no spread among them on any task."""
        return self.n > 1 and not self.variances.any()


def gaps(a: Sample, b: Sample) -> Sample:
    """The scores of a less those of b, in the runs where both of two paired agents have one."""
    tasks = [
        np.where(np.isclose(x, y, rtol=_ROUNDING, atol=0), 0, x - y)
        for x, y in zip(a.by_run, b.by_run, strict=True)
    ]
    return Sample(a.agent, a.env, a.tasks, usable(tasks, a.shared_runs), a.shared_runs)


def usable(tasks: Sequence[np.ndarray], shared_runs: bool) -> tuple[np.ndarray, ...]:
    """The scores that are not NaN; a run that tasks share goes from all of them or none."""
    if shared_runs:
        return tuple(np.array(tasks)[:, ~np.isnan(tasks).any(axis=0)])
    return tuple(scores[~np.isnan(scores)] for scores in tasks)


def same(a: float, b: float) -> bool:
    """Equal but for rounding."""
    return bool(abs(a - b) <= _ROUNDING * max(abs(a), abs(b)))


def variance(scores: np.ndarray) -> float:
    """With divisor n - 1; exactly 0 for constant scores and NaN for fewer than two."""
    if len(scores) < 2:
        return np.nan
    return 0.0 if same(scores.min(), scores.max()) else float(scores.var(ddof=1))
