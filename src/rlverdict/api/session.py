"""An scheduler, and with tracking one parent run in MLflow, for the length of one call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.lifecycle.progress import ProgressBar, plain_console
from rlverdict.tracking.tracker import Tracker


@dataclass
class Session:
    scheduler: Scheduler
    tracker: Tracker | None = None
    has_failures: bool = False


@contextmanager
def open_session(options: RunOptions, name: str, stage: str) -> Iterator[Session]:
    """`name` is the MLflow experiment."""
    with closing(ProgressBar(plain_console())) as bar, Scheduler(options, [bar]) as scheduler:
        if not options.tracking:
            yield Session(scheduler)
            return
        tracker = Tracker(options.output_dir, name, stage, {})
        scheduler.listeners.append(tracker)
        session, status = Session(scheduler, tracker), "FAILED"
        try:
            yield session
            status = "FAILED" if session.has_failures else "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            tracker.close(status)
        if tracker.error:
            bar.remarked(f"MLflow is not up to date ({tracker.error}). The next call fills it in.")
