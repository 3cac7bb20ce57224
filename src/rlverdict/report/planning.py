"""Every chart that a result has the data for."""

import math
from collections.abc import Iterator
from dataclasses import replace

from rlverdict.report.charts import Chart
from rlverdict.report.featured import featured
from rlverdict.report.palette import agent_styles
from rlverdict.report.plans.curves import plan_curves
from rlverdict.report.plans.further import plan_grids, plan_metrics
from rlverdict.report.plans.pairs import plan_pairs
from rlverdict.report.plans.policies import plan_policies
from rlverdict.report.plans.scores import plan_scores_chart
from rlverdict.report.plans.suite import plan_suite
from rlverdict.report.plans.sweeps import plan_sweeps
from rlverdict.report.plans.tuning import plan_tuning
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_MOST_PANELS = 60
_MOST_PANELS_A_SHEET = 30


def plan_charts(result: Result, analysis: Analysis) -> list[Chart]:
    """Descriptions for `draw_figures` and `render_page`. `scores` is always among them."""
    few = featured(result, analysis)
    of_agents = [
        plan_scores_chart(few.result, few.analysis),
        *plan_suite(few.result, few.analysis),
        *plan_curves(few.result, few.analysis),
        *plan_pairs(few.result, few.analysis),
        *plan_metrics(few.result, few.analysis),
        *plan_policies(few.result),
    ]
    charts = [
        *(_remarked(chart, few.remark) for chart in of_agents),
        *plan_tuning(few.result, analysis),
        *plan_sweeps(result, analysis, agent_styles(few.result), set(few.analysis.scores["agent"])),
        *plan_grids(analysis),
    ]
    if partial := result.metadata.partial:
        charts = [_remarked(chart, f"Partial: {partial}.") for chart in charts]
    return [sheet for chart in charts for sheet in _sheets(chart)]


def _remarked(chart: Chart, remark: str) -> Chart:
    """The remark stands in the figure itself, which may be shown without its caption."""
    return replace(chart, legend_title=f"{chart.legend_title} {remark}".strip())


def _sheets(chart: Chart) -> Iterator[Chart]:
    """The chart in parts that each fit a page of a paper."""
    panels = chart.panels[:_MOST_PANELS]
    if len(panels) < len(chart.panels):
        remark = f"Only the first {len(panels)} of {len(chart.panels):,} panels are drawn."
        chart = _remarked(chart, remark)
    parts = math.ceil(len(panels) / _MOST_PANELS_A_SHEET)
    size = math.ceil(len(panels) / parts)
    for part in range(parts):
        yield replace(
            chart,
            # No slug has two underscores in a row, so this is never another chart's key.
            key=f"{chart.key}__{part + 1}" if part else chart.key,
            title=f"{chart.title} ({part + 1} of {parts})" if parts > 1 else chart.title,
            panels=panels[part * size : (part + 1) * size],
        )
