"""The offpolicy pipeline."""

from collections.abc import Callable, Collection
from typing import Any

from kedro.pipeline import Node, Pipeline

from rlverdict.pipelines.offpolicy import nodes
from rlverdict.pipelines.reporting.pipeline import reporting
from rlverdict.pipelines.shape import TABLES
from rlverdict.pipelines.training.pipeline import reading


def studying(objectives: Collection[str]) -> Pipeline:
    stages = [
        _stage(nodes.record_experience, [], "experience"),
        _stage(nodes.learn, ["experience"], "policies"),
    ]
    if "episodic" in objectives:
        scoring = _stage(nodes.evaluate_episodic, ["policies"], "episodic_performance")
        stages.append(scoring.tag(["evaluate", "episodic"]))
    if "excursions" in objectives:
        inputs = ["policies", "excursion_starts"]
        scoring = _stage(nodes.evaluate_excursions, inputs, "excursions_performance")
        stages.append(_stage(nodes.record_excursion_starts, [], "excursion_starts"))
        stages.append(scoring.tag(["evaluate", "excursions"]))
    performances = [f"{objective}_performance" for objective in objectives]
    stages.append(_stage(nodes.choose, ["policies", *performances], ["result", *TABLES]))
    inputs, outputs = ["scores", "result", "params:statistics"], ["analysis", "summary", "pairs"]
    stages.append(Node(nodes.compute_statistics, inputs, outputs, name="compute_statistics"))
    return reading() + Pipeline(stages) + reporting(nodes.draw_figures, nodes.write_report)


def _stage(function: Callable[..., Any], inputs: list[str], outputs: str | list[str]) -> Node:
    return Node(function, ["scheduler", "experiment", *inputs], outputs, name=function.__name__)
