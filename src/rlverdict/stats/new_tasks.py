"""What a suite says about tasks that are not in it. Here the task is the unit."""

import math
from collections.abc import Sequence

import numpy as np

from rlverdict.stats.intervals import around
from rlverdict.stats.pairs import Tested, verdict_of
from rlverdict.stats.sample import same, variance
from rlverdict.stats.settings import FEWEST_RUNS
from rlverdict.stats.significance import Difference, holm


def add_new_tasks(family: Sequence[Tested], is_descriptive: bool = False) -> None:
    """Student's t on each pair's differences between task means, with Holm over the pairs."""
    gaps = [_over_tasks(each) for each in family]
    adjusted = holm([gap.p if gap and not is_descriptive else math.nan for gap in gaps])
    for (row, a, _, study), gap, p in zip(family, gaps, adjusted.tolist(), strict=True):
        alpha, n_tasks = study.settings.alpha, len(a.tasks)
        if row.verdict == "withheld":
            row.tasks_verdict = "withheld" if n_tasks >= FEWEST_RUNS else ""
        if gap is None:
            continue
        row.tasks_p_adjusted = p
        row.tasks_verdict = verdict_of(gap.value * study.scales.sign(row.env), p, row.n, alpha)
        row.tasks_low, row.tasks_high = gap.interval(alpha)
        if gap.error:
            spread = gap.error * math.sqrt(n_tasks + 1)
            row.next_task_low, row.next_task_high = around(gap.value, spread, gap.df, alpha)


def _over_tasks(pair: Tested) -> Difference | None:
    row, a, b, study = pair
    if row.verdict == "withheld":
        return None
    means = [(x.mean(), y.mean()) for x, y in zip(a.strata, b.strata, strict=True)]
    gaps = np.array([0 if same(x, y) else x - y for x, y in means], dtype=float)
    row.tasks_won = int((gaps * study.scales.sign(row.env) > 0).sum())
    # The luck of a policy that all tasks share does not average out over them.
    if len(gaps) < FEWEST_RUNS or study.settings.shared_runs:
        return None
    return Difference(float(gaps.mean()), math.sqrt(variance(gaps) / len(gaps)), len(gaps) - 1)
