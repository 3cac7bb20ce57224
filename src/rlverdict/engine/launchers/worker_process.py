"""A worker process of one thread, started by joblib's loky, as its parent sees it."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
from joblib.externals.loky.backend.process import LokyProcess

from rlverdict.common.threads import ONE_THREAD
from rlverdict.engine.jobs.messages import Channel, Died, Evicted
from rlverdict.engine.launchers import system, worker
from rlverdict.engine.launchers.base import VISIBLE_DEVICES, Task, WorkerFailure

POLL_SECONDS = 0.1


class WorkerProcess:
    def __init__(
        self, serve: Callable[..., None] = worker.serve, device: str | None = None
    ) -> None:
        self.device, variables = device, ONE_THREAD | ({VISIBLE_DEVICES: device} if device else {})
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = LokyProcess(
            target=serve, args=(far_end, os.getpid(), LocalActor), env=variables
        )
        with system.interrupts_held_back(), far_end:
            self.process.start()
            # Also called at exit, which would otherwise wait for an engine that nobody closed.
            self.kill = Finalize(self, _kill, (self.process, self.pipe), exitpriority=0)

    def take(self, task: Task, on_print: Callable[[str], None] = print) -> None:
        self.task, self._on_print = task, on_print
        self._last_heard: float | None = None
        self.send(cloudpickle.dumps(task.function))

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # `news` notices a death
            self.pipe.send_bytes(data)

    def news(self) -> worker.Finished | None:
        """Pass on what the worker has said, and return the end of its task if that has come.
        Raises `Died` if it never will."""
        was_alive = self.process.is_alive()
        deadline = time.monotonic() + POLL_SECONDS  # a talkative worker must not starve the rest
        while self._has_spoken() and (time.monotonic() < deadline or not was_alive):
            try:
                message = self.pipe.recv()
            except (EOFError, OSError):
                raise self.death() from None
            if isinstance(message, worker.Finished):
                return message
            if isinstance(message, Died):
                self.kill()
                raise message
            if isinstance(message, worker.Printed):
                self._on_print(message.text)
            else:
                self._last_heard = time.monotonic()
                self.task.on_message(message)
        if not was_alive:
            raise self.death()
        allowed, heard = self.task.longest_silence, self._last_heard
        if allowed is not None and heard is not None and time.monotonic() - heard > allowed:
            self.kill()
            return worker.Finished(WorkerFailure.to_silence(allowed))
        return None

    def _has_spoken(self) -> bool:
        try:
            return self.pipe.poll()
        except BrokenPipeError:  # how Windows shows the end of a pipe
            raise self.death() from None

    def death(self) -> Died:
        """What became of a worker whose pipe has closed."""
        self.process.join(1)  # its pipe closes just before it has an exit status
        self.kill()
        code = self.process.exitcode
        if code is None:  # another thread reaped it while starting a process, and has yet to say
            return Died("it ended")
        return (Evicted if code == -signal.SIGTERM else Died)(system.describe_exit(code))


def _kill(process: LokyProcess, pipe: Connection) -> None:
    if process.is_alive():
        system.kill_family(process.pid)
    else:
        system.kill_group(process.pid)
    if process.is_alive():  # while it starts, it has no group of its own
        with suppress(OSError):
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    process.join()
    pipe.close()


class WorkerPool:
    """Workers between tasks, kept because starting one takes seconds."""

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self._idle: list[WorkerProcess] = []
        self._devices = devices

    def take(self, busy: Iterable[WorkerProcess] = ()) -> WorkerProcess:
        """A new one gets the GPU that the fewest of the `busy` ones have."""
        while self._idle:
            if (each := self._idle.pop()).process.is_alive():
                return each
            each.kill()
        in_use = [each.device for each in busy]
        return WorkerProcess(device=min(self._devices, key=in_use.count, default=None))

    def give_back(self, worker: WorkerProcess) -> None:
        self._idle.append(worker)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()


class LocalActor:
    def __init__(self) -> None:
        self._worker = WorkerProcess(worker.serve_as_actor)

    def ask(self, request: Callable[[Channel], Any]) -> None:
        self._worker.take(Task(request))

    def answer(self, seconds: float | None = None) -> Any:
        deadline = None if seconds is None else time.monotonic() + seconds
        while deadline is None or time.monotonic() < deadline:
            wait([self._worker.pipe], POLL_SECONDS)
            if (ending := self._worker.news()) is not None:
                return worker.result_of_request(ending)
        raise TimeoutError

    def close(self) -> None:
        self._worker.kill()
