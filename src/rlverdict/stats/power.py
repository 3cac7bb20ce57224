"""What gap a design can detect, and how many runs a gap needs, by the noncentral t."""

import math
from dataclasses import dataclass
from functools import lru_cache

from scipy import special

from rlverdict.common.errors import UserError
from rlverdict.stats.intervals import critical_t
from rlverdict.stats.sample import Sample, gaps

POWER = 0.8

_HUGE_T = 300


def detectable_gap(n: int, comparisons: int = 1, alpha: float = 0.05) -> float:
    """The gap, in standard deviations, that n runs of each agent find 80% of the time."""
    level = _level(comparisons, alpha)
    return _noncentrality(2 * n - 2, level) * math.sqrt(2 / n) if n > 1 else math.inf


def runs_needed(gap: float, sd: float = 1.0, comparisons: int = 1, alpha: float = 0.05) -> int:
    """The runs of each agent that find a true `gap` 80% of the time, when runs spread by `sd`.

    Give the smallest gap that matters, never the gap that was observed.
    """
    if not (0 < gap < math.inf and 0 < sd < math.inf):
        raise UserError(f"the gap and the sd must be positive, but they are {gap} and {sd}.")
    return Spread(sd).runs_needed(gap, _level(comparisons, alpha))


@dataclass(frozen=True)
class Spread:
    """With n runs each, a difference has error sd·√(2/n) on tasks·(2n - 2) degrees of freedom."""

    sd: float
    tasks: float = 1.0
    """The effective number of tasks: fewer than there are when some are noisier than others."""

    @classmethod
    def of(cls, a: Sample, b: Sample) -> "Spread":
        """Paired runs have the error of their differences, on half the degrees of freedom."""
        if a.shared_runs != b.shared_runs:
            return cls(math.sqrt((a.sd**2 + b.sd**2) / 2))
        variances = (gaps(a, b).variances if a.by_run else a.variances + b.variances) / 2
        shares = variances / variances.sum()
        tasks = float((0.5 if a.by_run else 1) / (shares**2).sum())
        return cls(math.sqrt(variances.sum()) / len(variances), tasks)

    def cautious(self, n: int) -> "Spread":
        """The upper 80% limit of an sd that was estimated from n runs."""
        df = self.tasks * (n - 1)
        return Spread(self.sd * math.sqrt(df / special.chdtri(df, 0.8)), self.tasks)

    def detectable(self, error: float, runs: int, level: float) -> float:
        """The gap found 80% of the time, given its error and the runs of both agents together."""
        return _noncentrality(self.tasks * (runs - 2), level) * error

    def runs_needed(self, gap: float, level: float) -> int:
        # The normal approximation is never too high, and only a few runs too low.
        z = special.ndtri(POWER) - special.ndtri(level / 2)
        start = max(2, math.floor(2 * min(z * self.sd / gap, 1e100) ** 2))
        if start > 10**6:
            return start
        n = start
        while self.detectable(self.sd * math.sqrt(2 / n), 2 * n, level) > gap:
            n += 1
        return n


@lru_cache(maxsize=4096)
def _noncentrality(df: float, level: float) -> float:
    t = critical_t(df, level)
    if t > _HUGE_T:
        # SciPy's search loses accuracy here, and then never ends. The numerator's own noise is
        # negligible, so only the spread of the estimated sd is left.
        return t * math.sqrt(special.chdtri(df, 1 - POWER) / df)
    return float(special.nctdtrinc(df, 1 - POWER, t))


def _level(comparisons: int, alpha: float) -> float:
    if not (comparisons >= 1 and 0 < alpha < 0.5):
        raise UserError("there must be at least one comparison, and alpha must be in (0, 0.5).")
    return alpha / comparisons
