"""How the score depends on each parameter of a sweep."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlverdict.common.names import slug
from rlverdict.experiment.facts import AgentFacts
from rlverdict.experiment.result import Result
from rlverdict.report import scope
from rlverdict.report.charts import Axis, Chart, Estimate, Key, Line, Mark, Panel, Style
from rlverdict.report.palette import agent_styles
from rlverdict.report.plans.scores import summary_mark
from rlverdict.report.words import labels, setting, shorten
from rlverdict.stats import Analysis

_LINK = Style("", "#bbbbbb")
_MOST_IN_LEGEND = 24


def sweeps(result: Result, analysis: Analysis) -> dict[str, list[AgentFacts]]:
    """The combinations of each sweep that have scores."""
    scored = set(scope.agents(analysis))
    found: dict[str, list[AgentFacts]] = {}
    for agent in result.facts.agents:
        if agent.sweep is not None and agent.name in scored:
            found.setdefault(agent.sweep, []).append(agent)
    return found


def plan_sweeps(result: Result, analysis: Analysis) -> Iterator[Chart]:
    styles, envs = agent_styles(result), scope.leading_envs(analysis)
    score = Axis("Normalised score" if analysis.suite_envs else scope.score_name(analysis))
    for sweep, agents in sweeps(result, analysis).items():
        panels = []
        for env in envs:
            summary = analysis.summary[analysis.summary["env"] == env]
            rows = {row["agent"]: row for row in summary.to_dict("records")}
            for parameter in agents[0].sweep_values:
                values = sweep_values(agents, parameter)
                marks = _marks(agents, parameter, values, rows, styles)
                x = Axis(shorten(parameter), list(labels(values, 14).values()))
                panels.append(Panel(marks, x, score, shorten(env, 60) if len(envs) > 1 else ""))
        named = agents if len(agents) <= _MOST_IN_LEGEND else []
        parameters = list(agents[0].sweep_values)
        order = f" In brackets: {shorten(', '.join(parameters), 60)}."
        key = order if named and len(parameters) > 1 else ""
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
                legend=[Key(styles[agent.name], "point") for agent in named],
                legend_title=f"Bars: mean, {scope.intervals(analysis)}.{key}",
            )


def sweep_values(agents: list[AgentFacts], parameter: str) -> list[str]:
    values = [agent.sweep_values[parameter] for agent in agents]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(map(setting, values)))


def _marks(
    agents: list[AgentFacts],
    parameter: str,
    values: list[str],
    rows: dict[str, dict[Any, Any]],
    styles: dict[str, Style],
) -> list[Mark]:
    series: dict[str, list[AgentFacts]] = {}
    for agent in (agent for agent in agents if agent.name in rows):
        others = {key: value for key, value in agent.sweep_values.items() if key != parameter}
        series.setdefault(setting(others), []).append(agent)
    # Side by side, so that intervals do not hide each other.
    offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.5 / max(len(series), 5)
    lines: list[Mark] = []
    estimates: list[Estimate] = []
    for offset, members in zip(offsets, series.values(), strict=True):
        own: list[Estimate] = []
        for agent in members:
            at = values.index(setting(agent.sweep_values[parameter])) + offset
            own += summary_mark(rows[agent.name], "mean", styles[agent.name], "y", at)
        own.sort(key=lambda estimate: estimate.at)
        if len(own) > 1:
            lines.append(Line(_LINK, [each.at for each in own], [each.value for each in own]))
        estimates += own
    return [*lines, *estimates]
