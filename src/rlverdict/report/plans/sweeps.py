"""How the score depends on each parameter of a sweep."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from rlverdict.common.names import slug
from rlverdict.report import scope
from rlverdict.report.charts import (
    Axis,
    Chart,
    Key,
    Line,
    Mark,
    Panel,
    PlottedEstimate,
    Points,
    Style,
)
from rlverdict.report.palette import GREY
from rlverdict.report.plans.scores import summary_mark
from rlverdict.report.words import choice, labels, setting, shorten
from rlverdict.results.metadata import AgentMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_LINK = Style("", "#bbbbbb")
_OTHERS = Style("other combinations", GREY)
_MOST_VALUES_NAMED = 16


def plan_sweeps(
    result: Result, analysis: Analysis, styles: dict[str, Style], featured: Collection[str]
) -> Iterator[Chart]:
    """Every combination is drawn, but only the `featured` ones in colour and with intervals."""
    envs = scope.leading_envs(analysis)
    score = Axis("Normalised score" if analysis.suite_envs else scope.score_name(analysis))
    summaries = scope.by_env(analysis.summary)
    rows = {env: {row["agent"]: row for row in summaries[env]} for env in envs}
    for sweep, agents in scope.sweeps(result, analysis).items():
        parameters = list(agents[0].sweep_values)
        panels = [
            Panel(
                _marks(agents, parameter, rows[env], styles, featured),
                sweep_axis(parameter, sweep_values(agents, parameter)),
                score,
                shorten(env, 60) if len(envs) > 1 else "",
            )
            for env in envs
            for parameter in parameters
        ]
        legend = [styles[agent.name] for agent in agents if agent.name in featured]
        legend += [_OTHERS] * (len(legend) < len(agents))
        order = f" In brackets: {shorten(', '.join(parameters), 60)}." * (len(parameters) > 1)
        if panels:
            yield Chart(
                key=f"sweep_{slug(sweep)}",
                section="sweeps",
                title=f"Sensitivity of {shorten(sweep, 60)}",
                caption=(
                    "Each combination's mean score. A grey line joins combinations that differ "
                    "only in the panel's parameter, whose values are spaced evenly."
                ),
                panels=panels,
                legend=[Key(style, "point") for style in legend],
                legend_title=f"Bars: mean, {scope.intervals(analysis)}.{order}",
            )


def sweep_axis(parameter: str, values: list[str]) -> Axis:
    every = math.ceil(len(values) / _MOST_VALUES_NAMED)
    names = [label * (at % every == 0) for at, label in enumerate(labels(values, 14).values())]
    return Axis(shorten(parameter), names)


def sweep_values(agents: list[AgentMetadata], parameter: str) -> list[str]:
    values = [agent.sweep_values[parameter] for agent in agents]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(map(choice, values)))


def _marks(
    agents: list[AgentMetadata],
    parameter: str,
    rows: dict[str, dict[Any, Any]],
    styles: dict[str, Style],
    featured: Collection[str],
) -> list[Mark]:
    places = {value: at for at, value in enumerate(sweep_values(agents, parameter))}
    series: dict[str, list[AgentMetadata]] = {}
    for agent in (agent for agent in agents if agent.name in rows):
        others = {key: value for key, value in agent.sweep_values.items() if key != parameter}
        series.setdefault(setting(others), []).append(agent)
    # Side by side, so that intervals do not hide each other.
    offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.5 / max(len(series), 5)
    links: list[tuple[float, float]] = []
    named: list[PlottedEstimate] = []
    plain: list[PlottedEstimate] = []
    for offset, members in zip(offsets, series.values(), strict=True):
        own = []
        for agent in members:
            at = places[choice(agent.sweep_values[parameter])] + offset
            for mark in summary_mark(rows[agent.name], "mean", styles[agent.name], "y", at):
                (named if agent.name in featured else plain).append(mark)
                own.append((at, mark.value))
        if len(own) > 1:
            links += [*sorted(own), (np.nan, np.nan)]
    # One mark for all the links and one for the plain dots, however large the grid.
    marks: list[Mark] = [Line(_LINK, *np.transpose(links[:-1]))] if links else []
    if plain:
        x, y = [each.at for each in plain], [each.value for each in plain]
        marks.append(Points(_OTHERS, x, y, [each.hover for each in plain], faint=True))
    return [*marks, *named]
