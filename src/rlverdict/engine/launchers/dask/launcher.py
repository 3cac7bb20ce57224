"""Tasks on a Dask cluster, whose machines need share no folder with this one."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from rlverdict.engine.launchers.base import Task
from rlverdict.engine.launchers.dask.batch import TaskBatch
from rlverdict.engine.launchers.dask.connection import ClusterConnection
from rlverdict.engine.launchers.dask.dispatcher import TaskDispatcher


class DaskLauncher:
    def __init__(self, scheduler: str | None, n_jobs: int, remark: Callable[[str], None]) -> None:
        self._connect = lambda: ClusterConnection(scheduler, n_jobs, remark)
        self._dispatcher: TaskDispatcher | None = None

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        self._dispatcher = self._dispatcher or TaskDispatcher(self._connect())
        return self._results(TaskBatch(self._dispatcher, tasks))

    def close(self) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher is not None:
            dispatcher.close()

    def _results(self, batch: TaskBatch) -> Generator[tuple[int, Any]]:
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
