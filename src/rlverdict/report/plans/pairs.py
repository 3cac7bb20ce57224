"""Agent against agent: the matrix of verdicts, and the probability of improvement."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlverdict.common.wording import counted
from rlverdict.report import scope
from rlverdict.report.charts import (
    Axis,
    Cells,
    Chart,
    ColourScale,
    Key,
    Mark,
    Panel,
    PlottedEstimate,
    ReferenceLine,
    Style,
)
from rlverdict.report.palette import GUIDE, agent_styles
from rlverdict.report.words import MISSING, decimals_for, number, p_value, with_interval
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.settings import MIRRORED

# These differ in lightness as well as in hue.
_VERDICTS = {"better": "#1b7837", "undecided": "#e8e8e8", "worse": "#c2a5cf", "withheld": "#fddbc7"}
_DIVERGING = ("#762a83", "#c2a5cf", "#eeeeee", "#a6dba0", "#1b7837")
_MOST_PAIRS_AS_ROWS = 15
_MOST_AGENTS_WITH_TEXT = 20

Row = dict[Any, Any]
Couple = tuple[str, str]
Square = tuple[float, str, str]
"""Value, text and hover."""


def plan_pairs(result: Result, analysis: Analysis) -> Iterator[Chart]:
    envs, styles = scope.leading_envs(analysis), agent_styles(result)
    rows = analysis.pairs[analysis.pairs["env"].isin(envs)].to_dict("records")
    if not rows:
        return
    both_ways = rows if analysis.settings.baseline else [*rows, *map(_mirrored, rows)]
    if len(envs) > 1:
        yield _tally(both_ways, styles, len({row["env"] for row in rows}))
        return
    yield _verdicts(both_ways, styles, analysis)
    known = [row for row in rows if not np.isnan(row["prob_improvement"])]
    if analysis.suite_envs and known:
        has_bars = not all(np.isnan(row["prob_improvement_low"]) for row in known)
        few = len(known) <= _MOST_PAIRS_AS_ROWS or analysis.settings.baseline
        yield Chart(
            key="improvement",
            section="pairs",
            title="Probability of improvement",
            caption=(
                "The chance that a run of one agent does better than a run of the other on a task "
                "drawn at random. It says nothing of by how much."
                + " The verdicts test means, which can favour the other agent."
                * (analysis.settings.test != "mann_whitney")
            ),
            panels=[_chances(known, styles) if few else _chance_matrix(both_ways, styles)],
            legend_title=(
                f"Bars: {scope.intervals(analysis)}." * has_bars
                if few
                else "Chance that a run of the row's agent beats one of the column's."
            ),
        )


def _mirrored(row: Row) -> Row:
    return row | {
        "agent_a": row["agent_b"],
        "agent_b": row["agent_a"],
        "verdict": MIRRORED[row["verdict"]],
        "difference": -row["difference"],
        "low": -row["high"],
        "high": -row["low"],
        "prob_improvement": 1 - row["prob_improvement"],
        "prob_improvement_low": 1 - row["prob_improvement_high"],
        "prob_improvement_high": 1 - row["prob_improvement_low"],
    }


def _matrix(squares: dict[Couple, Square], styles: dict[str, Style], scale: ColourScale) -> Panel:
    firsts, seconds = ({couple[side] for couple in squares} for side in (0, 1))
    rows, columns = [a for a in styles if a in firsts], [b for b in styles if b in seconds]
    grid = [[squares.get((a, b), (np.nan, "", "")) for b in columns] for a in rows]
    hover = [
        [
            f"{styles[a].label} against {styles[b].label}\n{s[2]}"
            for b, s in zip(columns, row, strict=True)
        ]
        for a, row in zip(rows, grid, strict=True)
    ]
    texts = [[text for _, text, _ in row] for row in grid]
    cells = Cells(
        np.array([[value for value, _, _ in row] for row in grid], dtype=float),
        scale,
        texts if len(columns) <= _MOST_AGENTS_WITH_TEXT else (),
        hover,
        text_size=7 if len(columns) <= 10 else 6,
    )
    x, y = (Axis(categories=[styles[agent].label for agent in side]) for side in (columns, rows))
    return Panel([cells], x, y)


def _verdicts(rows: list[Row], styles: dict[str, Style], analysis: Analysis) -> Chart:
    squares, decimals = {}, decimals_for(row["difference"] for row in rows)
    for row in rows:
        gap = row["difference"]
        rounded = number(gap, decimals)
        if gap > 0 and rounded.strip("0."):
            rounded = f"+{rounded}"
        squares[row["agent_a"], row["agent_b"]] = (
            float(list(_VERDICTS).index(row["verdict"])),
            MISSING if row["verdict"] == "withheld" else rounded,
            f"{row['verdict']}; corrected p: {p_value(row['p_adjusted'])}\n"
            f"gap {with_interval(gap, row['low'], row['high'])}",
        )
    scale = ColourScale(list(_VERDICTS.values()), 0, len(_VERDICTS) - 1)
    kinds = [v for v in _VERDICTS if v != "withheld" or any(row["verdict"] == v for row in rows)]
    score = "normalised score" if analysis.suite_envs else "score"
    return Chart(
        key="pairs",
        section="pairs",
        title="Pairwise verdicts",
        caption=(
            "Colour is the verdict on the row's agent against the column's, corrected for the "
            f"number of comparisons. The number is the row's mean {score} less the column's."
        ),
        panels=[_matrix(squares, styles, scale)],
        legend=[Key(Style(verdict, _VERDICTS[verdict]), "patch") for verdict in kinds],
        legend_title=f"Row against column, and the gap in mean {score}.",
    )


def _tally(rows: list[Row], styles: dict[str, Style], envs: int) -> Chart:
    counts: dict[Couple, Counter[str]] = {}
    for row in rows:
        counts.setdefault((row["agent_a"], row["agent_b"]), Counter())[row["verdict"]] += 1
    squares = {
        couple: (
            float(n["better"] - n["worse"]),
            f"{n['better']}–{n['worse']}",
            ", ".join(f"{verdict} on {n[verdict]}" for verdict in _VERDICTS if n[verdict]),
        )
        for couple, n in counts.items()
    }
    return Chart(
        key="pairs",
        section="pairs",
        title="Pairwise verdicts",
        caption=(
            "On how many environments the row's agent is better than the column's, and on how "
            "many worse. The rest are undecided or withheld. The count is not itself a verdict."
        ),
        panels=[_matrix(squares, styles, ColourScale(_DIVERGING, -envs, envs))],
        legend_title=f"Row against column: wins–losses in {counted(envs, 'environment')}.",
    )


def _chance(row: Row) -> list[float]:
    return [row[f"prob_improvement{end}"] for end in ("", "_low", "_high")]


def _chances(rows: list[Row], styles: dict[str, Style]) -> Panel:
    names = [f"{styles[row['agent_a']].label} vs {styles[row['agent_b']].label}" for row in rows]
    marks: list[Mark] = [ReferenceLine(GUIDE, "x", 0.5)]
    for at, (row, name) in enumerate(zip(rows, names, strict=True)):
        value, low, high = _chance(row)
        hover = f"{name}\n{with_interval(value, low, high, 2)}"
        marks.append(PlottedEstimate(styles[row["agent_a"]], "x", at, value, low, high, hover))
    return Panel(marks, Axis("P(first beats second)", limits=(-0.04, 1.04)), Axis(categories=names))


def _chance_matrix(rows: list[Row], styles: dict[str, Style]) -> Panel:
    squares = {}
    for row in rows:
        value, low, high = _chance(row)
        text = "" if np.isnan(value) else number(value, 2)
        squares[row["agent_a"], row["agent_b"]] = value, text, with_interval(value, low, high, 2)
    return _matrix(squares, styles, ColourScale(_DIVERGING, 0, 1))
