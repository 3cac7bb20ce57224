"""An engine, and with tracking one parent run in MLflow, for the length of one call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from rlverdict.experiment.engine import Engine
from rlverdict.experiment.options import RunOptions
from rlverdict.tracking.tracker import Tracker
from rlverdict.workflow.progress import ProgressBar, plain_console


@dataclass
class Session:
    engine: Engine
    tracker: Tracker | None = None
    has_failures: bool = False


@contextmanager
def open_session(options: RunOptions, name: str, stage: str) -> Iterator[Session]:
    """`name` is the MLflow experiment."""
    with closing(ProgressBar(plain_console())) as bar, Engine(options, [bar]) as engine:
        if not options.tracking:
            yield Session(engine)
            return
        tracker = Tracker(options.output_dir, name, stage, {})
        engine.watchers.append(tracker)
        session, status = Session(engine, tracker), "FAILED"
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
