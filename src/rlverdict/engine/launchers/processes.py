"""Tasks in worker processes on this machine.

Each worker has a pipe of its own. In a shared executor, a single death aborts every task in
hand and hides which of them was to blame.
"""

import time
from collections import Counter, deque
from collections.abc import Collection, Generator, Sequence
from multiprocessing.connection import wait
from typing import Any

from rlverdict.engine.jobs.messages import Died
from rlverdict.engine.launchers.base import SECONDS_TO_SAVE, Task, WorkerFailure, has_room
from rlverdict.engine.launchers.worker_process import POLL_SECONDS, WorkerPool, WorkerProcess


class ProcessLauncher:
    def __init__(self, n_jobs: int, devices: Sequence[str] = ()) -> None:
        self.n_jobs = n_jobs
        self._pool = WorkerPool(devices)

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        waiting = deque(range(len(tasks)))
        busy: dict[WorkerProcess, int] = {}
        deaths: Counter[int] = Counter()
        finished: deque[tuple[int, Any]] = deque()
        try:
            while waiting or busy or finished:
                while waiting and has_room(tasks[waiting[0]], (w.task for w in busy), self.n_jobs):
                    worker = self._pool.take(busy)
                    busy[worker] = waiting.popleft()
                    worker.take(tasks[busy[worker]])
                # After handing out work, so that no worker waits for the caller.
                while finished:
                    yield finished.popleft()
                if busy:
                    wait([worker.pipe for worker in busy], POLL_SECONDS)
                for worker, index in list(busy.items()):
                    try:
                        if (ending := worker.news()) is None:
                            continue
                        finished.append((index, ending.result))
                        self._pool.give_back(worker)
                    except Died as death:
                        deaths[index] += 1
                        if deaths[index] <= tasks[index].retries:
                            waiting.appendleft(index)
                        else:
                            finished.append(
                                (index, WorkerFailure.to_deaths(deaths[index], str(death)))
                            )
                    del busy[worker]
        finally:
            _stop(busy)

    def close(self) -> None:
        self._pool.close()


def _stop(busy: Collection[WorkerProcess]) -> None:
    """Give the tasks in hand time to save their work, unless a second interrupt says not to."""
    try:
        for worker in busy:
            worker.pipe.close()
        deadline = time.monotonic() + SECONDS_TO_SAVE
        while time.monotonic() < deadline and any(worker.process.is_alive() for worker in busy):
            time.sleep(POLL_SECONDS / 5)
    finally:
        for worker in busy:
            worker.kill()
