"""The session behind `kedro run`."""

import sys
from collections.abc import Mapping
from typing import Any

import click
from kedro.framework.cli.utils import _split_params
from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines, settings
from kedro.framework.session import KedroSession
from kedro.pipeline import Pipeline
from kedro.runner import SequentialRunner

from rlverdict.common.errors import UserError
from rlverdict.engine.launchers.base import Unfinished
from rlverdict.project.context import current_request
from rlverdict.project.hooks import CommandHooks
from rlverdict.project.messages import without_traceback
from rlverdict.project.selection import FILTERS, chosen_nodes, chosen_pipeline
from rlverdict.project.stamps import is_from_release_1
from rlverdict.project.unfinished import refuse_what_cannot_be_split, say_how_to_go_on


class ExperimentSession(KedroSession):
    """Wraps the whole run, which hooks cannot: none is called after Ctrl-C."""

    _context: KedroContext | None = None

    @classmethod
    def create(cls, *args: Any, **kwargs: Any) -> KedroSession:
        """Kedro lets `--params` replace all the `params` of a `--config` file. Here they merge."""
        command = click.get_current_context(silent=True)
        if command and (in_file := (command.default_map or {}).get("params")):
            layers = _split_params(command, command.command, in_file), kwargs.get("runtime_params")
            merged: dict[str, Any] = {}
            kwargs["runtime_params"] = merged
            for layer in filter(None, layers):
                _lay_over(merged, layer)
        return super().create(*args, **kwargs)

    def load_context(self) -> KedroContext:
        self._context = self._context or super().load_context()
        return self._context

    def run(self, pipeline_name: str | None = None, **options: Any) -> dict[str, Any]:  # type: ignore[override]
        given = [pipeline_name] if pipeline_name else options.pop("pipeline_names", None)
        names = given or ["__default__"]
        _refuse_repeated_params()
        self._context = None
        self.load_context()
        request, runner = current_request(), options.get("runner")
        with without_traceback(bool(request.retrain)):
            if runner is not None and not isinstance(runner, SequentialRunner):
                raise UserError("leave --runner out: --params n_jobs=N spreads runs over cores.")
            refuse_what_cannot_be_split(request, chosen_pipeline(names, request))
            whole = Pipeline([pipelines[name] for name in names])
            chosen = chosen_nodes(whole, options)
            if len(chosen.nodes) < len(whole.nodes) and is_from_release_1(request):
                # Its outputs have no stamps, so the nodes before the chosen ones run once more.
                needed = whole.to_nodes(*(node.name for node in chosen.nodes))
                options |= dict.fromkeys(FILTERS) | {"node_names": [n.name for n in needed.nodes]}
            try:
                return super().run(pipeline_names=names, **options)
            except BaseException as error:
                for hooks in settings.HOOKS:
                    if isinstance(hooks, CommandHooks):
                        hooks.close(error)
                if not isinstance(error, Unfinished):
                    raise
                say_how_to_go_on(error, request)
                return {}


def _lay_over(merged: dict[str, Any], layer: Mapping[str, Any], parent: str = "") -> None:
    for dotted, value in layer.items():
        key, _, rest = str(dotted).partition(".")
        value = {rest: value} if rest else value
        if not isinstance(value, Mapping):
            merged[key] = value
        elif isinstance(merged.setdefault(key, {}), dict):
            _lay_over(merged[key], value, f"{parent}{key}.")
        else:
            raise click.UsageError(
                f"--config sets {parent}{key} to {merged[key]}, and --params sets a part of it. "
                "Give both in one place, as a mapping."
            )


def _refuse_repeated_params() -> None:
    """Kedro keeps only the last, so that the wrong experiment might run without a word."""
    if sum(word.partition("=")[0] == "--params" for word in sys.argv) > 1:
        raise click.UsageError("give --params once, with commas: --params experiment=a,n_fit=20")
