"""The report pipeline. Its datasets are its own, so it can run beside any other command."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.partial.nodes import gather_finished, judge_finished, write_partial_report


def reporting_so_far() -> Pipeline:
    result, judged = "partial_result", ["partial_analysis", "partial_charts", "partial_figures"]
    steps = [
        (gather_finished, ["scheduler", "params:spec"], [result, "partial_scores"]),
        (judge_finished, [result, "params:statistics"], judged),
        (write_partial_report, [result, *judged], "partial_report"),
    ]
    return Pipeline(Node(step, *ends, name=step.__name__) for step, *ends in steps)  # type: ignore[arg-type]
