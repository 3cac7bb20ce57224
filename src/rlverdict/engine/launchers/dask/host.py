"""On a Dask worker: running one task in a worker process, and passing on what it says."""

import pickle
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from rlverdict.engine.jobs.messages import Died, Stopped
from rlverdict.engine.launchers import worker
from rlverdict.engine.launchers.base import Task
from rlverdict.engine.launchers.dask import software
from rlverdict.engine.launchers.dask.arrival import Arrival
from rlverdict.engine.launchers.dask.message_queue import Message
from rlverdict.engine.launchers.dask.session import Session, joined
from rlverdict.engine.launchers.worker_process import POLL_SECONDS

_SECONDS_BETWEEN_MESSAGES = 0.5
_LARGEST_REPORT_BYTES = 5_000_000
_ENDED = ("closing", "closed", "failed")


@dataclass(frozen=True, repr=False)
class Order:
    """What the client sends. A file comes as None if this machine is thought to have it."""

    key: str
    session: str
    software: software.Software
    function: bytes
    code: Mapping[str, bytes | None]
    shared_files: Mapping[str, bytes | None]
    longest_silence: float | None
    actor_hosts: tuple[str, ...]


class Report(NamedTuple):
    """What the client gets back."""

    last_message: Message
    ending: Any
    """A pickled result, `WorkerFailure`, `Died`, `Lacking`, `Mismatch`, or None after a stop."""


class Lacking:
    """This machine needs the order again, with all its files."""


class Mismatch(NamedTuple):
    address: str
    software: software.Software


def host(order: Order) -> Report:
    queued = Message(order.key, uuid.uuid4().hex, [])
    try:
        return Report(queued, _ending(order, queued))
    except OSError as error:  # a full disk, say, which the client must not take for its own
        return Report(queued, Died(f"at {get_worker().address}, {error.strerror or error}"))


def _ending(order: Order, queued: Message) -> Any:
    with joined(order.session, order.key) as session:
        if session.is_stopping:
            return None
        if software.differences(order.software, session.software):
            return Mismatch(get_worker().address, session.software)
        if not session.keep({**order.code, **order.shared_files}):
            return Lacking()
        with tempfile.TemporaryDirectory(dir=session.folder, ignore_cleanup_errors=True) as folder:
            return _see_through(order, session, Path(folder), queued)


def _see_through(order: Order, session: Session, folder: Path, queued: Message) -> Any:
    dask_worker = get_worker()
    arrival = Arrival(
        order.function,
        folder,
        [session.folder / name for name in order.code],
        {name: session.folder / name for name in order.shared_files},
        order.actor_hosts,
        pickle.dumps(dask_worker.security),
    )

    def hear(message: Any) -> None:
        if message is not None:  # a heartbeat has done its job by now
            queued.messages.append(message)

    def is_abandoned() -> bool:
        state = dask_worker.state.tasks.get(order.key)
        return state is None or state.state == "cancelled" or dask_worker.status.name in _ENDED

    def post() -> None:
        session.message_queue.post(queued, is_abandoned)
        queued.messages.clear()

    with ExitStack() as unless_sound, suppress(Stopped):
        process = session.take_process()
        unless_sound.callback(process.kill)
        task = Task(arrival, hear, longest_silence=order.longest_silence)
        process.take(task, on_print=lambda text: hear(worker.Printed(text)))
        last_posted, was_told_to_stop = time.monotonic(), False
        while not is_abandoned():
            wait([process.pipe], POLL_SECONDS)
            try:
                ending = process.news()
            except Died as death:
                return None if was_told_to_stop else death
            if ending is not None:
                unless_sound.pop_all()
                session.give_back(process)
                if sum(map(len, queued.messages)) > _LARGEST_REPORT_BYTES:
                    post()
                return ending.result
            if session.is_stopping and not was_told_to_stop:
                was_told_to_stop = True
                process.send(worker.STOP)
            if queued.messages and time.monotonic() - last_posted > _SECONDS_BETWEEN_MESSAGES:
                post()
                last_posted = time.monotonic()
    return None
