"""The life cycle that pipelines, `AgentStats` and off-policy studies share.

A command checks its request, which changes nothing on disk, then calls `lock` and `track`, and
then works. However it ends, workers save and stop, MLflow gets the true status, and it unlocks.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from typing import Any

from rlverdict.common.files import locked
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.base import Unfinished
from rlverdict.engine.launchers.signals import interrupt, on_interrupt
from rlverdict.engine.scheduler import Scheduler
from rlverdict.lifecycle.progress import ProgressBar, plain_console
from rlverdict.lifecycle.status import StatusFile
from rlverdict.results.folder import ResultFolder
from rlverdict.results.status import status_path
from rlverdict.tracking.tracker import Tracker


class Command:
    def __init__(self, scheduler: Scheduler, bar: ProgressBar, held: ExitStack) -> None:
        self.scheduler, self.console, self._held = scheduler, bar.console, held
        self.tracker: Tracker | None = None
        self._status_file: StatusFile | None = None
        self.has_failures = False

    def lock(self, result: ResultFolder, stage: str) -> None:
        waiting = cache(
            lambda: self.scheduler.remark("Waiting for another command on this result.")
        )
        self._held.enter_context(locked(result.lock_path, waiting))
        result.metadata()  # refuses a newer format before any work is done
        path = status_path(self.scheduler.options.output_dir, result.path.name)
        self._status_file = StatusFile(path, stage)
        self.scheduler.listeners.append(self._status_file)

    def track(self, name: str, stage: str, settings: Mapping[str, Any]) -> None:
        """Mirror the runs in MLflow's experiment `name`, if the options ask for that."""
        options = self.scheduler.options
        if options.tracking:
            self.tracker = Tracker(options.output_dir, name, stage, settings)
            self.scheduler.listeners.append(self.tracker)

    def _close(self, status: str) -> None:
        if self._status_file:
            self._status_file.close(status)
        if tracker := self.tracker:
            with self.console.status("Logging to MLflow"):
                tracker.close("FINISHED" if status == "SCHEDULED" else status)
            if tracker.is_open and tracker.error and status != "KILLED":
                said = f"MLflow: not up to date ({tracker.error}). The next run fills it in."
                self.console.print(said, soft_wrap=True)


@contextmanager
def open_command(
    options: RunOptions, may_train: bool = True, retrain: Collection[str] = ()
) -> Iterator[Command]:
    bar, status = ProgressBar(plain_console()), "FAILED"
    with on_interrupt(interrupt), ExitStack() as held:
        command = Command(Scheduler(options, [bar], may_train, retrain), bar, held)
        try:
            with closing(bar), command.scheduler:
                yield command
            status = "FAILED" if command.has_failures else "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        except Unfinished:
            status = "SCHEDULED"
            raise
        finally:
            command._close(status)  # under the result's lock, as it uploads those files
