"""The JSON that a run's folder holds."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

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
    wrappers_file: str | None = None
    """What wrappers had learnt from the observations."""

    @property
    def files(self) -> list[str]:
        return [self.file, *filter(None, [self.wrappers_file])]


class Trace(Record):
    """How far a run has come, and what it has written on the way."""

    budget: dict[str, int] | None
    spent: int = 0
    steps: int = 0
    seconds: float = 0.0
    compile_seconds: float | None = None
    """Spent compiling, which `seconds` leaves out. None if it was not timed apart."""
    cpu_seconds: float | None = None
    """The processor time of the run's own process while it trained, compiling included. Unlike
    `seconds`, it does not grow while the machine is busy with something else."""
    clock: list[tuple[int, int, float]] = []
    """Steps, episodes and `seconds` at some moments of training."""
    policies: list[StoredPolicy] = []
    checksums: dict[str, str] = {}
    outputs: list[str] = []
    can_pause: bool = True
    depends_on_budget: bool = False
    callback_horizon: list[int | None] | None = None
    """`[eval_horizon]`, if a callback that can stop the run has evaluated with it."""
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
    hardware: dict[str, str] = {}
    env_seed: int | None = None
    wrappers: list[str] | None = None
    training_only: list[str] = []
    counts_steps: bool = True
    """False for an agent whose own `fit` played where we could not see it."""
    command: str = ""
    """For a script, exactly what was run."""


class Scored(Record):
    """The returns of one stored policy."""

    spent: int
    step: int
    returns: list[float]
    lengths: list[int | None]
    info: dict[str, list[float]] = {}
    """A value for each episode, by the column of `evaluations` that it goes to."""

    @property
    def mean(self) -> float:
        return sum(self.returns) / len(self.returns)


class Scores(Record):
    """An evaluation of a run; the last entry is the one that counts."""

    horizon: int
    exact: bool
    policies: list[Scored]
    grid_policy: GridPolicy | None = None
    clipped_actions: int = 0
    is_always_alike: bool = False
    """An environment of the run is random in the same way under every seed."""
    kind: Literal["training", "evaluation"] = "evaluation"
    logged: str = ""
    """For a score that was read from a log, what it is."""
    logged_score: float | None = None
    notes: list[str] = []

    @property
    def score(self) -> float:
        return self.policies[-1].mean if self.logged_score is None else self.logged_score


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


def shared_optimum(manifests: Iterable[Manifest]) -> float | None:
    """None if the runs' optimal returns differ, as where each run draws its own maze."""
    optima = {manifest.optimal_return for manifest in manifests}
    return optima.pop() if len(optima) == 1 else None
