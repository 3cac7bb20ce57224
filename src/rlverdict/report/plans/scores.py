"""Every run's score, beside the mean and its interval."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlverdict.report import scope
from rlverdict.report.charts import (
    Axis,
    Chart,
    Mark,
    Panel,
    PlottedEstimate,
    Points,
    RowNote,
    Style,
)
from rlverdict.report.palette import ALARM, GREY, agent_styles
from rlverdict.report.tables.table import estimate
from rlverdict.report.words import labels, number
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_GOLDEN_RATIO = 0.618034
_MOST_DOTS = 200


def plan_scores_chart(result: Result, analysis: Analysis) -> Chart:
    """The chart `scores`: a panel for each environment."""
    styles, cells = agent_styles(result), scope.cells(analysis)
    rows = {agent: row for row, agent in enumerate(scope.agents(analysis))}
    names = Axis(categories=[styles[agent].label for agent in rows])
    scored = analysis.scores.dropna(subset="score")
    records = np.asarray(scored[["run", "status", "score"]].to_records(index=False))
    runs = {cell: records[at] for cell, at in scored.groupby(["agent", "env"]).indices.items()}
    titles = labels(scope.envs(analysis), 60)
    name = scope.score_name(analysis)
    label = "Normalised score" if result.metadata.normalised else name
    label += " (lower is better)" * analysis.settings.lower_is_better
    panels, summaries = [], scope.by_env(cells)
    for env, title in titles.items():
        marks: list[Mark] = []
        for cell in summaries[env]:
            agent = cell["agent"]
            if cell["n"]:
                marks += run_dots(runs[agent, env], styles[agent], rows[agent], cell["n"] == 1)
            if cell["n"] > 1:
                marks += summary_mark(cell, "mean", styles[agent], "x", rows[agent] + 0.2)
            marks += _note(cell, rows[agent], brief=len(titles) > 1)
        is_empty = not any(cell["n"] for cell in summaries[env])
        panels.append(Panel(marks, Axis(label, hidden=is_empty), names, title))

    legend = f"Dots: runs. Bars: mean, {scope.intervals(analysis)}."
    caption = (
        f"Each faint dot is one run; below them is their mean with its {scope.level(analysis)} "
        "interval. Judge by the verdicts, not by whether intervals overlap."
    )
    if cells["n"].max() < 2:
        legend, caption = "Dots: single runs.", "Each dot is a single run, which has no interval."
    title = f"{name} of every run"
    if cells["n"].max() > _MOST_DOTS:
        title = f"{name} of the runs"
        legend += f" At most {_MOST_DOTS} runs each, at even ranks from lowest to highest."
    if cells["failed"].any():
        legend += " ×: failed runs." * (len(titles) > 1)
        caption += " Failed runs are counted in red and have no dot"
        floored = (scored["status"] != "ok").any()
        caption += ", except that a red cross is a diverged run at the floor." if floored else "."
    return Chart("scores", "scores", title, caption, panels, legend_title=legend)


def summary_mark(
    row: dict[Any, Any], name: str, style: Style, axis: Any, at: float
) -> Iterator[PlottedEstimate]:
    """The figure `name` of a row of the summary, if it has one."""
    if not np.isnan(row[name]):
        hover = f"{style.label}\n{estimate(row, name)}, n = {row['n']}"
        yield PlottedEstimate(
            style, axis, at, row[name], row[f"{name}_low"], row[f"{name}_high"], hover
        )


def run_dots(runs: np.ndarray, style: Style, row: float, alone: bool) -> Iterator[Points]:
    """`runs` are the records of one agent and environment that have a score."""
    if len(runs) > _MOST_DOTS:
        ranks = np.linspace(0, len(runs) - 1, _MOST_DOTS).round().astype(int)
        runs = runs[np.sort(np.argsort(runs["score"])[ranks])]
    # Spread evenly but without a pattern, so that tied runs can be counted.
    heights = row - 0.34 * ((np.arange(len(runs)) * _GOLDEN_RATIO + 0.5) % 1) * (not alone)
    floor, ok = Style(style.label, ALARM, marker="x"), runs["status"] == "ok"
    for look, chosen in ((style, ok), (floor, ~ok)):
        if chosen.any():
            remark = " (diverged; the floor)" * (look is floor)
            scores = runs["score"][chosen]
            hover = [
                f"{style.label}\nrun {run}: {number(score)}{remark}"
                for run, score in zip(runs["run"][chosen], scores, strict=True)
            ]
            yield Points(look, scores, heights[chosen], hover, faint=look is style and not alone)


def _note(cell: dict[Any, Any], row: int, brief: bool) -> Iterator[RowNote]:
    if failed := cell["failed"]:
        yield RowNote(row, f"×{failed}" if brief else f"{failed:,}/{cell['runs']:,} failed", ALARM)
    elif not brief:
        yield RowNote(row, f"n = {cell['n']:,}", GREY)
