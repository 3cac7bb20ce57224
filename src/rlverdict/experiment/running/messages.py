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


@dataclass(frozen=True)
class Progress:
    fraction: float
    steps: int
    curves: Curves | None = None
