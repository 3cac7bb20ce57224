"""A family of comparisons between two agents, with one error rate for all of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.stats.improvement import improvements
from rlverdict.stats.power import Spread
from rlverdict.stats.sample import Sample, same
from rlverdict.stats.scales import Scales
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import FEWEST_RUNS, MIRRORED, SETTLED_RUNS, StatisticsSettings
from rlverdict.stats.significance import difference, holm, p_value, smallest_p
from rlverdict.stats.study import Study

Samples = Mapping[tuple[str, str], Sample]
Test = Callable[[Sample, Sample, StatisticsSettings], float]


@dataclass
class Comparison:
    """A row of the table of pairs; the manual explains each column."""

    agent_a: str
    agent_b: str
    env: str
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_adjusted: float = math.nan
    prob_improvement: float = math.nan
    verdict: str = "undecided"
    n_a: int = 0
    n_b: int = 0
    prob_improvement_low: float = math.nan
    prob_improvement_high: float = math.nan
    provisional: bool = False
    equivalent: bool = False
    margin: float = math.nan
    detectable_gap: float = math.nan
    stated_gap: float = math.nan
    runs_needed: float = math.nan
    runs_needed_cautious: float = math.nan
    comparisons: int = 1
    look: float = math.nan
    cannot_reject: bool = False
    constant: bool = False
    collapsed: bool = False
    survivors_only: bool = False
    reason: str = ""
    certified: bool | None = None
    runs_to_certify: float = math.nan
    looks_taken: int = 1
    p_looks: float = math.nan
    p_all: float = math.nan
    tasks_low: float = math.nan
    tasks_high: float = math.nan
    tasks_p_adjusted: float = math.nan
    tasks_verdict: str = ""
    tasks_won: int | None = None
    next_task_low: float = math.nan
    next_task_high: float = math.nan

    @property
    def n(self) -> int:
        return min(self.n_a, self.n_b)

    @property
    def has_winner(self) -> bool:
        return self.verdict in ("better", "worse")


def pairs_frame(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    types: dict[str, Any] = {column.name: column.type for column in fields(Comparison)}
    types |= {"certified": "boolean", "tasks_won": "Int64"}
    return pd.DataFrame([vars(each) for each in comparisons], columns=list(types)).astype(types)


class Tested(NamedTuple):
    """A comparison, with what it was made from."""

    row: Comparison
    a: Sample
    b: Sample
    study: Study


def tested(study: Study, envs: Sequence[str], scales: Scales, test: Test = p_value) -> list[Tested]:
    """The study's pairs on `envs`, with their gaps and p-values and no correction yet."""
    found = []
    for first, second, env in study.pairs(envs):
        a, b = study.samples[first, env], study.samples[second, env]
        row = _describe(a, b, scales, study.reason((first, second), env), test)
        found.append(Tested(row, a, b, study))
    _add_improvement([each.row for each in found], study.samples, scales)
    return found


def decide(family: Sequence[Tested], looks: int = 1, test: str | None = None) -> None:
    """Give the family its verdicts by Holm's correction, at level α / looks. `test` is the one
    that gave the p-values, if it is not the declared one."""
    corrected = holm([each.row.p for each in family])
    for (row, a, b, study), adjusted in zip(family, corrected, strict=True):
        scales = study.scales
        settings = scales.settings.model_copy(update={"test": test}) if test else scales.settings
        row.comparisons = len(family)
        row.p_adjusted = min(float(adjusted) * looks, 1.0)
        if row.verdict == "withheld":
            continue
        by_rank = settings.test == "mann_whitney"
        lead = row.prob_improvement - 0.5 if by_rank else row.difference * scales.sign(row.env)
        row.verdict = verdict_of(lead, row.p_adjusted, row.n, settings.alpha)
        row.provisional = FEWEST_RUNS <= row.n < SETTLED_RUNS
        if row.n > 1 and row.verdict == "undecided":
            lowest = row.p if row.constant and row.difference else smallest_p(a, b, settings)
            row.cannot_reject = lowest * len(family) * looks > settings.alpha
        if row.n > 1 and not row.constant:
            _add_power(row, Spread.of(a, b), difference(a, b).error, scales, looks)


def verdict_of(lead: float, p_adjusted: float, n: int, alpha: float) -> str:
    """From n units, where a positive lead is better."""
    if n >= FEWEST_RUNS and p_adjusted <= alpha:
        return "better" if lead > 0 else "worse"
    return "undecided"


def look_factor(looks_taken: int) -> int:
    """j(j + 1) at look j. The reciprocals add up to 1, so any number of looks shares one α."""
    return looks_taken * (looks_taken + 1)


def adopt(rows: Sequence[Comparison], state: SequentialState) -> None:
    """Replace the verdicts of a fixed design with those of the sequential one."""
    for row in rows:
        a, b, env = row.agent_a, row.agent_b, row.env
        swapped = (a, b, env) not in state.decisions
        decision = state.decisions.get((b, a, env) if swapped else (a, b, env))
        if decision is None:
            raise UserError(
                f"the sequential design did not compare '{a}' with '{b}' on '{env}'. "
                "Give it the same scores and settings as the analysis."
            )
        if row.verdict != "withheld":
            row.verdict = MIRRORED[decision.verdict] if swapped else decision.verdict
            row.p_adjusted = math.nan if decision.p_adjusted is None else decision.p_adjusted
        row.look = math.nan if decision.look is None else decision.look
        row.cannot_reject = False


def _describe(a: Sample, b: Sample, scales: Scales, reason: str, test: Test) -> Comparison:
    settings, gap = scales.settings, difference(a, b)
    low, high = gap.interval(settings.alpha)
    row = Comparison(a.agent, b.agent, a.env, gap.value, low, high, n_a=a.n, n_b=b.n)
    row.constant = gap.error == 0
    row.survivors_only, row.reason = bool(a.lost or b.lost), reason
    if row.survivors_only or reason:
        row.verdict = "withheld"
        return row
    row.p = test(a, b, settings)
    if (margin := scales.gap(settings.margin, a.env)) is not None:
        inner_low, inner_high = gap.interval(2 * settings.alpha)
        row.margin = margin
        row.equivalent = row.n >= FEWEST_RUNS and -margin < inner_low and inner_high < margin
    return row


def _add_improvement(rows: Sequence[Comparison], samples: Samples, scales: Scales) -> None:
    for env, group in groupby(rows, key=lambda row: row.env):
        by_couple = {(row.agent_a, row.agent_b): row for row in group}
        agents = {agent: samples[agent, env] for couple in by_couple for agent in couple}
        found = improvements(agents, list(by_couple), scales.sign(env), scales.for_bootstrap)
        for couple, (value, low, high) in found.items():
            row = by_couple[couple]
            row.prob_improvement, row.collapsed = value, same(low, high)
            row.prob_improvement_low, row.prob_improvement_high = low, high


def _add_power(row: Comparison, spread: Spread, error: float, scales: Scales, looks: int) -> None:
    """From the spread of the runs and a stated gap; the observed gap plays no part."""
    level = scales.settings.alpha / row.comparisons
    row.detectable_gap = spread.detectable(error, row.n_a + row.n_b, level / looks)
    row.stated_gap = scales.gap(scales.settings.min_gap, row.env) or float(
        f"{row.detectable_gap / 2:.2g}"
    )
    row.runs_needed = max(FEWEST_RUNS, spread.runs_needed(row.stated_gap, level))
    row.runs_needed_cautious = max(
        FEWEST_RUNS, spread.cautious(row.n).runs_needed(row.stated_gap, level)
    )
