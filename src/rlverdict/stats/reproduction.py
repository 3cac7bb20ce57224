"""Whether our runs agree with a published mean."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import SettingError
from rlverdict.stats.intervals import satterthwaite
from rlverdict.stats.sample import Sample
from rlverdict.stats.settings import FEWEST_RUNS, Reported
from rlverdict.stats.significance import Difference, holm
from rlverdict.stats.study import Study

COLUMNS = [
    *["agent", "env", "mean", "sd", "n", "margin", "source", "our_mean", "our_sd", "our_n"],
    *["difference", "low", "high", "p", "p_adjusted", "outcome"],
]


def reproduction(study: Study, is_descriptive: bool = False) -> pd.DataFrame:
    """A row for each of `statistics.reported`, with our mean less theirs."""
    rows = [_row(study, index, each) for index, each in enumerate(study.settings.reported)]
    family = [row for row in rows if row["n"] > 1]
    for row in family if is_descriptive else ():
        row["p"] = math.nan
    for row, adjusted in zip(family, holm([row["p"] for row in family]), strict=True):
        row["p_adjusted"] = float(adjusted)
    for row in rows:
        row["outcome"] = row["outcome"] or _outcome(row, study.settings.alpha, is_descriptive)
    return pd.DataFrame(rows, columns=COLUMNS)


def _row(study: Study, index: int, theirs: Reported) -> dict[str, Any]:
    env, alpha = theirs.env or study.envs[0], study.settings.alpha
    if (ours := study.samples.get((theirs.agent, env))) is None:
        problem = f"'{theirs.agent}' has no scores on '{env}'. Name an environment that it has."
        raise SettingError(("statistics", "reported", index), problem)
    sd = theirs.sd if theirs.se is None else theirs.se * math.sqrt(theirs.n)
    of_runs = _sd_of_runs(study, ours) if ours.searches > 1 else ours.sd
    sd = of_runs if sd == "ours" else sd
    row: dict[str, Any] = dict.fromkeys(COLUMNS, math.nan) | {
        key: value for key, value in (dict(theirs) | {"sd": sd}).items() if value is not None
    }
    row |= {"env": env, "our_mean": ours.mean, "our_sd": ours.sd, "our_n": ours.n, "outcome": ""}
    row["difference"] = gap = ours.mean - theirs.mean
    if ours.lost or study.reason([ours.agent], env):
        row["outcome"] = "withheld"
    elif ours.n > 1 and theirs.n == 1:
        one_run = Difference(gap, math.hypot(of_runs, ours.sd / math.sqrt(ours.n)), ours.n - 1)
        row["low"], row["high"] = one_run.interval(alpha)
    elif ours.n > 1:
        variances, sizes = np.array([ours.sd, sd]) ** 2, np.array([ours.n, theirs.n])
        error = math.sqrt((variances / sizes).sum())
        # A borrowed deviation is no second estimate, so it adds no degrees of freedom.
        freedom = ours.n - 1 if theirs.sd == "ours" else satterthwaite(variances, sizes)
        welch = Difference(gap, error, freedom)
        (row["low"], row["high"]), row["p"] = welch.interval(2 * alpha), welch.p
    return row


def _sd_of_runs(study: Study, ours: Sample) -> float:
    """A published figure is of single runs, which vary more than the means of our searches."""
    runs = [study.cells[ours.agent, task].scores for task in ours.tasks]
    if study.scales.combines(ours.env):
        runs = list(map(study.scales.normalise, ours.tasks, runs))
    return float(pd.DataFrame(runs).mean(skipna=False).std())


def _outcome(row: dict[str, Any], alpha: float, is_descriptive: bool) -> str:
    if is_descriptive or row["our_n"] < FEWEST_RUNS:
        return "inconclusive"
    if math.isnan(row["low"]):  # Our runs all scored alike, which rules out no other outcome.
        is_alike = row["n"] == 1 and math.isclose(row["our_mean"], row["mean"])
        return "within" if is_alike else "inconclusive"
    if row["n"] == 1:
        return "within" if row["low"] <= 0 <= row["high"] else "outside"
    if -row["margin"] < row["low"] and row["high"] < row["margin"]:
        return "agrees"
    return "differs" if row["p_adjusted"] <= alpha else "inconclusive"
