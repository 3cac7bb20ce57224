"""A remote task's start in a worker process on the other machine.

What passes the host is already pickled, so a Dask worker never imports a user's code or torch.
"""

import importlib
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlverdict.engine.jobs.messages import ActorProcess, Channel
from rlverdict.engine.launchers.worker import load_and_call


@dataclass(frozen=True)
class Arrival:
    function: bytes
    folder: Path
    code: Sequence[Path]
    """Folders of the user's modules."""
    shared_files: Mapping[str, Path]
    actor_hosts: Sequence[str]
    security: bytes

    def __call__(self, channel: Channel) -> bytes:
        import_from(self.code)
        sealing = _SealingChannel(channel, self)
        return pickle.dumps(load_and_call(self.function, sealing, self.folder, self.shared_files))


def import_from(folders: Sequence[Path]) -> None:
    if new := [str(folder) for folder in folders if str(folder) not in sys.path]:
        sys.path[:0] = new
        importlib.invalidate_caches()


class _SealingChannel:
    def __init__(self, channel: Channel, arrival: Arrival) -> None:
        self._channel, self._arrival = channel, arrival
        self._actor_hosts = iter(arrival.actor_hosts)

    def send(self, message: Any) -> None:
        self._channel.send(None if message is None else pickle.dumps(message))

    def stop_requested(self) -> bool:
        return self._channel.stop_requested()

    def start_actor(self) -> ActorProcess:
        from rlverdict.engine.launchers.dask.relay import RemoteActor

        arrival = self._arrival
        return RemoteActor(next(self._actor_hosts), pickle.loads(arrival.security), arrival.code)
