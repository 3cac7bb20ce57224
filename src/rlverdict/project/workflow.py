"""The last run of each experiment, for the Workflow tab of kedro-viz.

Its own hook keeps one file for a whole project: the last command of any kind on any experiment.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.pipeline import Pipeline
from kedro_viz.integrations.kedro.run_hooks import PipelineRunStatusHook

from rlverdict.common.files import write_whole
from rlverdict.project.context import current_request
from rlverdict.project.request import Request


def _file(request: Request) -> Path:
    name = request.result_folder.path.name
    return request.options.output_dir / "05_model_input" / name / ".workflow.json"


class WorkflowHooks(PipelineRunStatusHook):
    @hook_impl
    def before_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline) -> None:
        self._events: list[dict[str, Any]] = []
        self._should_collect_events = False
        if not {"check", "report"} & set(run_params["pipeline_names"] or ()):
            super().before_pipeline_run({}, pipeline)

    def _add_event(self, event: dict[str, Any], flush: bool = False) -> None:
        self._events.append(event)
        # A refused command leaves nothing on disk.
        if flush and any(each["event"] == "after_node_run" for each in self._events):
            with suppress(OSError):
                write_whole(_file(current_request()), json.dumps(self._events).encode())


def last_run(request: Request) -> Any:
    """As kedro-viz's `/api/run-status` answers."""
    from kedro_viz.api.rest.responses import run_events

    try:
        events = json.loads(_file(request).read_bytes())
    except (FileNotFoundError, ValueError):
        return run_events.RunStatusAPIResponse()
    return run_events.transform_events_to_structured_format(events)
