"""Tells the invocation which nodes Kedro is about to run."""

from kedro.framework.hooks import hook_impl
from kedro.io import CatalogProtocol, MemoryDataset
from kedro.pipeline import Pipeline

from rlverdict.common.errors import UserError
from rlverdict.pipelines.project import current_graph


class InvocationHooks:
    @hook_impl
    def before_pipeline_run(self, pipeline: Pipeline, catalog: CatalogProtocol) -> None:
        for name in sorted(pipeline.inputs()):
            dataset = catalog[name]
            if isinstance(dataset, MemoryDataset) or not dataset.exists():
                raise UserError(
                    f"the chosen nodes need '{name}', which an earlier node makes. "
                    "Use --to-nodes, or run the whole pipeline: finished runs are reused."
                )
        graph = current_graph()
        graph.invocation.begin(*(graph.groups_of(pipeline, stage) for stage in ("fit", "evaluate")))
