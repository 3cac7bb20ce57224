"""A family of comparisons between two agents, with one error rate for all of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.stats.improvement import improvements
from rlverdict.stats.power import Spread
from rlverdict.stats.sample import Sample, same
from rlverdict.stats.scales import Scales
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import FEWEST_RUNS, MIRRORED, SETTLED_RUNS
from rlverdict.stats.significance import Difference, difference, holm, p_value, smallest_p
from rlverdict.stats.study import Pair

Samples = Mapping[tuple[str, str], Sample]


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

    @property
    def n(self) -> int:
        return min(self.n_a, self.n_b)


def pairs_frame(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    types = {column.name: column.type for column in fields(Comparison)}
    return pd.DataFrame([vars(each) for each in comparisons], columns=list(types)).astype(types)


def compare(
    family: Sequence[Pair], samples: Samples, scales: Scales, looks: int = 1
) -> list[Comparison]:
    """Test the family with Holm's correction, at level α / looks."""
    settings = scales.settings
    couples = [(samples[a, env], samples[b, env]) for a, b, env in family]
    gaps = [difference(a, b) for a, b in couples]
    rows = [_describe(a, b, gap, scales) for (a, b), gap in zip(couples, gaps, strict=True)]
    _add_improvement(rows, samples, scales)
    corrected = holm([row.p for row in rows])
    for row, (a, b), gap, adjusted in zip(rows, couples, gaps, corrected, strict=True):
        row.comparisons = len(rows)
        row.p_adjusted = min(float(adjusted) * looks, 1.0)
        if row.survivors_only:
            row.verdict = "withheld"
            continue
        if row.n >= FEWEST_RUNS and row.p_adjusted <= settings.alpha:
            by_rank = settings.test == "mann_whitney"
            lead = row.prob_improvement - 0.5 if by_rank else row.difference * scales.sign(row.env)
            row.verdict = "better" if lead > 0 else "worse"
        row.provisional = FEWEST_RUNS <= row.n < SETTLED_RUNS
        if row.n > 1 and row.verdict == "undecided":
            lowest = row.p if row.constant and row.difference else smallest_p(a, b, settings)
            row.cannot_reject = lowest * len(rows) * looks > settings.alpha
        if row.n > 1 and not row.constant:
            _add_power(row, Spread.of(a, b), gap.error, scales, looks)
    return rows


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
        if not row.survivors_only:
            row.verdict = MIRRORED[decision.verdict] if swapped else decision.verdict
            row.p_adjusted = math.nan if decision.p_adjusted is None else decision.p_adjusted
        row.look = math.nan if decision.look is None else decision.look
        row.cannot_reject = False


def _describe(a: Sample, b: Sample, gap: Difference, scales: Scales) -> Comparison:
    settings = scales.settings
    low, high = gap.interval(settings.alpha)
    row = Comparison(a.agent, b.agent, a.env, gap.value, low, high, n_a=a.n, n_b=b.n)
    row.constant = gap.error == 0
    row.survivors_only = bool(a.lost or b.lost)
    if row.survivors_only:
        return row
    row.p = p_value(a, b, settings)
    if (margin := scales.gap(settings.margin, a.env)) is not None:
        inner_low, inner_high = gap.interval(2 * settings.alpha)
        row.margin = margin
        row.equivalent = row.n >= FEWEST_RUNS and -margin < inner_low and inner_high < margin
    return row


def _add_improvement(rows: Sequence[Comparison], samples: Samples, scales: Scales) -> None:
    for env, group in groupby(rows, key=lambda row: row.env):
        by_couple = {(row.agent_a, row.agent_b): row for row in group}
        agents = {agent: samples[agent, env] for couple in by_couple for agent in couple}
        found = improvements(agents, list(by_couple), scales.sign(env), scales.settings)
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
