"""The Kedro context that makes the graph follow `--params`.

A hook would do for `kedro run`, but kedro-viz drops hooks and would draw the default experiment.
"""

import os
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines, settings
from kedro.utils import find_kedro_project

from rlverdict.project.config_loader import ExperimentConfigLoader
from rlverdict.project.graph import parameters_for
from rlverdict.project.messages import without_traceback
from rlverdict.project.request import Request

# `register_pipelines` takes no arguments.
_request: ContextVar[Request | None] = ContextVar("request", default=None)


class ExperimentContext(KedroContext):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _request.set(self._request)
        registry = f"{self._package_name}.pipeline_registry"
        # Or it would keep the previous graph.
        pipelines.configure(registry if find_spec(registry) else "rlverdict.pipeline_registry")

    @property
    def params(self) -> dict[str, Any]:
        return super().params | parameters_for(self._request)

    @property
    def _request(self) -> Request:
        return _read(self.config_loader, self.project_path)


def current_request() -> Request:
    """The latest context's, or the default experiment's for commands that build none."""
    if request := _request.get():
        return request
    project = find_kedro_project(Path.cwd()) or Path.cwd()
    loader = ExperimentConfigLoader(
        project / settings.CONF_SOURCE, os.environ.get("KEDRO_ENV"), **settings.CONFIG_LOADER_ARGS
    )
    return _read(loader, project)


def _read(loader: Any, project: Path) -> Request:
    loader.project_path = project
    with without_traceback():
        return loader.request
