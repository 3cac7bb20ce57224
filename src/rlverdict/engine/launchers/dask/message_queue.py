"""Messages from tasks in hand to the client, through a queue on the scheduler.

The queue is short and messages go in pieces, so a large checkpoint never fills the scheduler.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Client, Queue

from rlverdict.engine.jobs.messages import Stopped

_PIECE_BYTES = 1_000_000
_MOST_PIECES = 256


class Message(NamedTuple):
    key: str
    """The Dask task that it comes from."""
    execution: str
    """Differs when Dask has started that task again, after losing its worker."""
    messages: list[Any]


class MessageQueue:
    def __init__(self, name: str, client: Client) -> None:
        self._queue = Queue(name, client, maxsize=_MOST_PIECES)
        self._pieces: dict[str, list[bytes]] = defaultdict(list)

    def post(self, queued: Message, is_abandoned: Callable[[], bool]) -> None:
        """Waits while the queue is full, and raises `Stopped` if nobody will empty it."""
        data = pickle.dumps(queued)
        for start in range(0, len(data), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            while not self._put([queued.execution, data[start:end], end >= len(data)]):
                if is_abandoned():
                    raise Stopped

    def messages_queued(self) -> Iterator[Message]:
        for execution, piece, is_last in self._queue.get(batch=True):
            self._pieces[execution].append(piece)
            if is_last:
                yield pickle.loads(b"".join(self._pieces.pop(execution)))

    def close(self) -> None:
        self._queue.close()

    def _put(self, piece: list[Any]) -> bool:
        with suppress(TimeoutError):
            self._queue.put(piece, timeout=2)
            return True
        return False
