"""Figures of the metrics, and of a grid's effects and gains."""

import math
from collections.abc import Iterator
from typing import Any

from rlverdict.common.names import slug
from rlverdict.report import scope
from rlverdict.report.charts import (
    Axis,
    Chart,
    Key,
    Mark,
    Panel,
    PlottedEstimate,
    ReferenceLine,
    RowNote,
    Style,
)
from rlverdict.report.palette import ALARM, GREY, GUIDE, agent_styles
from rlverdict.report.plans.scores import run_dots, summary_mark
from rlverdict.report.tables.further import GAINS, metric_name
from rlverdict.report.words import labels, shorten, with_interval
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.grids import BY

Row = dict[Any, Any]

_MOST_TERMS = 24
_VERDICTS = {
    "better": Style("better", "#1b7837"),
    "worse": Style("worse", "#762a83", marker="square"),
    "undecided": Style("undecided", GREY, marker="diamond"),
}
_GAIN = Style("gain", "#0072b2")


def plan_metrics(result: Result, analysis: Analysis) -> Iterator[Chart]:
    styles, places = agent_styles(result), {a: at for at, a in enumerate(scope.agents(analysis))}
    names = Axis(categories=[styles[agent].label for agent in places])
    for name, rows in scope.by_metric(analysis, analysis.metric_summary).items():
        scored = analysis.metric_scores.dropna(subset="score")
        runs = scored[scored["metric"] == name].groupby(["agent", "env"])
        panels = []
        for env, title in labels((row["env"] for row in rows), 60).items():
            marks: list[Mark] = []
            for row in (row for row in rows if row["env"] == env):
                style, at = styles[row["agent"]], float(places[row["agent"]])
                if (row["agent"], env) in runs.indices:
                    own = runs.get_group((row["agent"], env))[["run", "status", "score"]]
                    marks += run_dots(own.to_records(index=False), style, at, len(own) == 1)
                    at += 0.2
                marks += summary_mark(row, "mean", style, "x", at)
            panels.append(
                Panel(marks, Axis(metric_name(result, analysis, name, env)), names, title)
            )
        dots = "Dots: runs. " * any(row["env"] in scope.envs(analysis) for row in rows)
        yield Chart(
            key=f"metric_{slug(name)}",
            section="metrics",
            title=shorten(name, 60),
            caption="Judge by the verdicts, not by whether intervals overlap.",
            panels=panels,
            legend_title=f"{dots}Bars: mean, {scope.intervals(analysis)}.",
        )


def plan_grids(analysis: Analysis) -> Iterator[Chart]:
    effects, gains = (scope.leading(analysis, t) for t in (analysis.effects, analysis.sensitivity))
    score = "normalised score" if analysis.suite_envs else "score"
    for grid in dict.fromkeys(row["agent"] for row in effects):
        terms = [row | {"name": _term(row)} for row in effects if row["agent"] == grid]
        for key, title, is_interaction, caption in (
            (
                "effects",
                "Main effects",
                False,
                "A level's mean score less that of the first, averaged over the other settings.",
            ),
            (
                "interactions",
                "Interactions",
                True,
                "How much the effect of one setting changes with the other. At 0 they add up.",
            ),
        ):
            if rows := [row for row in terms if (BY in row["term"]) == is_interaction]:
                yield _chart(analysis, key, title, caption, rows, f"Change in {score}")
        if rows := [row | {"name": GAINS[row["measure"]]} for row in gains if row["agent"] == grid]:
            caption = "What choosing a combination gains, on runs that had no say in the choice."
            yield _chart(analysis, "gains", "Gains from tuning", caption, rows, f"Gain in {score}")


def _term(row: Row) -> str:
    parts = zip(row["term"].split(BY), row["levels"].split("; "), strict=False)
    return BY.join(f"{factor} {levels}" for factor, levels in parts)


def _chart(
    analysis: Analysis, key: str, title: str, caption: str, rows: list[Row], x_label: str
) -> Chart:
    """A row of the figure for each `name`, and a panel for each environment."""
    grid, every = rows[0]["agent"], labels((row["name"] for row in rows), 48)
    places = {name: at for at, name in enumerate(list(every)[:_MOST_TERMS])}
    envs, panels, used = labels((row["env"] for row in rows), 60), [], set()
    for env, heading in envs.items():
        marks: list[Mark] = [ReferenceLine(GUIDE, "x", 0)]
        for row in (row for row in rows if row["env"] == env and row["name"] in places):
            at, figures = places[row["name"]], (row["estimate"], row["low"], row["high"])
            if math.isnan(figures[0]):
                marks.append(RowNote(at, "withheld", ALARM))
                continue
            used.add(style := _VERDICTS.get(row.get("verdict", ""), _GAIN))
            hover = f"{every[row['name']]}\n{with_interval(*figures)}"
            marks.append(PlottedEstimate(style, "x", at, *figures, hover))
        names = Axis(categories=[every[name] for name in places])
        panels.append(Panel(marks, Axis(x_label), names, heading * (len(envs) > 1)))
    rest = f" The first {len(places)} of {len(every):,} terms." * (len(places) < len(every))
    return Chart(
        key=f"{key}_{slug(grid)}",
        section="sweeps",
        title=f"{title} in {shorten(grid, 60)}",
        caption=caption,
        panels=panels,
        legend=[Key(style, "point") for style in _VERDICTS.values() if style in used],
        legend_title=f"Bars: {scope.intervals(analysis)}.{rest}",
    )
