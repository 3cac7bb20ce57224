"""Actors on other Dask workers, reached by a direct connection that is relayed to their pipes.

An actor takes no task slot, so a learner never waits for one, however small the cluster. It
lives as long as its connection.
"""

import asyncio
import pickle
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Security, Worker
from distributed.comm import Comm, connect

from rlverdict.engine.jobs.messages import Channel, Died, Evicted
from rlverdict.engine.launchers import worker
from rlverdict.engine.launchers.dask.arrival import import_from
from rlverdict.engine.launchers.dask.session import allow_children
from rlverdict.engine.launchers.worker_process import WorkerProcess

_OPERATION = "rlverdict_actor"
_SECONDS_TO_CONNECT = 30


def offer_actors(dask_worker: Worker) -> None:
    """The client calls this on each worker that it names as an actor's host."""

    async def start_actor(comm: Comm) -> None:
        await _relay(comm, dask_worker.local_directory)

    dask_worker.handlers[_OPERATION] = start_actor


async def _relay(comm: Comm, scratch: str) -> None:
    allow_children()
    process = WorkerProcess(worker.serve_as_actor)
    folder = tempfile.mkdtemp(prefix="rlverdict-", dir=scratch)
    loop, reader = asyncio.get_running_loop(), ThreadPoolExecutor(1)

    async def pass_on_answers() -> None:
        with suppress(OSError):
            while answer := await loop.run_in_executor(reader, next_answer):
                await comm.write(answer)
            await comm.write(pickle.dumps(process.death()))

    def next_answer() -> bytes | None:
        try:
            return process.pipe.recv_bytes()
        except (EOFError, OSError):
            return None

    try:
        await comm.write(folder)
        answers = asyncio.create_task(pass_on_answers())
        with suppress(OSError):
            while True:
                process.send(await comm.read())
        answers.cancel()
    finally:
        comm.abort()
        process.kill()
        reader.shutdown(wait=False)
        shutil.rmtree(folder, ignore_errors=True)


class RemoteActor:
    """The learner's end."""

    def __init__(self, address: str, security: Security, code: Sequence[Path]) -> None:
        self._address, self._loop = address, asyncio.new_event_loop()
        options = security.get_connection_args("worker")
        self._comm = self._await(connect(address, timeout=_SECONDS_TO_CONNECT, **options))
        self._await(self._comm.write({"op": _OPERATION, "reply": False}))
        folder = self._await(self._comm.read())
        files = {
            path.relative_to(package).as_posix(): path.read_bytes()
            for package in code
            for path in package.rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        }
        self.ask(partial(_install, files, folder))
        self._answers_to_skip = 1  # so that actors start side by side

    def ask(self, request: Callable[[Channel], Any]) -> None:
        with suppress(Died):  # `answer` notices a death
            self._await(self._comm.write(cloudpickle.dumps(request)))

    def answer(self, seconds: float | None = None) -> Any:
        while True:
            message = pickle.loads(self._await(self._comm.read(), seconds))
            if isinstance(message, worker.Printed):
                print(message.text)
            elif isinstance(message, Died):
                raise message
            elif self._answers_to_skip:
                self._answers_to_skip -= 1
            else:
                return worker.result_of_request(message)

    def close(self) -> None:
        self._comm.abort()
        self._loop.close()

    def _await(self, step: Any, seconds: float | None = None) -> Any:
        try:
            return self._loop.run_until_complete(asyncio.wait_for(step, seconds))
        except OSError:  # as a timeout is, too
            raise Evicted(f"no answer from {self._address}") from None


def _install(files: dict[str, bytes], folder: str, channel: Channel) -> None:
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    import_from([Path(folder)])
