"""A result as figures, tables, a terminal summary and a web page. Nothing here writes a file."""

from typing import TYPE_CHECKING

from rlverdict.common.lazy import lazy_exports

if TYPE_CHECKING:
    from rlverdict.report.charts import Chart
    from rlverdict.report.figures import draw_chart, draw_figures
    from rlverdict.report.latex import latex_table
    from rlverdict.report.markdown import markdown_table
    from rlverdict.report.page import render_page
    from rlverdict.report.planning import plan_charts
    from rlverdict.report.plans.curves import plan_training_chart
    from rlverdict.report.plans.scores import plan_scores_chart
    from rlverdict.report.terminal import print_summary

__all__ = [
    "Chart",
    "draw_chart",
    "draw_figures",
    "latex_table",
    "markdown_table",
    "plan_charts",
    "plan_scores_chart",
    "plan_training_chart",
    "print_summary",
    "render_page",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Chart": "rlverdict.report.charts",
        "draw_chart": "rlverdict.report.figures",
        "draw_figures": "rlverdict.report.figures",
        "latex_table": "rlverdict.report.latex",
        "markdown_table": "rlverdict.report.markdown",
        "plan_charts": "rlverdict.report.planning",
        "plan_scores_chart": "rlverdict.report.plans.scores",
        "plan_training_chart": "rlverdict.report.plans.curves",
        "print_summary": "rlverdict.report.terminal",
        "render_page": "rlverdict.report.page",
    },
)
