"""The Kedro classes that make the graph and the catalog follow `--params`.

A hook would do for `kedro run`, but kedro-viz drops hooks and would draw the default experiment.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import click
from kedro.config import MissingConfigException, OmegaConfigLoader
from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines, settings
from kedro.framework.session import KedroSession
from kedro.io import DatasetError
from kedro.runner import SequentialRunner
from kedro.utils import find_kedro_project
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from rlverdict.common.errors import UserError
from rlverdict.pipelines.offpolicy import OffPolicyInvocation
from rlverdict.project.command import Invocation
from rlverdict.project.graph import Graph
from rlverdict.project.request import Request, read_request
from rlverdict.project.selection import check_selection, chosen_pipeline

_INTERRUPTED = 130
_current: "Graph | None" = None
_running: "Graph | None" = None


class ExperimentConfigLoader(OmegaConfigLoader):
    """Gives the catalog two globals: `output_dir`, and the experiment's `folder` name."""

    project_path = Path()

    @cached_property
    def request(self) -> Request:
        envs = dict.fromkeys((self.env or self.default_run_env, self.base_env))
        folders = [Path(self.conf_source, env, "experiments") for env in envs]
        try:
            parameters = self["parameters"]
        except MissingConfigException as error:
            raise UserError(f"{error}. Check --env and --conf-source.") from None
        except (OmegaConfBaseException, YAMLError) as error:
            raise UserError(f"--params or parameters.yml: {error}") from None
        return read_request(parameters, folders, self.project_path)

    def __getitem__(self, key: str) -> dict[str, Any]:
        if key == "catalog":
            self["globals"] = self._globals | {
                "output_dir": self.request.options.output_dir.as_posix(),
                "folder": self.request.result_folder.path.name,
            }
            self._globals_oc = None
        return super().__getitem__(key)


class ExperimentContext(KedroContext):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        global _current
        super().__init__(*args, **kwargs)
        _current = _graph_of(self.config_loader, self.project_path)
        pipelines.configure("rlverdict.pipeline_registry")  # or it would keep the previous graph


def current_graph() -> Graph:
    """The latest context's graph, or the default experiment's for commands that build none."""
    if _current is not None:
        return _current
    project = find_kedro_project(Path.cwd()) or Path.cwd()
    loader = ExperimentConfigLoader(
        project / settings.CONF_SOURCE, os.environ.get("KEDRO_ENV"), **settings.CONFIG_LOADER_ARGS
    )
    return _graph_of(loader, project)


def _graph_of(loader: Any, project: Path) -> Graph:
    loader.project_path = project
    with _without_traceback():
        kind = Invocation if loader.request.offpolicy is None else OffPolicyInvocation
        return Graph(kind(loader.request))


class ExperimentSession(KedroSession):
    """Wraps the whole run, which hooks cannot: none is called after Ctrl-C."""

    _context: KedroContext | None = None

    def load_context(self) -> KedroContext:
        self._context = self._context or super().load_context()
        return self._context

    def run(self, pipeline_name: str | None = None, **options: Any) -> dict[str, Any]:  # type: ignore[override]
        given = [pipeline_name] if pipeline_name else options.pop("pipeline_names", None)
        names = given or ["__default__"]
        _refuse_repeated_params()
        self._context = None
        self.load_context()
        # Finished runs are always reused, and a file's existence does not show that it is current.
        options["only_missing_outputs"] = False
        runner = options.get("runner")
        with _without_traceback():
            if runner is not None and not isinstance(runner, SequentialRunner):
                raise UserError("leave --runner out: --params n_jobs=N spreads runs over cores.")
            with checked_run(names, options):
                return super().run(pipeline_names=names, **options)


def _refuse_repeated_params() -> None:
    """Kedro keeps only the last, so that the wrong experiment might run without a word."""
    if sum(word.partition("=")[0] == "--params" for word in sys.argv) > 1:
        raise click.UsageError("give --params once, with commas: --params experiment=a,n_fit=20")


@contextmanager
def checked_run(names: list[str], selection: Mapping[str, Any]) -> Iterator[None]:
    global _running
    graph = current_graph()
    pipeline = chosen_pipeline(names, graph.invocation)
    check_selection(pipelines[pipeline], selection)
    _running = graph
    with graph.invocation.running(pipeline):
        yield


def has_begun() -> bool:
    """Whether the latest context's run is already inside `checked_run`."""
    return _running is current_graph()


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        is_forced = _current is not None and _current.invocation.request.retrain
        command = "The same command, without retrain," if is_forced else "The same command"
        stop = click.ClickException(f"interrupted. {command} goes on from here.")
        stop.exit_code = _INTERRUPTED  # type: ignore[misc]
        raise stop from None
    except UserError as error:
        raise click.ClickException(str(error)) from error
    except (OSError, DatasetError) as error:
        cause: BaseException | None = error
        while isinstance(cause, DatasetError):
            cause = cause.__cause__
        if not isinstance(cause, OSError):
            raise
        problem = f"{cause.filename or 'output_dir'}: {cause.strerror or cause}."
        raise click.ClickException(
            f"{problem} Finished runs are kept; fix it and rerun."
        ) from error
