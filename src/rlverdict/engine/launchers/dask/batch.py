"""Seeing one batch of tasks through a cluster whose workers come and go."""

import math
import pickle
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker

from rlverdict.engine.jobs.messages import Died, Evicted
from rlverdict.engine.launchers import worker
from rlverdict.engine.launchers.base import (
    SECONDS_TO_SAVE,
    RemoteTask,
    Task,
    WorkerFailure,
    has_room,
)
from rlverdict.engine.launchers.dask import session
from rlverdict.engine.launchers.dask.dispatcher import TaskDispatcher
from rlverdict.engine.launchers.dask.host import Lacking, Mismatch
from rlverdict.engine.launchers.dask.message_queue import Message
from rlverdict.engine.launchers.signals import interrupt_deferred
from rlverdict.engine.launchers.worker_process import POLL_SECONDS

_SPARE_TASKS = 16
"""Sent beyond two for each thread, so that an adaptive cluster sees a reason to grow."""
_SECONDS_TO_FETCH = 60
_SECONDS_TO_MISS_A_WORKER = 2
"""By then the roll has been called again, so that no actor is sent to a worker that has gone."""
_WORKER_LOST = Evicted("the Dask worker was lost")


@dataclass
class _RemoteAttempt:
    index: int
    remote_task: RemoteTask
    future: Future
    actor_hosts: tuple[str, ...]
    execution: str | None = None
    has_saved_work: bool = False


