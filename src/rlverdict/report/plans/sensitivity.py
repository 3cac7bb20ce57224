"""An off-policy sweep, one parameter at a time, with the others held at the chosen values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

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
from rlverdict.report.palette import ALARM, agent_styles
from rlverdict.report.plans.scores import summary_mark
from rlverdict.report.plans.sweeps import sweep_axis, sweep_values
from rlverdict.report.words import choice, shorten
from rlverdict.results.metadata import AgentMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_LOST = Style("runs diverged or failed", ALARM, marker="x")


def plan_sensitivity(
    reported: Result, whole: Result, analysis: Analysis, chosen: Mapping[tuple[str, str], str]
) -> Iterator[Chart]:
    """`whole` and `analysis` cover every combination. `chosen` names the best for each agent of
    `reported` and each environment."""
    styles, grids = agent_styles(reported), scope.sweeps(whole, analysis)
    metadata = {agent.name: agent for agent in whole.metadata.agents}
    rows = {(row["agent"], row["env"]): row for row in analysis.summary.to_dict("records")}
    for parameter in dict.fromkeys(key for grid in grids.values() for key in grid[0].sweep_values):
        owners = {name: grid for name, grid in grids.items() if parameter in grid[0].sweep_values}
        values = sweep_values([agent for grid in owners.values() for agent in grid], parameter)
        x = sweep_axis(parameter, values)
        panels = []
        for env in scope.envs(analysis):
            series = {
                styles[name]: {
                    values.index(choice(agent.sweep_values[parameter])): rows[agent.name, env]
                    for agent in _neighbours(metadata[chosen[name, env]], grid, parameter)
                }
                for name, grid in owners.items()
            }
            y = Axis(scope.score_name(analysis))
            panels.append(Panel(list(_marks(series)), x, y, shorten(env, 60)))
        has_losses = any(isinstance(mark, Points) for panel in panels for mark in panel.marks)
        legend = [*(styles[name] for name in owners), *[_LOST] * has_losses]
        yield Chart(
            key=f"sensitivity_{slug(parameter)}",
            section="sweeps",
            title=f"Sensitivity to {shorten(parameter, 60)}",
            caption=(
                "The mean score over all runs, with the other parameters held at their chosen "
                "values. The values are spaced evenly. Some of these runs made the choice, so the "
                "peak is a little too high. A combination that lost a run has a cross for a mean."
            ),
            panels=panels,
            legend=[Key(style, "point") for style in legend],
            legend_title=f"Bars: mean, {scope.intervals(analysis)}.",
        )


def _neighbours(
    best: AgentMetadata, grid: list[AgentMetadata], parameter: str
) -> list[AgentMetadata]:
    def others(agent: AgentMetadata) -> str:
        return repr({**agent.sweep_values, parameter: None})

    return [agent for agent in grid if others(agent) == others(best)]


def _marks(series: dict[Style, dict[int, dict[Any, Any]]]) -> Iterator[Mark]:
    lowest = math.inf
    lost: list[tuple[float, str]] = []
    for place, (style, rows) in enumerate(series.items()):
        offset = (place - (len(series) - 1) / 2) * 0.5 / max(len(series), 4)
        own: list[PlottedEstimate] = []
        for at, row in sorted(rows.items()):
            if row["survivors_only"]:
                lost.append((at + offset, f"{style.label}\n{row['failed']} of {row['runs']} lost"))
            else:
                own += summary_mark(row, "mean", style, "y", at + offset)
        if len(own) > 1:
            yield Line(style, [each.at for each in own], [each.value for each in own])
        yield from own
        lowest = min([lowest, *(end for each in own for end in (each.value, each.low))])
    if lost:
        height = lowest - 0.05 * abs(lowest) if math.isfinite(lowest) else 0
        yield Points(_LOST, [at for at, _ in lost], [height] * len(lost), [t for _, t in lost])
