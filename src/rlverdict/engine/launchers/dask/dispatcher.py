"""Turning remote tasks into Dask tasks, and remembering which files have been sent."""

import io
import pickle
import uuid
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Future

from rlverdict.engine.launchers import system
from rlverdict.engine.launchers.base import RemoteTask, Task
from rlverdict.engine.launchers.dask import session
from rlverdict.engine.launchers.dask.code_archives import CodeArchives
from rlverdict.engine.launchers.dask.connection import ClusterConnection
from rlverdict.engine.launchers.dask.host import Order, host
from rlverdict.engine.launchers.dask.message_queue import MessageQueue
from rlverdict.engine.launchers.dask.relay import offer_actors

_ALWAYS_SENT_BYTES = 50_000


class TaskDispatcher:
    def __init__(self, connection: ClusterConnection) -> None:
        self.connection, self.session = connection, f"rlverdict-{uuid.uuid4().hex}"
        self._code = CodeArchives()
        self._sent: set[str] = set()
        system.allow_many_open_files()  # each run in hand holds a lock

    @cached_property
    def message_queue(self) -> MessageQueue:
        return MessageQueue(self.session, self.connection.client)

    def submit(
        self, task: Task, remote_task: RemoteTask, actors: tuple[str, ...], whole: bool
    ) -> Future:
        """`whole` includes the large files that were sent before, for a worker that lacks them."""
        code = self._code.behind(remote_task.dotted_names)
        order = Order(
            key=f"rlverdict-{uuid.uuid4().hex}",
            session=self.session,
            software=self.connection.software,
            function=_pickled(remote_task.function),
            code={
                name: data if self._is_due(name, whole or len(data) < _ALWAYS_SENT_BYTES) else None
                for name, data in code.items()
            },
            shared_files={
                n: read() if self._is_due(n, whole) else None
                for n, read in remote_task.shared_files.items()
            },
            longest_silence=task.longest_silence,
            actor_hosts=actors,
        )
        if actors:
            self.connection.on_workers(offer_actors, workers=list(set(actors)))
        return self.connection.client.submit(
            pickle.loads, pickle.dumps(_Sealed(order)), key=order.key
        )

    def close(self) -> None:
        with closing(self.connection), suppress(OSError):
            if self.connection.is_alive():
                self.connection.on_workers(session.leave, self.session)
                self.message_queue.close()

    def _is_due(self, name: str, is_asked_for: bool) -> bool:
        is_new = name not in self._sent
        self._sent.add(name)
        return is_new or is_asked_for


class _Sealed:
    """Loading its pickle carries out the order. A Dask worker that is sent a function which it
    cannot import shuts down, and tells the client nothing; this way, the task fails."""

    def __init__(self, order: Order) -> None:
        self._order = order

    def __reduce__(self) -> tuple[Any, ...]:
        return host, (self._order,)


class _TaskPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A Windows path cannot be unpickled elsewhere, nor the other way round."""
        if isinstance(value, Path):
            return Path, (value.as_posix(),)
        return super().reducer_override(value)


def _pickled(function: Any) -> bytes:
    buffer = io.BytesIO()
    _TaskPickler(buffer).dump(function)
    return buffer.getvalue()
