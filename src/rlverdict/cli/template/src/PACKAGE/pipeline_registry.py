"""rlverdict's pipelines, and those in `pipelines/` beside this file."""

from kedro.pipeline import Pipeline

from rlverdict import pipeline_registry


def register_pipelines() -> dict[str, Pipeline]:
    return pipeline_registry.register_pipelines(__package__)
