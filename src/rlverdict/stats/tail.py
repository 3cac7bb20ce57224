"""The mean of the worst runs (CVaR). It is only described: no test of it holds its level."""

import math

import numpy as np

from rlverdict.stats import bootstrap
from rlverdict.stats.sample import Sample
from rlverdict.stats.study import Study

FEWEST_IN_TAIL = 10
"""With fewer units than this in the tail, the interval is too short."""

_UNKNOWN = {"cvar": math.nan, "cvar_low": math.nan, "cvar_high": math.nan}


def lower_tail(study: Study, sample: Sample, share: float) -> dict[str, float | bool]:
    """The summary's columns. Lost runs would be the tail itself, so they leave it unknown."""
    if len(sample.tasks) > 1 or sample.lost or study.reason([sample.agent], sample.env):
        return _UNKNOWN | {"cvar_unreliable": False}
    settings, cell = study.settings, study.cells[sample.agent, sample.env]
    worst_first = np.argsort(study.scales.sign(sample.env) * cell.scores, kind="stable")
    ranked = cell.scores[worst_first]
    # Whole searches are resampled, and each brings its runs.
    owners = np.arange(sample.n) if cell.owners is None else cell.owners[worst_first]

    def tail_mean(counts: np.ndarray) -> np.ndarray:
        below = bootstrap.running_total(counts[owners])
        weight = share * below[-1]
        return ranked @ np.diff(np.minimum(below, weight), axis=0) / weight

    found = _UNKNOWN | {"cvar": float(tail_mean(np.ones((sample.n, 1), np.int32))[0])}
    if sample.n > 1 and not sample.constant:
        rng = bootstrap.stream(settings.seed, "tail", sample.agent, sample.env)
        draws = bootstrap.resample_counts([sample.n], settings.n_resamples, rng)
        resampled = np.concatenate([tail_mean(counts) for counts in draws])
        ends = bootstrap.percentiles(resampled, bootstrap.tail(settings, sample.n))
        found["cvar_low"], found["cvar_high"] = ends.tolist()
    return found | {"cvar_unreliable": round(share * sample.n, 9) < FEWEST_IN_TAIL}
