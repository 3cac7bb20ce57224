"""From `params:spec` to fitted agents."""

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.shape import Shape
from rlverdict.pipelines.training.nodes import (
    fit,
    fit_until_decided,
    plan_runs,
    read_experiment,
    tune,
)


def reading() -> Pipeline:
    return Pipeline([Node(read_experiment, "params:spec", "experiment", name="read_experiment")])


def tuning(shape: Shape) -> Pipeline:
    return reading() + Pipeline(
        Node(
            tune,
            ["scheduler", "experiment", f"params:tune.{label}"],
            f"tuned_{label}",
            name=f"tune_{label}",
            tags=["tune", label],
        )
        for label in shape.tuned
    )


def planning(shape: Shape) -> Pipeline:
    earlier, nodes = [f"tuned_{label}" for label in shape.tuned], []
    if shape.is_sequential:
        inputs = ["scheduler", "experiment", "params:statistics", *earlier]
        nodes.append(Node(fit_until_decided, inputs, "run_counts", name="fit_until_decided"))
        earlier.append("run_counts")
    nodes.append(Node(plan_runs, ["scheduler", "experiment", *earlier], "plan", name="plan_runs"))
    # So that `--tags ppo` and `--tags fit` bring along what their nodes need.
    tags = {"fit", *(part for label in shape.groups for part in label.split("__"))}
    return (tuning(shape) + Pipeline(nodes)).tag(tags)


def fitting(shape: Shape) -> Pipeline:
    return planning(shape) + Pipeline(
        Node(
            fit,
            ["scheduler", "plan", f"params:fit.{label}"],
            f"fitted_{label}",
            name=f"fit_{label}",
            tags=["fit", *label.split("__")],
        )
        for label in shape.groups
    )
