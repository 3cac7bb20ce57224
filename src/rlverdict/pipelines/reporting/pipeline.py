"""From verdicts to the report."""

from collections.abc import Callable
from typing import Any

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.reporting import nodes
from rlverdict.pipelines.shape import TABLES

_DRAWN = ["analysis", "charts", "figures"]
_WRITTEN = ["report", "latex_table", "markdown_table", "result_record"]


def reporting(
    draw: Callable[..., Any] = nodes.draw_figures, write: Callable[..., Any] = nodes.write_report
) -> Pipeline:
    return Pipeline(
        [
            Node(draw, ["analysis", "result", *TABLES], ["charts", "figures"], name="draw_figures"),
            Node(write, [*_DRAWN, "result", *TABLES], _WRITTEN, name="write_report"),
        ]
    )
