"""Policies and their values on environments that are grids."""

from collections.abc import Iterator

import numpy as np

from rlverdict.common.names import slug
from rlverdict.report.charts import Axis, Cells, Chart, ColourScale, Panel
from rlverdict.report.palette import VIRIDIS, agent_styles
from rlverdict.report.words import shorten
from rlverdict.results.metadata import GridPolicy
from rlverdict.results.tables import Result

_ARROWS = {"left": "←", "right": "→", "up": "↑", "down": "↓"}
_LONGEST_SIDE_WITH_ARROWS = 30
_MOST_GRIDS = 12


def plan_policies(result: Result) -> Iterator[Chart]:
    styles = agent_styles(result)
    by_env: dict[str, dict[str, GridPolicy]] = {}
    for cell in result.metadata.cells:
        if cell.grid_policy is not None:
            by_env.setdefault(cell.env, {})[cell.agent] = cell.grid_policy
    for env, policies in list(by_env.items())[:_MOST_GRIDS]:
        values = np.array([policy.values for policy in policies.values()], dtype=float)
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        # Values that hardly differ must not span the whole range of colours.
        low = min(low, high - (0.01 * max(abs(low), abs(high)) or 1))
        scale = ColourScale(VIRIDIS, low, high, "Expected return")
        side = max(values.shape[1:])
        arrows = "Arrows are its actions; a cell without one is terminal."
        if side > _LONGEST_SIDE_WITH_ARROWS:
            arrows = "The grid is too large for arrows."
        yield Chart(
            key="policies" if len(by_env) == 1 else f"policies_{slug(env)}",
            section="policies",
            title=f"Policies on {shorten(env, 60)}",
            caption=(
                "The policy of each agent's first run at the start of an episode; other runs may "
                f"differ. Colour is its exact return from each cell, and walls are grey. {arrows}"
            ),
            panels=[
                _panel(styles[agent].label, policies[agent], scale)
                for agent in styles
                if agent in policies
            ],
            legend_title=f"Only the first {_MOST_GRIDS} grids are drawn."
            * (len(by_env) > _MOST_GRIDS),
            colour_bar=scale,
        )


def _panel(title: str, policy: GridPolicy, scale: ColourScale) -> Panel:
    values = np.array(policy.values, dtype=float)
    side = max(values.shape)
    arrows = []
    if side <= _LONGEST_SIDE_WITH_ARROWS:
        arrows = [[_ARROWS.get(action or "", "") for action in row] for row in policy.actions]
    cells = Cells(values, scale, arrows, text_size=min(9, 130 / side))
    return Panel([cells], Axis(hidden=True), Axis(hidden=True), title)