class TaskBatch:
    """Only a few tasks for each thread are at the scheduler at once, so thousands cost no more
    memory than tens, and each leaves with its newest checkpoint."""

    def __init__(self, dispatcher: TaskDispatcher, tasks: Sequence[Task]) -> None:
        self.dispatcher, self._tasks = dispatcher, tasks
        self.in_hand: dict[str, _RemoteAttempt] = {}
        self._waiting = deque(range(len(tasks)))
        self._finished: deque[tuple[int, Any]] = deque()
        self._deaths: Counter[int] = Counter()
        self._needing_files: set[int] = set()
        self._something_ended = threading.Event()
        self._has_actors = any(task.n_actors for task in tasks)
        self._last_eviction = -math.inf

    def results(self) -> Iterator[tuple[int, Any]]:
        while self._waiting or self.in_hand or self._finished:
            self.dispatcher.connection.call_the_roll()
            self._hand_out()
            while self._finished:
                yield self._finished.popleft()
            if self._waiting or self.in_hand:
                self._listen()

    def stop(self) -> None:
        """Give the tasks that have begun time to send their work home."""
        try:
            with suppress(OSError, CancelledError):
                if self.dispatcher.connection.is_alive():
                    self._wait_for_last_words()
        finally:
            for key in list(self.in_hand):
                self._drop(key)

    def _wait_for_last_words(self) -> None:
        connection = self.dispatcher.connection
        answers = connection.on_workers(session.stop, self.dispatcher.session).values()
        running = {key for keys in answers if isinstance(keys, list) for key in keys}
        for key in list(self.in_hand):
            if key not in running and not self.in_hand[key].future.done():
                self._drop(key)
        deadline = time.monotonic() + SECONDS_TO_SAVE
        while self.in_hand and time.monotonic() < deadline:
            self._listen()

    def _hand_out(self) -> None:
        held_elsewhere = []
        while self._waiting and self._has_room(self._tasks[self._waiting[0]]):
            index = self._waiting.popleft()
            task = self._tasks[index]
            assert task.pack is not None
            if (remote_task := task.pack()) is None:
                held_elsewhere.append(index)
                continue
            try:
                actors = self._place_actors(task.n_actors)
                future = self.dispatcher.submit(
                    task, remote_task, actors, index in self._needing_files
                )
            except BaseException:
                remote_task.close()
                raise
            self.in_hand[str(future.key)] = _RemoteAttempt(index, remote_task, future, actors)
            future.add_done_callback(lambda _: self._something_ended.set())
        self._waiting += held_elsewhere

    def _has_room(self, task: Task) -> bool:
        threads = sum(self.dispatcher.connection.threads.values())
        if not self._has_actors:
            return len(self.in_hand) < 2 * threads + _SPARE_TASKS
        if time.monotonic() - self._last_eviction < _SECONDS_TO_MISS_A_WORKER:
            return False
        # Dask does not see actors, so it must not be given more than there is room for.
        others = (self._tasks[attempt.index] for attempt in self.in_hand.values())
        return threads > 0 and has_room(task, others, threads)

    def _place_actors(self, n_actors: int) -> tuple[str, ...]:
        if not n_actors:
            return ()
        threads = self.dispatcher.connection.threads
        load = Counter(host for each in self.in_hand.values() for host in each.actor_hosts)
        hosts = []
        for _ in range(n_actors):
            hosts.append(min(threads, key=lambda address: (load[address] + 1) / threads[address]))
            load[hosts[-1]] += 1
        return tuple(hosts)

    def _listen(self) -> None:
        self._something_ended.wait(POLL_SECONDS)
        self._something_ended.clear()
        # Listed before the queue is read, so that no message of theirs is still to come.
        ended = [key for key, attempt in self.in_hand.items() if attempt.future.done()]
        with interrupt_deferred():  # a message is delivered once, and later ones build on it
            for queued in self.dispatcher.message_queue.messages_queued():
                self._read(queued)
            for key in ended:
                if key in self.in_hand:
                    self._collect(key)

    def _collect(self, key: str) -> None:
        try:
            report = self.in_hand[key].future.result(timeout=_SECONDS_TO_FETCH)
        except (KilledWorker, TimeoutError):  # the latter if the report died with its worker
            self._note_death(key, _WORKER_LOST)
        except ImportError as error:  # a worker that took it before the roll was called
            self.dispatcher.connection.refuse_mismatch("worker that joined last", error)
        else:
            if self._read(report.last_message):
                self._end(key, report.ending)

    def _read(self, queued: Message) -> bool:
        """False if the attempt that wrote it has been given up."""
        attempt = self.in_hand.get(queued.key)
        if attempt is None:
            return False
        if attempt.execution not in (None, queued.execution):
            # Dask has started it again as it was first sent, without the checkpoints since.
            self._note_death(queued.key, _WORKER_LOST)
            return False
        attempt.execution = queued.execution
        for message in queued.messages:
            if isinstance(message, worker.Printed):
                print(message.text)
            elif attempt.remote_task.store(content := pickle.loads(message)):
                attempt.has_saved_work = True
            else:
                self._tasks[attempt.index].on_message(content)
        return True

    def _end(self, key: str, ending: Any) -> None:
        attempt = self.in_hand[key]
        if isinstance(ending, Died):
            self._note_death(key, ending)
            return
        result = pickle.loads(ending) if isinstance(ending, bytes) else ending
        if isinstance(ending, bytes) and not isinstance(result, WorkerFailure):
            result = attempt.remote_task.end(result)
        self._drop(key)
        if isinstance(ending, Mismatch):
            self.dispatcher.connection.refuse_mismatch(
                f"worker at {ending.address}", ending.software
            )
        elif ending is None or isinstance(ending, Lacking):
            self._needing_files.add(attempt.index)
            self._waiting.appendleft(attempt.index)
        else:
            self._finished.append((attempt.index, result))

    def _note_death(self, key: str, death: Died) -> None:
        attempt = self._drop(key)
        index, is_eviction = attempt.index, isinstance(death, Evicted)
        if is_eviction:
            self._last_eviction = time.monotonic()
        self._deaths[index] += not (is_eviction and attempt.has_saved_work)
        if self._deaths[index] <= self._tasks[index].retries:
            self._waiting.appendleft(index)
        else:
            self._finished.append((index, WorkerFailure.to_deaths(self._deaths[index], str(death))))

    def _drop(self, key: str) -> _RemoteAttempt:
        attempt = self.in_hand.pop(key)
        attempt.future.release()
        attempt.remote_task.close()
        return attempt
