"""Work with one key but different inputs lies side by side, so undoing an edit finds it again.

Each version has a record of its inputs, `inputs/<name>.json` beside it, which is written before
any work that relies on it. Later versions are named `<name>_2`, `<name>_3` and so on.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from rlverdict.results.metadata import FORMAT_VERSION, Record
from rlverdict.store.inputs.values import Checker, Input
from rlverdict.store.records import read_record, write_record


class InputsRecord(Record):
    format_version: int = FORMAT_VERSION
    name: str
    """What the work is stored as, which for work from release 1 is not the record's own name."""
    inputs: list[Input]
    is_sound: bool = False
    """It is known to be free of the faults in `engine/outdated.py`."""


@dataclass(frozen=True)
class Version:
    name: str
    record: PurePosixPath
    """Relative to the store."""
    inputs: frozenset[Input] = frozenset()
    """As they were when it was chosen."""
    changed: tuple[str, ...] = ()
    """For a new version, what has changed since the one before."""
    is_new: bool = True
    is_sound: bool = True
    fault: str = ""
    """For a new version, what was wrong with the one before."""

    def recorded(self, root: Path) -> frozenset[Input]:
        record = read_record(InputsRecord, root / self.record)
        return frozenset(record.inputs if record else ())

    def add(self, root: Path, inputs: Iterable[Input], withdrawn: Iterable[Input] = ()) -> None:
        """`withdrawn` were added earlier, and have since turned out to be outputs."""
        record = read_record(InputsRecord, root / self.record)
        stored = set(record.inputs if record else ())
        known = stored.difference(withdrawn).union(self.inputs, inputs)
        if record is None or known != stored or not record.is_sound:
            in_order = sorted(known, key=repr)
            record = InputsRecord(name=self.name, inputs=in_order, is_sound=True)
            write_record(root / self.record, record)


def choose_version(
    root: Path,
    place: PurePosixPath,
    checker: Checker,
    holds_work: Callable[[str], bool] = lambda name: False,
    fault: Callable[[], str | None] = lambda: None,
) -> Version:
    """The latest version of `place` whose inputs are unchanged, or else a new one. `fault` says
    what may be wrong with work that an earlier release stored."""
    chosen = None
    changed: tuple[str, ...] = ()
    for number in count(1):
        name = place.name if number == 1 else f"{place.name}_{number}"
        path = place.parent / "inputs" / f"{name}.json"
        record = read_record(InputsRecord, root / path)
        if record is None and not ((root / path).exists() or holds_work(name)):
            if chosen and not chosen.is_sound and (reason := fault()):
                return Version(name, path, fault=reason)
            return chosen or Version(name, path, changed=changed)
        # Another command may have written both just now.
        record = record or read_record(InputsRecord, root / path)
        if record is None:
            changed = (f"the record {root / path}",)
        elif not (changed := tuple(checker.changed(record.inputs))):
            chosen = Version(
                record.name, path, frozenset(record.inputs), (), False, record.is_sound
            )
    raise AssertionError
