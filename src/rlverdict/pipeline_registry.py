"""Kedro's entry to the pipelines."""

from kedro.pipeline import Pipeline

from rlverdict.project.context import current_request
from rlverdict.project.graph import own_pipelines, pipelines_for


def register_pipelines(package: str = "rlverdict") -> dict[str, Pipeline]:
    """Ours for the experiment in hand, and those in the `pipelines` folder of `package`."""
    return own_pipelines(package) | pipelines_for(current_request())
