"""What a store holds, in terms that mean the same in another store.

A version's name does not: `_2` only says that it came second there. So versions are matched by
their recorded inputs.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath

from rlverdict.store.checkpoints import steps_saved
from rlverdict.store.inputs.values import Input
from rlverdict.store.inputs.versions import InputsRecord
from rlverdict.store.records import MANIFEST, Manifest, Scores, read_record
from rlverdict.store.run_store import damaged

_VERSION = re.compile(r"(.*-[0-9a-f]{16})(?:_(\d+))?")


@dataclass
class RunCopy:
    """A run's folder in one store."""

    store: Path
    path: Path
    manifest: Manifest | None
    steps: int
    """Those of its last checkpoint, if it is not finished."""
    evaluations: dict[str, Path]


@dataclass
class Contents:
    """Of one folder of a store: an agent's runs on one task, or the studies."""

    records: dict[str, InputsRecord | None] = field(default_factory=dict)
    """By the name of the file. None for one that is damaged."""
    runs: dict[str, dict[str, RunCopy]] = field(default_factory=lambda: defaultdict(dict))
    """By the names of the base folder and of the run's own."""
    journals: dict[str, Path] = field(default_factory=dict)
    n_unusable: int = 0
    """Runs that are damaged, or that ended before their first checkpoint."""

    @classmethod
    def of(cls, store: Path, folder: PurePosixPath) -> "Contents":
        contents, path = cls(), store / folder
        for run in sorted(path.glob("[0-9]*-*/[0-9]*-*-*")):
            if copy := _copy_in(store, run):
                contents.runs[run.parent.name][run.name] = copy
            else:
                contents.n_unusable += 1
        contents.journals = {file.stem: file for file in sorted(path.glob("*.log"))}
        # Last, so that they cover all the work above, even if a command is adding to it.
        files = sorted(path.glob("inputs/*.json"), key=lambda file: _numbered(file.stem))
        contents.records = {file.stem: read_record(InputsRecord, file) for file in files}
        return contents

    def add_version(
        self, place: str, record: InputsRecord, own_name: str | None, taken: Collection[str]
    ) -> str:
        """Join `record` to the version of `place` whose inputs agree with it, or else make a new
        one. Gives its file's name. `own_name` is that of work from release 1."""
        for number in count(1):
            slot = place if number == 1 else f"{place}_{number}"
            if not (slot in self.records or slot in self.runs or slot in self.journals):
                self.records[slot] = record.model_copy(update={"name": own_name or slot})
                return slot
            known = self.records.get(slot)
            if known and slot not in taken and _is_same_version(known, record):
                seen = {each[:3] for each in known.inputs}  # without their places on one machine
                if new := [each for each in record.inputs if each[:3] not in seen]:
                    inputs = sorted([*known.inputs, *new], key=repr)
                    self.records[slot] = known.model_copy(update={"inputs": inputs})
                return slot
        raise AssertionError

    def add_versions(
        self, other: "Contents", on_another_version: Callable[[list[str]], None]
    ) -> dict[tuple[str, str], str]:
        """Gives what each of the other's names becomes here. Training and studies have the key
        `("", name)`, and scores `(the name of their training, name)`."""
        names: dict[tuple[str, str], str] = {}
        taken: set[str] = set()
        trained = {record.name for record in other.records.values() if record}
        before = dict(self.records)
        # Training first, since the name of its scores begins with its own.
        by_kind = sorted(other.records.items(), key=lambda item: _training_of(item[0]) != "")
        for slot, record in by_kind:
            place, training = _numbered(slot)[0], _training_of(slot)
            if record is None or (training and ("", training) not in names):
                continue
            place = names["", training] + place.removeprefix(training) if training else place
            new = self.add_version(
                place, record, None if record.name == slot else record.name, taken
            )
            taken.add(new)
            names[training, record.name] = self.records[new].name  # type: ignore[union-attr]
            if new not in before and (first := before.get(place)):
                on_another_version(differing_inputs(first.inputs, record.inputs))
        # Work without a record is release 1's, which keeps its name until a command adopts it.
        for name in {*other.runs, *other.journals} - trained:
            if _numbered(name)[1] == 1 and name not in other.records and name not in self.records:
                names["", name] = name
        return names


def differing_inputs(a: Iterable[Input], b: Iterable[Input]) -> list[str]:
    """Those that both name, with different values. The versions of libraries do not count."""
    values: list[dict[Input, set[str | None]]] = [defaultdict(set), defaultdict(set)]
    for own, inputs in zip(values, (a, b), strict=True):
        for each in (each for each in inputs if each.kind != "version"):
            own[Input(each.kind, each.name, None)].add(each.digest)
    return sorted(
        str(k) for k in values[0].keys() & values[1].keys() if values[0][k] != values[1][k]
    )


def _is_same_version(a: InputsRecord, b: InputsRecord) -> bool:
    return a.is_sound == b.is_sound and not differing_inputs(a.inputs, b.inputs)


def _numbered(name: str) -> tuple[str, int]:
    found = _VERSION.fullmatch(name)
    return (found[1], int(found[2] or 1)) if found else (name, 1)


def _training_of(name: str) -> str:
    """Empty unless this is a version of some scores."""
    start = name.rpartition("-")[0]
    return start if start[:1].isdecimal() and _VERSION.fullmatch(start) else ""


def _copy_in(store: Path, path: Path) -> RunCopy | None:
    if manifest := read_record(Manifest, path / MANIFEST):
        scored = {f.stem: f for f in path.glob("evaluations/*.json") if read_record(Scores, f)}
        is_sound = not damaged(path, manifest)
        return RunCopy(store, path, manifest, manifest.steps, scored) if is_sound else None
    steps = steps_saved(path)
    return None if steps is None else RunCopy(store, path, None, steps, {})
