"""From what was seen during a job to the record of its inputs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.common.wording import listed
from rlverdict.store import revisions
from rlverdict.store.identity import Identity
from rlverdict.store.inputs import watching
from rlverdict.store.inputs.activity import Activity, Reads, credited, loaded
from rlverdict.store.inputs.frames import owner_of
from rlverdict.store.inputs.values import (
    Input,
    Project,
    built_in_digest,
    file_digest,
    folder_digest,
    library_digest,
)
from rlverdict.store.user_code import file_of, imports_of, used_modules

# The code that this process runs is the code that it loaded first.
_library_digest, _built_in_digest = cache(library_digest), cache(built_in_digest)
_ever_written: set[str] = set()


@dataclass
class Recorder:
    activity: Activity
    project: Project
    identities: tuple[Identity, ...]
    store: Path | None
    named: Reads
    """The files that settings name, since compiled code opens files unseen."""
    from_actors: dict[int, frozenset[Input]] = field(default_factory=dict)
    _named_at: dict[str, int | None] = field(default_factory=dict)
    _latest: tuple[object, frozenset[Input]] = (None, frozenset())

    def __post_init__(self) -> None:
        self._named_at = {name: _modified_at(name) for _, name in self.named}

    def inputs(self) -> frozenset[Input]:
        """All that the job has used so far, apart from what its keys cover."""
        activity = self.activity
        seen: tuple[int, ...] = (
            len(activity.reads),
            len(activity.written),
            len(self.named),
            len(sys.modules),
        )
        with watching.unwatched():
            self._find_unseen_writes()
        seen += (len(activity.rewritten),)
        if seen != self._latest[0] or activity.arguments:
            with watching.unwatched():
                reads: dict[Any, str | None] = self._with_modules(self._data())
                self._latest = (
                    seen,
                    frozenset(
                        self.project.input(kind, name, value)
                        for (kind, name), value in reads.items()
                        if kind not in ("file", "folder") or not self._is_output(kind, name)
                    ),
                )
        return self._latest[1].union(*self.from_actors.values())

    def cautions(self) -> list[str]:
        """About what the job read but also changed, which can never be found unchanged."""
        changed = {
            name
            for (kind, name), value in self.activity.reads.items()
            if kind in ("file", "folder") and value and self._is_output(kind, name)
        }
        names = sorted(n for n in changed | self.activity.rewritten if not self._is_stored(n))
        if not names:
            return []
        problem = f"{listed(names, 3)} changed during a run that uses it, so edits to it go unseen."
        return [f"{problem} If it shapes the results, name it in depends_on."]

    def _find_unseen_writes(self) -> None:
        """Such as those of `torch.save`, to a file that a setting names or a listed folder."""
        activity = self.activity
        for name, time in self._named_at.items():
            is_seen = ("file", name) in activity.reads or activity.is_output(name)
            if _modified_at(name) != time and not is_seen and name not in activity.arguments:
                activity.rewritten.add(name)
                _ever_written.add(name)
        for (kind, name), value in activity.reads.items():
            if kind == "folder" and folder_digest(name) != value:
                activity.rewritten.add(name)

    def _data(self) -> Reads:
        activity = self.activity
        # What another program changed is its output, even if a setting names it too.
        outputs = {n for n, (_, time) in activity.arguments.items() if _modified_at(n) != time}
        passed = {("file", name): value for name, (value, _) in activity.arguments.items()}
        guessed = {
            (kind, name): value
            for (kind, name), value in (self.named | passed).items()
            if name not in outputs and name not in _ever_written
        }
        kept_by_scripts = (credited.get(identity.key, {}) for identity in self.identities)
        return {
            r: v for reads in (guessed, *kept_by_scripts, activity.reads) for r, v in reads.items()
        }

    def _is_stored(self, name: str) -> bool:
        return self.store is not None and Path(name).resolve().is_relative_to(self.store)

    def _is_output(self, kind: str, name: str) -> bool:
        if kind == "folder":
            if name in self.activity.rewritten:
                return True
            folder = Path(os.path.abspath(name))  # noqa: PTH100
            if any(Path(path).parent == folder for path in self.activity.written):
                return True
        return self.activity.is_output(name) or self._is_stored(name)

    def _with_modules(self, reads: Reads) -> Reads:
        """`reads` with the modules that the job reached, and what is credited to those."""
        keyed = {name for identity in self.identities for name in identity.modules}
        stated = [name for identity in self.identities for name in identity.stated_modules]
        libraries = {name.partition(".")[0] for name in stated}
        found: Reads = {}
        pending, seen = [*reads.items(), *((("import", name), None) for name in stated)], set()
        while pending:
            read, value = pending.pop()
            kind, name = read
            if read in seen:
                continue
            seen.add(read)
            if kind != "import":
                found.setdefault(read, value)
                pending += credited.get(name, {}).items()
                continue
            if parent := name.rpartition(".")[0]:
                pending.append((("import", parent), None))
            if name in revisions.table()["built_ins"] and name not in keyed:
                found["built-in", name] = _built_in_digest(name)
            if (file := file_of(name)) and owner_of(file) == "user":
                used_modules[name] = file
                loaded.setdefault(file, file_digest(file))
                found["file", file] = loaded[file]
                imported = imports_of(name, file)
                libraries.update(each.partition(".")[0] for each in imported)
                pending += [
                    *credited.get(file, {}).items(),
                    *((("import", i), None) for i in imported),
                ]
        for name in keyed:
            found.pop(("file", file_of(name) or ""), None)
        for name in libraries:
            if (file := file_of(name)) and owner_of(file) == "library":
                found["library", name] = _library_digest(name)
        return found


@contextmanager
def recording(
    project: Project, *identities: Identity, store: Path | None = None
) -> Iterator[Recorder]:
    """Files are looked for in the settings of the first identity only."""
    named: Reads = {
        ("file", path): value
        for identity in identities[:1]
        for path in identity.possible_paths
        if (value := file_digest(path))
    }
    with users_code_from_source(), watching.watching() as activity:
        recorder = Recorder(activity, project, identities, store, named)
        try:
            yield recorder
        finally:
            with watching.unwatched():
                _credit_caches(recorder)


def learnt_here(identity: Identity) -> tuple[Reads, set[str]]:
    """What a worker could not find out: the reads that a script's objects have kept, and which
    of the files in the settings are outputs."""
    return credited.get(identity.key, {}), _ever_written.intersection(identity.possible_paths)


def take_over(identity: Identity, learnt: tuple[Reads, set[str]]) -> None:
    credited[identity.key].update(learnt[0])
    _ever_written.update(learnt[1])


def _credit_caches(recorder: Recorder) -> None:
    activity = recorder.activity
    _ever_written.update(name for _, name in recorder.named if activity.is_output(name))
    if not activity.has_kept_something():
        return
    for file, reads in activity.readers.items():
        # A script's or a notebook's code has no module, and belongs to the settings that hold it.
        owners = [file] if file in loaded else [identity.key for identity in recorder.identities]
        kept = {
            (kind, name): value
            for (kind, name), value in reads.items()
            if kind not in ("file", "folder") or not recorder._is_output(kind, name)
        }
        for owner in owners:
            credited[owner] = kept | credited[owner]


def _modified_at(name: str) -> int | None:
    return Path(name).stat().st_mtime_ns if Path(name).exists() else None
