"""What every launcher offers."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rlverdict.experiment.running.messages import Channel

SECONDS_TO_SAVE = 20
"""How long an interrupted task may take to save its work."""


@dataclass(frozen=True)
class Task:
    function: Callable[[Channel], Any]
    on_message: Callable[[Any], None]
    """Called in the parent with what the function sends."""
    retries: int = 0
    longest_silence: float | None = None
    """Seconds without a message, after the first, that show a task to be stuck."""


@dataclass(frozen=True)
class Lost:
    """The result of a task whose worker died on every attempt, or had to be killed."""

    reason: str

    @classmethod
    def to_deaths(cls, count: int, cause: str) -> "Lost":
        return cls(f"its worker died {'once' if count == 1 else f'{count} times'}: {cause}")

    @classmethod
    def to_silence(cls, seconds: float) -> "Lost":
        return cls(f"stopped after {seconds:g} s without a pause; raise time_limit to let it go on")


class Launcher(Protocol):
    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        """Each task's index and result, as it finishes. Closing the generator asks the tasks
        in hand to save their work and stop."""

    def close(self) -> None:
        """End the workers."""
