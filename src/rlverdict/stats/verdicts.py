"""Comparisons in plain words."""

import math
from dataclasses import dataclass

from rlverdict.common.wording import counted, percent, rate
from rlverdict.stats.intervals import unseen_rate
from rlverdict.stats.pairs import Comparison
from rlverdict.stats.sample import Sample
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import (
    FEWEST_RUNS,
    SETTLED_RUNS,
    SETTLED_TASKS,
    SMALLEST_P_SHOWN,
    StatisticsSettings,
)

CHOSEN = "The configuration chosen for"
NEW_TASKS = "if these tasks are a random sample, and none was used for tuning"

_TUNED = ", tuned with this space and budget"


@dataclass(frozen=True)
class Verdict:
    """`verdict` is about `agent_a`, as in the table of pairs; the words name the winner first."""

    agent_a: str
    agent_b: str
    env: str
    verdict: str
    headline: str
    detail: str


def number(value: float, decimals: int | None = None) -> str:
    """To that many decimals, or else three significant digits or every digit before the point."""
    if decimals is not None:
        text = f"{value:z,.{decimals}f}"
    else:
        text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"
    return text.replace("-", "−", 1) if value < 0 else text


def in_words(
    row: Comparison,
    a: Sample,
    b: Sample,
    settings: StatisticsSettings,
    sequential: SequentialState | None,
) -> Verdict:
    first, second = (b, a) if row.verdict == "worse" else (a, b)
    if row.verdict == "withheld":
        headline = f"No verdict on {a.agent} against {b.agent}"
        sentences = _why_withheld(row, a, b)
    else:
        headline = _claim(first, second)
        sentences = [_gap(row, first, second, settings, sequential is not None)]
        if row.verdict == "undecided":
            headline = f"{a.agent} against {b.agent} is undecided"
            sentences += _why_undecided(row, _unit(a, b))
        if sequential is not None:
            sentences.append(_stopping(row, settings, sequential))
        sentences += _caveats(row, a, b, settings)
        sentences += _certainty(row, _unit(a, b), settings)
        sentences += _looks(row, settings.alpha)
        sentences += _new_tasks(row, a, b, settings.alpha) if sequential is None else []
    headline += " on these tasks" * (len(a.tasks) > 1)
    if row.has_winner and row.looks_taken > 1 and row.p_looks > settings.alpha:
        headline += f", but not once {row.looks_taken} looks are allowed for"
    if row.equivalent:
        headline += f", and they are equivalent within ±{number(row.margin)}"
    return Verdict(a.agent, b.agent, row.env, row.verdict, headline, " ".join(sentences))


def _claim(winner: Sample, loser: Sample) -> str:
    """One search shows nothing of what another would have chosen."""
    first, second = winner.agent, loser.agent
    if loser.searches == 1:
        second = f"{'that' if winner.searches == 1 else 'the configuration'} chosen for {second}"
    elif loser.searches > 1 and winner.searches < 2:
        second += _TUNED + "," * (len(loser.tasks) > 1)
    if winner.searches:
        first = f"{CHOSEN} {first}" if winner.searches == 1 else f"{first}{_TUNED},"
    return f"{first} is better than {second}"


def _unit(a: Sample, b: Sample) -> str:
    """What there is least of."""
    return min(a, b, key=lambda sample: (sample.n, -sample.searches)).unit


def _gap(
    row: Comparison, first: Sample, second: Sample, settings: StatisticsSettings, stopped: bool
) -> str:
    """The difference as `first` less `second`, with its interval, n and corrected p."""
    turned = first.agent != row.agent_a
    gap, low, high = row.difference, row.low, row.high
    if turned:
        gap, low, high = -gap, -high, -low
    tasks = len(first.tasks)
    quantity = f"Over {tasks} tasks, the mean normalised score" if tasks > 1 else "The mean score"
    decimals = _decimals(low, high)
    side = "above" if gap > 0 else "below"
    relation = f"{number(abs(gap), decimals)} {side}" if gap else "the same as"
    interval, facts = [], [_runs(first, second)]
    if not math.isnan(low):
        kind = "descriptive" if stopped else "unreliable" if row.n < FEWEST_RUNS else "unadjusted"
        level = percent(1 - settings.alpha)
        ends = f"{number(low, decimals)} to {number(high, decimals)}"
        interval = [f"{kind} {level} interval of the gap {ends}"]
    if row.n >= FEWEST_RUNS and not stopped and not math.isnan(row.p_adjusted):
        facts.append(f"corrected {_p(row.p_adjusted, settings.alpha)}")
    words = f"{quantity} of {first.agent} is {relation} that of {second.agent}"
    if settings.test == "mann_whitney":
        chance = 1 - row.prob_improvement if turned else row.prob_improvement
        tendency = f"Runs of {first.agent} beat runs of {second.agent} {chance:.0%} of the time"
        return (
            f"{tendency}{_aside(facts)}. {words}{_aside(interval)}; the test is of ranks, not of "
            "means."
        )
    return f"{words}{_aside([*interval, *facts])}."


