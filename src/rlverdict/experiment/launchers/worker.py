"""The inside of a worker process."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from rlverdict.experiment.running.messages import Channel, Stopped


class Printed(NamedTuple):
    """Output goes through the parent, which keeps it clear of the progress bar."""

    text: str


class Finished(NamedTuple):
    """A task's last message. Its result follows by the executor."""


class _PipeChannel(io.TextIOBase):
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.is_stopping = False
        self._unfinished_line = ""
        self._sending = threading.RLock()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):  # without a parent, `_listen` ends the process
            self.pipe.send(message)

    def stop_requested(self) -> bool:
        return self.is_stopping

    def write(self, text: str) -> int:
        lines, newline, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
        if newline:
            self.send(Printed(lines))
        return len(text)


_channel: _PipeChannel


def start(pipe: Connection) -> None:
    global _channel
    _channel = _PipeChannel(pipe)
    # Ctrl-C reaches the whole process group; the parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: setattr(_channel, "is_stopping", True))
    threading.Thread(target=_listen, daemon=True).start()


def _listen() -> None:
    """The parent only ever says stop, and its end of the pipe closes however it dies."""
    with suppress(EOFError, OSError):
        while True:
            _channel.pipe.recv()
            _channel.is_stopping = True
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def work(function: Callable[[Channel], Any]) -> Any:
    try:
        with redirect_stdout(_channel):
            return function(_channel)
    except Stopped as stopped:
        return stopped
    finally:
        sys.stdout.flush()
        _channel.send(Finished())
