"""What every launcher offers."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rlverdict.engine.jobs.messages import Channel

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
SECONDS_TO_SAVE = 20
"""How long an interrupted task may take to save its work."""


class RemoteTask:
    """One attempt at a task on a machine that shares no folder with this one."""

    function: Callable[[Channel, Path, Mapping[str, Path]], Any]
    """Called there, with an empty folder and the paths of the `shared_files`."""
    dotted_names: Iterable[str] = ()
    """The user's code behind these goes along."""
    shared_files: Mapping[str, Callable[[], bytes]] = {}
    """Data that many tasks share, by a name for its content. Each machine keeps what it gets."""

    def store(self, message: Any) -> bool:
        """Keep the work in a message from the function; False if it holds none."""
        return False

    def end(self, result: Any) -> Any:
        """The task's result, given the function's."""
        return result

    def close(self) -> None:
        """Called however the attempt ends."""


class Claim(NamedTuple):
    """How a later command knows a task that outlives the one which started it."""

    name: str
    folder: str
    """What it writes to, relative to the store. Nothing else may meanwhile."""
    still_holds: Callable[[Any], bool]
    """Whether a result that it gave earlier is true of the store now."""


class Unfinished(BaseException):
    """The command has done its part, and the rest of the study is done elsewhere or later.
    The message says how to go on. It is no error, so Kedro must not treat it as one."""


@dataclass(frozen=True)
class Task:
    function: Callable[[Channel], Any]
    on_message: Callable[[Any], None] = lambda message: None
    """Called in the parent with what the function sends."""
    retries: int = 0
    longest_silence: float | None = None
    """Seconds without a message, after the first, that show a task to be stuck."""
    pack: Callable[[], RemoteTask | None] | None = None
    """Readies it for another machine, or gives None while another command is at the same work."""
    n_actors: int = 0
    claim: Claim | None = None

    @property
    def cores(self) -> int:
        """A learner and its actors take turns, so the learner needs no core of its own."""
        return max(self.n_actors, 1)


def has_room(task: Task, in_hand: Iterable[Task], cores: int) -> bool:
    """A task that wants more cores than there are runs alone."""
    taken = sum(other.cores for other in in_hand)
    return taken == 0 or taken + task.cores <= cores


@dataclass(frozen=True)
class WorkerFailure:
    """The result of a task whose worker died on every attempt, or had to be killed."""

    reason: str

    @classmethod
    def to_deaths(cls, count: int, cause: str) -> "WorkerFailure":
        return cls(f"its worker died {'once' if count == 1 else f'{count} times'}: {cause}")

    @classmethod
    def to_silence(cls, seconds: float) -> "WorkerFailure":
        return cls(f"stopped after {seconds:g} s without a pause; raise time_limit to let it go on")


class Launcher(Protocol):
    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        """Each task's index and result, as it finishes. Closing the generator asks the tasks
        in hand to save their work and stop."""

    def close(self) -> None:
        """End the workers."""