def _aside(facts: list[str]) -> str:
    return f" ({'; '.join(facts)})" if facts else ""


def _decimals(low: float, high: float) -> int | None:
    """For a gap and its interval: three digits of the larger end, and two of the width, so that a
    narrow interval is not shown as a point. None where exponents read better."""
    if not (high > low and 1e-4 <= (size := max(-low, high)) < 1e9):
        return None
    return max(0, 2 - math.floor(math.log10(size)), 1 - math.floor(math.log10(high - low)))


def _p(p: float, alpha: float) -> str:
    """With enough digits that a p just above α is not shown as α itself."""
    if p < SMALLEST_P_SHOWN:
        return f"p < {SMALLEST_P_SHOWN:g}"
    return f"p = {p:.{4 if abs(p / alpha - 1) < 0.05 else 2}g}"


def _runs(first: Sample, second: Sample) -> str:
    if "searches" in (first.unit, second.unit):
        each, other = (f"{sample.n:,} {sample.unit}" for sample in (first, second))
        return f"n = {each} each" if each == other else f"n = {each} and {other}"
    sizes = {len(scores) for sample in (first, second) for scores in sample.strata}
    if len(first.tasks) > 1:
        return f"n {'=' if len(sizes) == 1 else '≥'} {min(sizes):,} on each task"
    return f"n = {first.n:,} each" if len(sizes) == 1 else f"n = {first.n:,} and {second.n:,}"


def _why_withheld(row: Comparison, a: Sample, b: Sample) -> list[str]:
    sentences = [row.reason] if row.reason else []
    if not row.survivors_only:
        return sentences
    for sample in (a, b):
        unfloored = sample.lost - sample.crashed
        of_all = f"of {counted(sample.runs, 'run')} of {sample.agent}"
        if sample.crashed:
            sentences.append(f"{sample.crashed:,} {of_all} crashed.")
        if unfloored:
            sentences.append(f"{unfloored:,} {of_all} diverged or gave no finite score.")
    sentences.append("Judging the survivors alone would reward an agent for failing.")
    if a.crashed or b.crashed:
        sentences.append("Fix the cause of the crash and run the same seeds again.")
    if a.lost > a.crashed or b.lost > b.crashed:
        sentences.append("Declare statistics.floor, the score that a diverged run counts as.")
    if row.n:
        sentences.append(
            f"Among survivors only, {a.agent} averages {number(a.mean)} and {b.agent} "
            f"{number(b.mean)} ({_runs(a, b)})."
        )
    return sentences


def _why_undecided(row: Comparison, unit: str) -> list[str]:
    sentences = []
    if row.n < FEWEST_RUNS:
        sentences.append(
            f"No winner is named with fewer than {FEWEST_RUNS} {unit}; use {SETTLED_RUNS} or more."
        )
    elif row.cannot_reject:
        sentences.append(
            "With so few runs or relabellings the test cannot reach significance in a family of "
            f"{counted(row.comparisons, 'comparison')}; add runs, or declare a baseline."
        )
    elif not row.constant:
        lead = "This" if row.equivalent else "That does not make them equal: this"
        sentences.append(
            f"{lead} design finds a gap of {number(row.detectable_gap)} four times in five."
        )
    if not math.isnan(row.runs_needed):
        cautious = ""
        if row.runs_needed_cautious > row.runs_needed:
            cautious = f", or {number(row.runs_needed_cautious)} if the spread was underestimated"
        sentences.append(
            f"A gap of {number(row.stated_gap)} needs about {number(row.runs_needed)} "
            f"{'seeds' if unit == 'runs' else unit} for each agent{cautious}."
        )
    return sentences


