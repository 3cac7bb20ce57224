"""From scores to verdicts."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.analysis.nodes import compute_statistics, read_source
from rlverdict.pipelines.shape import TABLES
from rlverdict.results.folder import FURTHER_TABLES


def importing() -> Pipeline:
    return Pipeline([Node(read_source, "params:spec", ["result", *TABLES], name="read_source")])


def judging() -> Pipeline:
    inputs = ["scores", "result", "earlier_results", "params:statistics", "evaluations"]
    outputs = ["analysis", "summary", "pairs", *FURTHER_TABLES]
    return Pipeline([Node(compute_statistics, inputs, outputs, name="compute_statistics")])
