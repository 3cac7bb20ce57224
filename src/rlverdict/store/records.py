"""The JSON that a run's folder holds."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from rlverdict.common.files import checksum, write_whole
from rlverdict.results.metadata import FORMAT_VERSION, GridPolicy, Record, refuse_newer_format

MANIFEST = "manifest.json"
FAILURE = "failure.json"


class StoredPolicy(Record):
    spent: int
    """The point of the budget that it stands for."""
    step: int
    file: str
    is_trimmed: bool = False
    """It lacks large attributes that `policy` does not use. The last checkpoint has them."""


class Trace(Record):
    """How far a run has come, and what it has written on the way."""

    budget: dict[str, int] | None
    spent: int = 0
    steps: int = 0
    seconds: float = 0.0
    policies: list[StoredPolicy] = []
    checksums: dict[str, str] = {}
    outputs: list[str] = []
    can_pause: bool = True
    depends_on_budget: bool = False
    stopped_early: bool = False
    exact: bool = True
    """False once it has resumed without its environment's state."""
    warnings: list[str] = []


class Manifest(Trace):
    """Written last: a run is finished exactly when it has one."""

    format_version: int = FORMAT_VERSION
    agent: str
    env: str
    run: int
    purpose: str
    seed: int
    until: int
    episodes: int
    recipe: dict[str, Any]
    settings: dict[str, Any]
    uses_pickle: bool
    """Whether loading the policy unpickles: the agent exports no arrays, or its settings hold
    live objects."""
    optimal_return: float | None
    versions: dict[str, str]
    sources: dict[str, str] = {}
    """A digest of each module and file in the run's key, to name the one that retrains it."""


class Scored(Record):
    """The returns of one stored policy."""

    spent: int
    step: int
    returns: list[float]
    lengths: list[int | None]

    @property
    def mean(self) -> float:
        return sum(self.returns) / len(self.returns)


class Scores(Record):
    """An evaluation of a run; the last entry is the one that counts."""

    horizon: int
    exact: bool
    policies: list[Scored]
    grid_policy: GridPolicy | None = None

    @property
    def score(self) -> float:
        return self.policies[-1].mean


R = TypeVar("R", bound=Record)


def sealed(record: Record) -> bytes:
    """One line of JSON that carries its own checksum."""
    content = record.model_dump(mode="json")
    return json.dumps({**content, "checksum": _checksum_of(content)}).encode()


def unsealed(kind: type[R], data: bytes, path: Path) -> R | None:
    """None if the data is damaged. A newer format is refused rather than overwritten."""
    try:
        content = json.loads(data)
    except ValueError:
        return None
    if not isinstance(content, dict):
        return None
    refuse_newer_format(content, path)
    try:
        return kind(**content) if content.pop("checksum", None) == _checksum_of(content) else None
    except ValidationError:
        return None


def write_record(path: Path, record: Record) -> None:
    write_whole(path, sealed(record))


def read_record(kind: type[R], path: Path) -> R | None:
    try:
        return unsealed(kind, path.read_bytes(), path)
    except FileNotFoundError:
        return None


def _checksum_of(content: dict[str, Any]) -> str:
    return checksum(json.dumps(content, sort_keys=True).encode())
