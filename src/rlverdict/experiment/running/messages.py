"""What a job and its launcher say to each other."""

from dataclasses import dataclass
from typing import Any, Protocol

from rlverdict.experiment.running.curves import Curves


class Channel(Protocol):
    def send(self, message: Any) -> None:
        """Pass a message to the parent."""

    def stop_requested(self) -> bool:
        """Whether the job should save its work and raise `Stopped`."""


class Stopped(BaseException):
    """The job was asked to stop, and has saved what it could."""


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
