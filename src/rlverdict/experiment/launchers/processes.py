"""Tasks in worker processes of one thread each, on joblib's loky executor.

Each worker has an executor of its own. In a shared one, a single death aborts every task in
hand and hides which of them was to blame.
"""

import multiprocessing
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from rlverdict.experiment.launchers import worker
from rlverdict.experiment.launchers.base import Lost, Task
from rlverdict.experiment.running.messages import Stopped

_ONE_THREAD = dict.fromkeys(
    (f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")), "1"
) | {"VECLIB_MAXIMUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
_POLL_SECONDS = 0.1
_SECONDS_TO_SAVE = 20


class _Worker:
    def __init__(self) -> None:
        self.pipe, self._far_end = multiprocessing.Pipe()
        self.executor = ProcessPoolExecutor(
            1, initializer=worker.start, initargs=(self._far_end,), env=_ONE_THREAD
        )
        self.future: Future[Any] = Future()
        self.last_heard: float | None = None

    def take(self, index: int, task: Task) -> None:
        self.index, self.task, self.last_heard = index, task, None
        try:
            self.future = self.executor.submit(worker.work, task.function)
        except BrokenExecutor as error:  # it died while idle
            self.future = Future()
            self.future.set_exception(error)

    def is_done(self) -> bool:
        """Pass on what the worker has said, and tell whether its task has ended."""
        was_done = self.future.done()
        while self.pipe.poll():
            message = self.pipe.recv()
            self.last_heard = time.monotonic()
            if isinstance(message, worker.Finished):
                self.future.exception()
                return True
            if isinstance(message, worker.Printed):
                print(message.text)
            else:
                self.task.on_message(message)
        return was_done

    def is_stuck(self) -> bool:
        allowed, heard = self.task.longest_silence, self.last_heard
        return allowed is not None and heard is not None and time.monotonic() - heard > allowed

    def kill(self) -> None:
        self.executor.shutdown(wait=True, kill_workers=True)
        self.pipe.close()
        self._far_end.close()


class ProcessLauncher:
    def __init__(self, n_jobs: int) -> None:
        self.n_jobs = n_jobs
        self._idle: list[_Worker] = []

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        waiting = deque(enumerate(tasks))
        busy: list[_Worker] = []
        deaths: Counter[int] = Counter()
        finished: list[tuple[int, Any]] = []
        try:
            while waiting or busy or finished:
                while waiting and len(busy) < self.n_jobs:
                    busy.append(self._idle.pop() if self._idle else _Worker())
                    busy[-1].take(*waiting.popleft())
                # After handing out work, so that no worker waits for the caller.
                while finished:
                    yield finished.pop(0)
                if busy:
                    wait([each.pipe for each in busy], _POLL_SECONDS)
                for each in [each for each in busy if each.is_done() or each.is_stuck()]:
                    result = self._collect(each)
                    busy.remove(each)
                    deaths[each.index] += result is _DIED
                    if result is not _DIED:
                        finished.append((each.index, result))
                    elif deaths[each.index] <= each.task.retries:
                        waiting.appendleft((each.index, each.task))
                    else:
                        times = "once" if deaths[each.index] == 1 else f"{deaths[each.index]} times"
                        finished.append((each.index, Lost(f"its worker died {times}: {_CAUSES}")))
        finally:
            _stop(busy)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _collect(self, each: _Worker) -> Any:
        if not each.future.done():
            each.kill()
            return Lost(f"no sign of life for {each.task.longest_silence:g} s, so it was killed")
        if isinstance(each.future.exception(), BrokenExecutor) or isinstance(
            each.future.result(), Stopped
        ):
            each.kill()
            return _DIED
        self._idle.append(each)
        return each.future.result()


_DIED = object()
_CAUSES = "it was killed, ran out of memory or crashed in native code"


def _stop(busy: list[_Worker]) -> None:
    """Give the tasks in hand time to save their work, unless a second interrupt says not to."""
    try:
        for each in busy:
            with suppress(OSError):
                each.pipe.send("stop")
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        while time.monotonic() < deadline and not all([each.is_done() for each in busy]):  # noqa: C419
            time.sleep(_POLL_SECONDS / 2)
    finally:
        for each in busy:
            each.kill()
