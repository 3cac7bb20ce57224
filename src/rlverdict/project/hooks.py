"""Opens a command before Kedro's nodes run, and closes it after them."""

from contextlib import ExitStack
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.pipeline import Node, Pipeline

from rlverdict.project.command import KedroCommand
from rlverdict.project.context import current_request
from rlverdict.project.selection import chosen_pipeline


class CommandHooks:
    def __init__(self) -> None:
        self._open = ExitStack()

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: Any
    ) -> None:
        # In a notebook no hook follows Ctrl-C, so an earlier command may be open.
        self.close(KeyboardInterrupt())
        request = current_request()
        stage = chosen_pipeline(run_params["pipeline_names"] or ["__default__"], request)
        self._command = KedroCommand(request, stage, pipeline, catalog)
        self._open.enter_context(self._command.running())

    @hook_impl
    def before_node_run(self, node: Node, inputs: dict[str, Any]) -> dict[str, Any] | None:
        return self._command.before(node, inputs)

    @hook_impl
    def after_node_run(self, node: Node, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._command.after(node, inputs, outputs)

    @hook_impl
    def after_pipeline_run(self) -> None:
        self._open.close()

    @hook_impl
    def on_pipeline_error(self, error: Exception) -> None:
        self.close(error)

    def close(self, error: BaseException) -> None:
        self._open.__exit__(type(error), error, error.__traceback__)