def _stopping(row: Comparison, settings: StatisticsSettings, state: SequentialState) -> str:
    """The p belongs to the look, which may have seen fewer runs than the estimates do."""
    p = "" if math.isnan(row.p_adjusted) else f" (corrected {_p(row.p_adjusted, settings.alpha)})"
    if row.has_winner and math.isnan(row.look):  # one task of a suite
        return f"This allows for all {settings.looks} looks{p}."
    if row.verdict == "undecided" or math.isnan(row.look):
        return f"Still undecided after {state.looks_taken} of {settings.looks} looks{p}."
    seen = int(row.look) * settings.batch_size
    is_early = row.look < settings.looks and row.n <= seen
    return (
        f"Decided at look {row.look:.0f} of {settings.looks}, after {counted(seen, 'run')}{p}, at "
        f"a level of {settings.alpha:g} over all looks and pairs"
        f"{'; stopping early tends to overstate the gap' * is_early}."
    )


def _caveats(row: Comparison, a: Sample, b: Sample, settings: StatisticsSettings) -> list[str]:
    sentences = []
    if row.constant:
        fact = (
            "The gap is the same in every run" if settings.paired else "Neither agent's runs vary"
        )
        if len(a.tasks) == 1 and not row.difference and not settings.paired:
            fact = f"Every run of both scored {number(a.mean)}"
        sentences.append(
            f"{fact}, so there is no interval; another outcome could still occur in up to "
            f"{rate(unseen_rate(row.n, settings.alpha))} of runs."
        )
    if row.equivalent:
        sentences.append(
            f"The {percent(1 - 2 * settings.alpha)} interval of the gap lies within the declared "
            f"margin of ±{number(row.margin)}."
        )
    for sample in (a, b):
        if sample.diverged:
            runs = counted(sample.diverged, "diverged run")
            sentences.append(f"The floor stands in for {runs} of {sample.agent}.")
    if row.provisional:
        sentences.append(f"Provisional, with fewer than {SETTLED_RUNS} {_unit(a, b)}.")
    return sentences


def _certainty(row: Comparison, unit: str, settings: StatisticsSettings) -> list[str]:
    if row.certified:
        return ["The winner is certified, for any distribution of scores within the bounds."]
    sentences = []
    if row.has_winner:
        unseen = (
            f": a failure that none of {row.n:,} {unit} showed could still affect "
            f"{rate(unseen_rate(row.n, settings.alpha))} of {unit}"
        )
        lead = "This is" if row.certified is None else "It is not certified, and holds"
        assumption = "assuming these runs show how often each agent fails"
        sentences.append(f"{lead} {assumption}{unseen * (not row.constant)}.")
    if row.runs_to_certify > row.n:
        sentences.append(f"Certifying min_gap takes at least {row.runs_to_certify:,.0f} {unit}.")
    return sentences


def _looks(row: Comparison, alpha: float) -> list[str]:
    if row.looks_taken < 2 or row.n < FEWEST_RUNS or math.isnan(row.p_looks):
        return []
    fate = "survives" if row.p_looks <= alpha else "does not survive"
    return [
        f"This is look {row.looks_taken} at these runs, and allowing for that, "
        f"{_p(row.p_looks, alpha)}{f': the winner {fate}' * row.has_winner}. Next time use "
        "n_fit: auto, which plans its looks."
    ]


def _new_tasks(row: Comparison, a: Sample, b: Sample, alpha: float) -> list[str]:
    if not row.tasks_verdict or row.n < FEWEST_RUNS:
        return []
    facts = [f"{a.agent} leads on {row.tasks_won} of {len(a.tasks)}"]
    if not math.isnan(row.tasks_p_adjusted):
        facts.append(f"corrected {_p(row.tasks_p_adjusted, alpha)}")
    if row.tasks_verdict == "undecided":
        return [f"On new tasks it is undecided, {NEW_TASKS}{_aside(facts)}."]
    if len(a.tasks) < SETTLED_TASKS:
        facts.append(f"provisional, with fewer than {SETTLED_TASKS} tasks")
    winner = a if row.tasks_verdict == "better" else b
    return [
        f"On new tasks {winner.agent} is better on average, {NEW_TASKS}{_aside(facts)}."
        + " But the tuning here used these tasks." * bool(a.searches or b.searches)
    ]
