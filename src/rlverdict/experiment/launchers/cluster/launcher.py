"""Tasks on a Dask cluster, whose machines need share no folder with this one."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from rlverdict.experiment.launchers.base import Task
from rlverdict.experiment.launchers.cluster.batch import Batch
from rlverdict.experiment.launchers.cluster.connection import Connection
from rlverdict.experiment.launchers.cluster.dispatcher import Dispatcher


class DaskLauncher:
    def __init__(self, scheduler: str | None, n_jobs: int, remark: Callable[[str], None]) -> None:
        self._connect = lambda: Connection(scheduler, n_jobs, remark)
        self._dispatcher: Dispatcher | None = None

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        self._dispatcher = self._dispatcher or Dispatcher(self._connect())
        return self._results(Batch(self._dispatcher, tasks))

    def close(self) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher is not None:
            dispatcher.close()

    def _results(self, batch: Batch) -> Generator[tuple[int, Any]]:
        try:
            yield from batch.results()
        except Exception:  # Dask has many ways to say that its scheduler is gone
            if batch.dispatcher.connection.is_alive():
                raise
            raise batch.dispatcher.connection.lost() from None
        finally:
            if batch.in_hand:
                with closing(self):  # its session has been told to stop
                    batch.stop()
