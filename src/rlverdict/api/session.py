"""An engine for the length of one call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rlverdict.experiment.engine import Engine
from rlverdict.experiment.options import RunOptions
from rlverdict.experiment.tabulate import Finished
from rlverdict.tracking.tracker import Tracker
from rlverdict.workflow.progress import ProgressBar, plain_console


@contextmanager
def open_engine(options: RunOptions, name: str, stage: str) -> Iterator[Engine]:
    """With tracking, the call is one parent run in the MLflow experiment `name`."""
    with closing(ProgressBar(plain_console())) as bar, Engine(options, [bar]) as engine:
        if not options.tracking:
            yield engine
            return
        tracker = Tracker(options.output_dir, name, stage, {}, rescoring=False)
        engine.watchers.append(tracker)
        status = "FAILED"
        try:
            yield engine
            status = "FINISHED"
        finally:
            tracker.close(status)
        if tracker.error:
            bar.remarked(f"MLflow is not up to date ({tracker.error}). The next call fills it in.")


def raise_failures(finished: Finished) -> None:
    if account := describe_failures(finished):
        raise RuntimeError(account)


def describe_failures(finished: Finished) -> str | None:
    failed = [(run, outcome.failure) for run, outcome in finished if outcome.failure]
    if not failed:
        return None
    run, failure = failed[0]
    return (
        f"{len(failed)} of {len(finished)} runs failed; the others are kept, and the same call "
        f"retries these. {run} (seed {failure.seed}) {failure.status} at step "
        f"{failure.step:,}: {failure.message}\n\n{failure.traceback}"
    )
