"""The inside of a worker process.

It takes tasks from a pipe until the parent closes it or dies. Either way it saves its work, and
then ends together with every process that its environments started.
"""

import io
import math
import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.engine.jobs.messages import (
    CHECKPOINTED,
    ActorProcess,
    Channel,
    Died,
    Evicted,
    Stopped,
)
from rlverdict.engine.launchers import system
from rlverdict.engine.launchers.base import WorkerFailure
from rlverdict.store.inputs import watching

STOP = b""
"""Sent in place of a task, by a parent that wants to hear the last of the one in hand."""

_SECONDS_FOR_AN_ORPHAN_TO_SAVE = 3
_HEARTBEAT_SECONDS = 0.1
_SECONDS_AN_ACTOR_STAYS_AWAKE = 0.002


class Printed(NamedTuple):
    """Output goes through the parent, which keeps it clear of the progress bar."""

    text: str


class Finished(NamedTuple):
    """A task's last message."""

    result: Any


class _PipeChannel(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, pipe: Connection, start_actor: Callable[[], ActorProcess]) -> None:
        self.pipe, self._start_actor = pipe, start_actor
        self.is_stopping = False
        self.tasks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unfinished_line = ""
        self._sending = threading.RLock()
        self._last_sign_of_life = -math.inf

    def send(self, message: Any) -> None:
        now = time.monotonic()
        if message in (None, CHECKPOINTED) and now - self._last_sign_of_life < _HEARTBEAT_SECONDS:
            return
        if not isinstance(message, Printed):
            self._last_sign_of_life = -math.inf if isinstance(message, Finished) else now
        with self._sending, suppress(OSError):
            self.pipe.send(message)

    def stop_requested(self) -> bool:
        return self.is_stopping

    def start_actor(self) -> ActorProcess:
        return self._start_actor()

    def write(self, text: str) -> int:
        lines, newline, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
        if newline:
            self.send(Printed(lines))
        return len(text)

    def finish(self, result: Any) -> None:
        if self._unfinished_line:
            self.write("\n")
        self.send(Finished(result))

    def stop(self) -> None:
        self.is_stopping = True
        self.tasks.put(None)

    def listen(self, parent: int) -> None:
        with suppress(EOFError, OSError):
            while True:
                if (task := self.pipe.recv_bytes()) == STOP:
                    self.stop()
                self.tasks.put(task)
        self.stop()
        _end_after(parent, _SECONDS_FOR_AN_ORPHAN_TO_SAVE)  # a living one decides how long to wait


def serve(pipe: Connection, parent: int, start_actor: Callable[[], ActorProcess]) -> None:
    channel = _PipeChannel(pipe, start_actor)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: channel.stop())
    system.leave_parents_group()
    threading.Thread(target=channel.listen, args=(parent,), daemon=True).start()
    try:
        with suppress(Stopped), redirect_stdout(channel):
            while not channel.is_stopping and (task := channel.tasks.get()):
                channel.finish(load_and_call(task, channel))
        channel.send(Evicted("it was asked to end"))
    except Died as death:  # of an actor
        channel.send(death)
    system.kill_family(os.getpid())


def serve_as_actor(pipe: Connection, parent: int, start_actor: Callable[[], ActorProcess]) -> None:
    """It has nothing to save, so no thread need listen while it works, and it answers sooner."""
    channel = _PipeChannel(pipe, start_actor)
    system.leave_parents_group()
    threading.Thread(target=_end_after, args=(parent, 0), daemon=True).start()
    with suppress(EOFError, OSError), redirect_stdout(channel):
        while True:
            channel.finish(load_and_call(pipe.recv_bytes(), channel))
            # The next request comes soon, and actors that slept are often woken on one core.
            deadline = time.monotonic() + _SECONDS_AN_ACTOR_STAYS_AWAKE
            while not pipe.poll() and time.monotonic() < deadline:
                system.give_way()
    system.kill_family(os.getpid())


def _end_after(parent: int, seconds: float) -> None:
    while system.is_parent_alive(parent):
        time.sleep(0.1)
    time.sleep(seconds)
    system.kill_family(os.getpid())


def load_and_call(pickled: bytes, channel: Channel, *arguments: Any) -> Any:
    watching.install()
    try:
        with users_code_from_source():
            function = pickle.loads(pickled)
    except Exception as error:
        return WorkerFailure(f"a worker could not load it: {type(error).__name__}: {error}")
    return function(channel, *arguments)


def result_of_request(ending: Finished) -> Any:
    """What an actor answered."""
    if isinstance(ending.result, WorkerFailure):
        raise RuntimeError(ending.result.reason)
    return ending.result
