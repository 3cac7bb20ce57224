"""Kedro's entry to the pipelines."""

from kedro.pipeline import Pipeline

from rlverdict.project.context import current_graph


def register_pipelines() -> dict[str, Pipeline]:
    return current_graph().pipelines()
