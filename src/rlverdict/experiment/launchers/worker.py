"""The inside of a worker process.

It takes tasks from a pipe until the parent closes it or dies. Either way it saves its work, and
then ends together with every process that its environments started.
"""

import io
import os
import pickle
import queue
import signal
import threading
import time
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rlverdict.experiment.launchers.base import Lost
from rlverdict.experiment.running.messages import Stopped

_SECONDS_FOR_AN_ORPHAN_TO_SAVE = 3


class Printed(NamedTuple):
    """Output goes through the parent, which keeps it clear of the progress bar."""

    text: str


class Finished(NamedTuple):
    """A task's last message."""

    result: Any


class _PipeChannel(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.is_stopping = False
        self.tasks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unfinished_line = ""
        self._sending = threading.RLock()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):
            self.pipe.send(message)

    def stop_requested(self) -> bool:
        return self.is_stopping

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
                self.tasks.put(self.pipe.recv_bytes())
        self.stop()
        while os.getppid() == parent:  # a living parent decides how long to wait
            time.sleep(0.1)
        time.sleep(_SECONDS_FOR_AN_ORPHAN_TO_SAVE)
        _end_process_group()


def serve(pipe: Connection, parent: int) -> None:
    # Out of Ctrl-C's reach, and in a group that can be ended as one.
    os.setsid()
    channel = _PipeChannel(pipe)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: channel.stop())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=channel.listen, args=(parent,), daemon=True).start()
    with suppress(Stopped), redirect_stdout(channel):
        while not channel.is_stopping and (task := channel.tasks.get()):
            try:
                function = pickle.loads(task)
            except Exception as error:
                channel.finish(Lost(f"a worker could not load it: {type(error).__name__}: {error}"))
            else:
                channel.finish(function(channel))
    _end_process_group()


def _end_process_group() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)
