"""The check pipeline."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.check.nodes import check, check_source


def checking() -> Pipeline:
    return Pipeline([Node(check, ["scheduler", "params:spec"], "rehearsals", name="check")])


def checking_source() -> Pipeline:
    return Pipeline([Node(check_source, "params:spec", None, name="check_source")])
