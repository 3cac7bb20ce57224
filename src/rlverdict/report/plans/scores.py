"""Every run's score, beside the mean and its interval."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.experiment.result import Result
from rlverdict.report import scope
from rlverdict.report.charts import Axis, Chart, Estimate, Mark, Panel, Points, RowNote, Style
from rlverdict.report.palette import ALARM, GREY, agent_styles
from rlverdict.report.tables.table import estimate
from rlverdict.report.words import labels, number
from rlverdict.stats import Analysis

_GOLDEN_RATIO = 0.618034
_MOST_DOTS = 200


def plan_scores_chart(result: Result, analysis: Analysis) -> Chart:
    """The chart `scores`: a panel for each environment."""
    styles, cells = agent_styles(result), scope.cells(analysis)
    rows = {agent: row for row, agent in enumerate(scope.agents(analysis))}
    names = Axis(categories=[styles[agent].label for agent in rows])
    runs = dict(iter(analysis.scores.groupby(["agent", "env"])))
    summaries = dict(iter(cells.groupby("env")))
    titles = labels(scope.envs(analysis), 60)
    name = scope.score_name(analysis)
    label = "Normalised score" if result.facts.normalised else name
    label += " (lower is better)" * analysis.settings.lower_is_better
    panels = []
    for env, title in titles.items():
        marks: list[Mark] = []
        summary = summaries[env]
        for cell in summary.to_dict("records"):
            agent = cell["agent"]
            marks += _runs(runs[agent, env], styles[agent], rows[agent], cell["n"] == 1)
            if cell["n"] > 1:
                marks += summary_mark(cell, "mean", styles[agent], "x", rows[agent] + 0.2)
            marks += _note(cell, rows[agent], brief=len(titles) > 1)
        panels.append(Panel(marks, Axis(label, hidden=not summary["n"].any()), names, title))

    legend = f"Dots: runs. Bars: mean, {scope.intervals(analysis)}."
    caption = (
        f"Each faint dot is one run; below them is their mean with its {scope.level(analysis)} "
        "interval. Judge by the verdicts, not by whether intervals overlap."
    )
    if cells["n"].max() < 2:
        legend, caption = "Dots: single runs.", "Each dot is a single run, which has no interval."
    title = f"{name} of every run"
    if max(own["score"].count() for own in runs.values()) > _MOST_DOTS:
        title = f"{name} of the runs"
        legend += f" At most {_MOST_DOTS} runs each, at even ranks from lowest to highest."
    if cells["failed"].any():
        legend += " ×: failed runs." * (len(titles) > 1)
        caption += " Failed runs are counted in red and have no dot"
        floored = analysis.scores["score"][analysis.scores["status"] != "ok"].notna().any()
        caption += ", except that a red cross is a diverged run at the floor." if floored else "."
    return Chart("scores", "scores", title, caption, panels, legend_title=legend)


def summary_mark(
    row: dict[Any, Any], name: str, style: Style, axis: Any, at: float
) -> Iterator[Estimate]:
    """The figure `name` of a row of the summary, if it has one."""
    if not np.isnan(row[name]):
        hover = f"{style.label}\n{estimate(row, name)}, n = {row['n']}"
        yield Estimate(style, axis, at, row[name], row[f"{name}_low"], row[f"{name}_high"], hover)


def _runs(runs: pd.DataFrame, style: Style, row: int, alone: bool) -> Iterator[Points]:
    runs = runs.dropna(subset="score")
    if len(runs) > _MOST_DOTS:
        ranks = np.linspace(0, len(runs) - 1, _MOST_DOTS).round().astype(int)
        runs = runs.iloc[np.sort(np.argsort(runs["score"].to_numpy())[ranks])]
    scores, names, ok = runs["score"].to_numpy(), runs["run"].to_numpy(), runs["status"] == "ok"
    # Spread evenly but without a pattern, so that tied runs can be counted.
    heights = row - 0.34 * ((np.arange(len(runs)) * _GOLDEN_RATIO + 0.5) % 1) * (not alone)
    floor = Style(style.label, ALARM, marker="x")
    for look, chosen in ((style, ok.to_numpy()), (floor, ~ok.to_numpy())):
        if chosen.any():
            remark = " (diverged; the floor)" * (look is floor)
            hover = [
                f"{style.label}\nrun {run}: {number(score)}{remark}"
                for run, score in zip(names[chosen], scores[chosen], strict=True)
            ]
            yield Points(
                look, scores[chosen], heights[chosen], hover, faint=look is style and not alone
            )


def _note(cell: dict[Any, Any], row: int, brief: bool) -> Iterator[RowNote]:
    if failed := cell["failed"]:
        yield RowNote(row, f"×{failed}" if brief else f"{failed:,}/{cell['runs']:,} failed", ALARM)
    elif not brief:
        yield RowNote(row, f"n = {cell['n']:,}", GREY)
