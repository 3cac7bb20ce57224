"""Tasks in worker processes of one thread each, started by joblib's loky.

Each worker has a pipe of its own. In a shared executor, a single death aborts every task in
hand and hides which of them was to blame.
"""

import multiprocessing
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
from joblib.externals.loky.backend import resource_tracker as loky_resource_tracker
from joblib.externals.loky.backend.process import LokyProcess

from rlverdict.experiment.launchers import worker
from rlverdict.experiment.launchers.base import SECONDS_TO_SAVE, Lost, Task

_ONE_THREAD = dict.fromkeys(
    (f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")), "1"
) | {"VECLIB_MAXIMUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
_POLL_SECONDS = 0.1


class _Died(Exception):
    """A worker ended with a task in hand."""


class _Worker:
    def __init__(self) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = LokyProcess(
            target=worker.serve, args=(far_end, os.getpid()), env=_ONE_THREAD
        )
        # Started first, because starting them lifts the block on Ctrl-C that the worker inherits.
        resource_tracker.ensure_running()
        loky_resource_tracker.ensure_running()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with far_end:
                self.process.start()
            # Also called at exit, which would otherwise wait for an engine that nobody closed.
            self.kill = Finalize(self, _kill, (self.process, self.pipe), exitpriority=0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def take(self, index: int, task: Task) -> None:
        self.index, self.task = index, task
        self._last_heard: float | None = None
        pickled = cloudpickle.dumps(task.function)
        with suppress(OSError):  # `news` notices a death
            self.pipe.send_bytes(pickled)

    def news(self) -> worker.Finished | None:
        """Pass on what the worker has said, and return the end of its task if that has come."""
        was_alive = self.process.is_alive()
        deadline = time.monotonic() + _POLL_SECONDS  # a talkative worker must not starve the rest
        while self.pipe.poll() and (time.monotonic() < deadline or not was_alive):
            try:
                message = self.pipe.recv()
            except (EOFError, OSError):
                raise _Died from None
            if isinstance(message, worker.Finished):
                return message
            if isinstance(message, worker.Printed):
                print(message.text)
            else:
                self._last_heard = time.monotonic()
                self.task.on_message(message)
        if not was_alive:
            raise _Died
        allowed, heard = self.task.longest_silence, self._last_heard
        if allowed is not None and heard is not None and time.monotonic() - heard > allowed:
            self.kill()
            return worker.Finished(Lost.to_silence(allowed))
        return None

    def cause_of_death(self) -> str:
        code = self.process.exitcode
        if code == -signal.SIGKILL:
            return "it was killed, perhaps for want of memory"
        return f"exit status {code}" if code >= 0 else str(signal.strsignal(-code))


def _kill(process: LokyProcess, pipe: Connection) -> None:
    if process.is_alive():  # while it starts, it has no group of its own
        os.kill(process.pid, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    pipe.close()


class ProcessLauncher:
    def __init__(self, n_jobs: int) -> None:
        self.n_jobs = n_jobs
        self._idle: list[_Worker] = []

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        waiting = deque(enumerate(tasks))
        busy: list[_Worker] = []
        deaths: Counter[int] = Counter()
        finished: deque[tuple[int, Any]] = deque()
        try:
            while waiting or busy or finished:
                while waiting and len(busy) < self.n_jobs:
                    busy.append(self._free_worker())
                    busy[-1].take(*waiting.popleft())
                # After handing out work, so that no worker waits for the caller.
                while finished:
                    yield finished.popleft()
                if busy:
                    wait([each.pipe for each in busy], _POLL_SECONDS)
                for each in list(busy):
                    try:
                        if (ending := each.news()) is None:
                            continue
                        finished.append((each.index, ending.result))
                        self._idle.append(each)
                    except _Died:
                        each.process.join(1)  # its pipe closes just before it has an exit status
                        each.kill()
                        deaths[each.index] += 1
                        if deaths[each.index] <= each.task.retries:
                            waiting.appendleft((each.index, each.task))
                        else:
                            lost = Lost.to_deaths(deaths[each.index], each.cause_of_death())
                            finished.append((each.index, lost))
                    busy.remove(each)
        finally:
            _stop(busy)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _free_worker(self) -> _Worker:
        while self._idle:
            if (each := self._idle.pop()).process.is_alive():
                return each
            each.kill()
        return _Worker()


def _stop(busy: list[_Worker]) -> None:
    """Give the tasks in hand time to save their work, unless a second interrupt says not to."""
    try:
        for each in busy:
            each.pipe.close()
        deadline = time.monotonic() + SECONDS_TO_SAVE
        while time.monotonic() < deadline and any(each.process.is_alive() for each in busy):
            time.sleep(_POLL_SECONDS / 5)
    finally:
        for each in busy:
            each.kill()
