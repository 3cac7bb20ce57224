"""Every chart that a result has the data for."""

from rlverdict.experiment.result import Result
from rlverdict.report.charts import Chart
from rlverdict.report.plans.curves import plan_curves
from rlverdict.report.plans.pairs import plan_pairs
from rlverdict.report.plans.policies import plan_policies
from rlverdict.report.plans.scores import plan_scores_chart
from rlverdict.report.plans.suite import plan_suite
from rlverdict.report.plans.sweeps import plan_sweeps
from rlverdict.report.plans.tuning import plan_tuning
from rlverdict.stats import Analysis


def plan_charts(result: Result, analysis: Analysis) -> list[Chart]:
    """Descriptions for `draw_figures` and `render_page`. `scores` is always among them."""
    return [
        plan_scores_chart(result, analysis),
        *plan_suite(result, analysis),
        *plan_curves(result, analysis),
        *plan_pairs(result, analysis),
        *plan_policies(result),
        *plan_tuning(result, analysis),
        *plan_sweeps(result, analysis),
    ]
