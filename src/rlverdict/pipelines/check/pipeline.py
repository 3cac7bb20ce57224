"""The check pipeline."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.check.nodes import check


def checking() -> Pipeline:
    return Pipeline([Node(check, ["scheduler", "params:spec"], "rehearsals", name="check")])
