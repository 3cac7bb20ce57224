"""From a plan, and the agents fitted to it, to the result's tables."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.evaluation.nodes import evaluate, gather, record_videos
from rlverdict.pipelines.shape import TABLES, Shape


def evaluating(shape: Shape, after_fitting: bool, with_videos: bool) -> Pipeline:
    """Without the fit nodes, the stored runs are found from the plan alone."""
    nodes = [
        Node(
            evaluate,
            ["scheduler", "plan", f"params:fit.{label}", *[f"fitted_{label}"] * after_fitting],
            [f"scores_{label}", f"outcomes_{label}"],
            name=f"evaluate_{label}",
            tags=["evaluate", *label.split("__")],
        )
        for label in shape.groups
    ]
    parts = [output for node in nodes for output in node.outputs]
    inputs = ["scheduler", "experiment", "plan", *parts]
    nodes.append(Node(gather, inputs, ["result", *TABLES], name="gather"))
    if with_videos:
        inputs = ["scheduler", "plan", *parts[1::2]]
        nodes.append(Node(record_videos, inputs, "videos", name="record_videos"))
    return Pipeline(nodes)
