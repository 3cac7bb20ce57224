"""An input of a run, and whether it still has the value that the run saw."""

import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from rlverdict.common.libraries import edited_files
from rlverdict.store.code_digest import Sources, source_digest
from rlverdict.store.fingerprint import digest
from rlverdict.store.revisions import changes_to_built_ins

Kind = Literal["file", "folder", "variable", "library", "built-in", "version"]

SET_BY_CODE = "RLVERDICT_SET_BY_CODE"
"""Lists the variables that runs have set. It is a variable itself, so that workers inherit it."""

# A second edit within the file system's tick leaves the times as they were.
_SECONDS_UNTIL_TIMES_ARE_TRUSTED = 2
_digests: dict[str, tuple[tuple[int, ...], str]] = {}


class Input(NamedTuple):
    kind: Kind
    name: str
    """A path is relative to the project or, after `./`, to the current folder."""
    digest: str | None
    """None for what was absent, unset or unedited."""
    absolute: str | None = None
    """Given for a path outside the project, which may or may not move with it."""

    def __str__(self) -> str:
        return {
            "folder": f"the list of files in {self.absolute or self.name.removeprefix('./')}",
            "variable": f"the variable {self.name}",
            "library": f"the code of {self.name}",
            "built-in": f"the code of {self.name}",
        }.get(self.kind, self.absolute or self.name.removeprefix("./"))


def file_digest(path: str | Path) -> str | None:
    """Of Python source, without its comments. None if this is not a file that can be read."""
    path = Path(path).absolute()
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if (known := _digests.get(str(path))) and known[0] == signature:
            return known[1]
        age = time.time() - max(status.st_mtime, status.st_ctime)
        with path.open("rb") as file:
            if path.suffix == ".py":
                found = source_digest(file.read())[:32]
            else:
                found = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except (OSError, ValueError):
        return None
    if age > _SECONDS_UNTIL_TIMES_ARE_TRUSTED:
        _digests[str(path)] = signature, found
    return found


def folder_digest(path: str | Path) -> str | None:
    try:
        names = [entry.name for entry in Path(path).iterdir()]
    except (OSError, ValueError):
        return None
    return digest(sorted(name for name in names if not name.startswith((".", "__pycache__"))))


def variable_digest(name: str) -> str | None:
    """Of the value that the user gave it, which a module may have replaced as it loaded."""
    now = digest(name, os.environ[name]) if name in os.environ else None
    given, since_set_to = json.loads(os.environ.get(SET_BY_CODE, "{}")).get(name, (now, now))
    return given if now == since_set_to else now


def library_digest(package: str) -> str | None:
    edited = sorted(edited_files(package))
    return digest([(path.name, file_digest(path)) for path in edited]) if edited else None


def built_in_digest(module_name: str) -> str | None:
    changes = changes_to_built_ins(Sources([f"{module_name}.__name__"]))
    return digest(changes) if changes else None


DIGESTS = {
    "file": file_digest,
    "folder": folder_digest,
    "variable": variable_digest,
    "library": library_digest,
    "built-in": built_in_digest,
}


@dataclass(frozen=True)
class Project:
    """The folder that inputs are named from, so that it can be moved or copied."""

    root: Path
    sent: tuple[tuple[str, Path], ...] = ()
    """On another machine: the modules and packages that were sent, and where they are at home."""

    @classmethod
    def around(cls, folders: Iterable[Path]) -> "Project":
        folder = next(iter(folders), Path.cwd())
        marked = (up for up in (folder, *folder.parents) if (up / "pyproject.toml").is_file())
        return cls(next(marked, folder))

    def sending(self, dotted_names: Iterable[str]) -> "Project":
        """For a machine that is sent the code behind these names."""
        return replace(self, sent=_packages_behind(frozenset(dotted_names), tuple(sys.path)))

    def input(self, kind: Kind, name: str, value: str | None) -> Input:
        if kind not in ("file", "folder"):
            return Input(kind, name, value)
        path = Path(name)
        if not path.is_absolute():
            return Input(kind, f"./{path.as_posix()}", value)
        for package, at_home in self.sent:
            for there in filter(path.is_relative_to, Sources().users_places(package)):
                path = at_home / path.relative_to(there)
        if path.is_relative_to(self.root):
            return Input(kind, path.relative_to(self.root).as_posix(), value)
        on_this_drive = path.drive == self.root.drive
        relative = Path(os.path.relpath(path, self.root)) if on_this_drive else path
        return Input(kind, relative.as_posix(), value, str(path))

    def paths(self, each: Input) -> list[Path]:
        """Where a file or folder may be now."""
        if each.name.startswith("./"):
            return [Path(each.name).absolute()]
        moved = Path(os.path.normpath(self.root / each.name))
        return [moved, Path(each.absolute)] if each.absolute else [moved]


@lru_cache(maxsize=64)
def _packages_behind(names: frozenset[str], _path: tuple[str, ...]) -> tuple[tuple[str, Path], ...]:
    code = Sources(names)
    packages = sorted({name.partition(".")[0] for name in code.digests})
    return tuple((name, place) for name in packages for place in code.users_places(name)[:1])


class Checker:
    """Compares inputs with their present values, looking at each only once."""

    def __init__(self, project: Project, ignored: Iterable[str] = ()) -> None:
        self.project, self._ignored = project, [text.removeprefix("./") for text in ignored]
        self._verdicts: dict[Input, bool] = {}

    def changed(self, inputs: Iterable[Input]) -> list[str]:
        return sorted({str(each) for each in inputs if not self._holds(each)})

    def _holds(self, each: Input) -> bool:
        if each not in self._verdicts:
            is_exempt = each.kind == "version" or self._is_ignored(each)
            self._verdicts[each] = is_exempt or self._present_values(each) == {each.digest}
        return self._verdicts[each]

    def _present_values(self, each: Input) -> set[str | None]:
        value_of = DIGESTS[each.kind]
        if each.kind not in ("file", "folder"):
            return {value_of(each.name)}
        return {value_of(str(path)) for path in self.project.paths(each)} - {None} or {None}

    def _is_ignored(self, each: Input) -> bool:
        name = f"${each.name}" if each.kind == "variable" else each.name.removeprefix("./")
        return any(
            fnmatchcase(spelling, pattern) or fnmatchcase(spelling, f"{pattern.rstrip('/')}/*")
            for pattern in self._ignored
            for spelling in filter(None, (name, each.absolute))
        )
