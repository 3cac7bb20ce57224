"""How far the latest command on a result has come."""

from contextlib import suppress
from pathlib import Path

from rlverdict.results.metadata import Record

STATES = ("finished", "running", "failed", "left")


class Counts(Record):
    """Of one entry of `agents:` on one environment."""

    agent: str
    env: str
    finished: int = 0
    running: int = 0
    failed: int = 0
    left: int = 0


class Pending(Record):
    """A run that the command left undone. A cluster may be at work on it."""

    agent: str
    env: str
    folder: str
    scores: str | None
    """The key of its evaluation, if it is to be scored."""


class Status(Record):
    stage: str
    started: float
    updated: float
    ending: str | None = None
    """FINISHED, FAILED, KILLED or SCHEDULED; None while it runs, or if it could not say."""
    is_tuning: bool = False
    groups: list[Counts] = []
    running: list[str] = []
    failures: list[str] = []
    """These two list the first few."""
    seconds_left: float | None = None
    is_guess: bool = False
    pending: list[Pending] = []
    run_folders: list[str] = []
    """In the store, those that hold its runs, one for each agent and environment."""


def status_path(output_dir: Path, folder: str) -> Path:
    return output_dir / "05_model_input" / folder / "status.json"


def read_status(path: Path) -> Status | None:
    with suppress(OSError, ValueError):
        return Status.model_validate_json(path.read_bytes())
    return None
