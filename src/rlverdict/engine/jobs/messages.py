"""What a job and its launcher say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rlverdict.engine.jobs.curves import Curves

CHECKPOINTED = "checkpointed"
"""The message that follows each checkpoint, while the run's folder is at rest."""


class ActorProcess(Protocol):
    """A process that serves one job, a request at a time."""

    def ask(self, request: "Callable[[Channel], Any]") -> None:
        """Have the actor call `request`, without waiting."""

    def answer(self, seconds: float | None = None) -> Any:
        """What the request returned. Raises `Died`, or `TimeoutError` after `seconds`."""

    def close(self) -> None:
        """End the process."""


class Channel(Protocol):
    def send(self, message: Any) -> None:
        """Pass a message to the parent."""

    def stop_requested(self) -> bool:
        """Whether the job should save its work and raise `Stopped`."""

    def start_actor(self) -> ActorProcess:
        """A new process, wherever the launcher has room. The job closes it."""


class Stopped(BaseException):
    """The job was asked to stop, and has saved what it could."""


class Died(BaseException):
    """A process that the job needed has ended. That is no result: the launcher tries again."""


class Evicted(Died):
    """It was ended from outside, as at a wall time, or its machine was lost."""


def heartbeat(channel: Channel) -> None:
    """Show that the job is alive, at a point where stopping loses nothing."""
    if channel.stop_requested():
        raise Stopped
    channel.send(None)


@dataclass(frozen=True)
class Progress:
    fraction: float
    """Of the training; 1 once only the evaluation is left."""
    steps: int
    curves: Curves | None = None
