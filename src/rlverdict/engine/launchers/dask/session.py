"""What a Dask worker keeps for one client between its tasks: processes, code and shared data."""

import io
import multiprocessing
import shutil
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from distributed import get_client, get_worker

from rlverdict.engine.launchers.dask import software
from rlverdict.engine.launchers.dask.message_queue import MessageQueue
from rlverdict.engine.launchers.worker_process import WorkerPool, WorkerProcess

_SECONDS_TO_LINGER = 30
"""How long idle processes wait for a client, which may have been killed."""


class Session:
    def __init__(self, name: str) -> None:
        self.name, self.is_stopping = name, False
        self.tasks: set[str] = set()
        self.folder = Path(tempfile.mkdtemp(prefix="rlverdict-", dir=get_worker().local_directory))
        self.software = software.installed()
        self.last_used = time.monotonic()
        self._pool, self._lock = WorkerPool(), threading.Lock()
        self._message_queue: MessageQueue | None = None

    @property
    def message_queue(self) -> MessageQueue:
        with self._lock:  # or two threads would each have Dask make the worker's one client
            self._message_queue = self._message_queue or MessageQueue(self.name, get_client())
            return self._message_queue

    def keep(self, files: Mapping[str, bytes | None]) -> bool:
        """Whether all of `files` are here now."""
        with self._lock:
            for name, content in files.items():
                if (path := self.folder / name).exists():
                    continue
                if content is None:
                    return False
                unfinished = path.with_suffix(".tmp")  # a later task must not take it for whole
                if name.endswith(".zip"):
                    with zipfile.ZipFile(io.BytesIO(content)) as archive:
                        archive.extractall(unfinished)
                else:
                    unfinished.write_bytes(content)
                unfinished.rename(path)
        return True

    def take_process(self) -> WorkerProcess:
        with self._lock:
            allow_children()
            return self._pool.take()

    def give_back(self, process: WorkerProcess) -> None:
        self._pool.give_back(process)

    def close(self) -> None:
        self._pool.close()
        if self._message_queue is not None:
            self._message_queue.close()
        shutil.rmtree(self.folder, ignore_errors=True)


_sessions: dict[str, Session] = {}
_lock = threading.Lock()


@contextmanager
def joined(name: str, task: str) -> Iterator[Session]:
    with _lock:
        if name not in _sessions:
            _sessions[name] = new = Session(name)
            threading.Thread(target=_leave_when_forgotten, args=(new,), daemon=True).start()
        session = _sessions[name]
        session.tasks.add(task)
    try:
        yield session
    finally:
        with _lock:
            session.tasks.remove(task)
            session.last_used = time.monotonic()


def stop(name: str) -> list[str]:
    """Have a session's tasks save their work, and its later ones not start. Lists the former."""
    with _lock:
        if name not in _sessions:
            return []
        _sessions[name].is_stopping = True
        return list(_sessions[name].tasks)


def leave(name: str) -> None:
    """End a session's processes and remove its files, unless a task is still using them."""
    with _lock:
        session = _sessions.get(name)
        if session is None or session.tasks:
            return
        del _sessions[name]
    session.close()


def _leave_when_forgotten(session: Session) -> None:
    while _sessions.get(session.name) is session:
        time.sleep(1)
        if time.monotonic() - session.last_used > _SECONDS_TO_LINGER:
            leave(session.name)


def allow_children() -> None:
    """Dask starts its workers as daemons, which Python forbids to have child processes."""
    multiprocessing.current_process().daemon = False
