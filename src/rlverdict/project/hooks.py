"""Tells the invocation which nodes Kedro is about to run."""

import sys
from contextlib import ExitStack
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.io import CatalogProtocol, MemoryDataset
from kedro.pipeline import Pipeline

from rlverdict.common.errors import UserError
from rlverdict.project.context import checked_run, current_graph, has_begun


class InvocationHooks:
    """`kedro run` uses our session class, which opens and closes the invocation itself. A script
    or notebook gets Kedro's own, and then these hooks do."""

    def __init__(self) -> None:
        self._run = ExitStack()

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: CatalogProtocol
    ) -> None:
        self._end(KeyboardInterrupt())  # no hook follows Ctrl-C, so an earlier run may be open
        try:
            if not has_begun():
                if run_params["only_missing_outputs"]:
                    raise UserError("leave only_missing_outputs out: finished runs are reused.")
                names = run_params["pipeline_names"] or ["__default__"]
                self._run.enter_context(checked_run(names, run_params))
            _refuse_missing_inputs(pipeline, catalog)
            graph = current_graph()
            graph.invocation.begin(*(graph.groups_of(pipeline, s) for s in ("fit", "evaluate")))
        except BaseException:
            self._run.__exit__(*sys.exc_info())
            raise

    @hook_impl
    def after_pipeline_run(self) -> None:
        self._run.close()

    @hook_impl
    def on_pipeline_error(self, error: Exception) -> None:
        self._end(error)

    def _end(self, error: BaseException) -> None:
        self._run.__exit__(type(error), error, error.__traceback__)


def _refuse_missing_inputs(pipeline: Pipeline, catalog: CatalogProtocol) -> None:
    for name in sorted(pipeline.inputs()):
        dataset = catalog[name]
        if isinstance(dataset, MemoryDataset) or not dataset.exists():
            raise UserError(
                f"the chosen nodes need '{name}', which an earlier node makes. "
                "Use --to-nodes, or run the whole pipeline: finished runs are reused."
            )
