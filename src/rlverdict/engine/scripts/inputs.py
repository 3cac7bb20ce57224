"""The user's files that a script used: those in its command, and those that Python saw it open."""

import glob
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.common.libraries import OUR_PACKAGE, is_library
from rlverdict.engine.scripts.invocation import Invocation
from rlverdict.store.code_digest import parse
from rlverdict.store.inputs.values import Input, Project, file_digest

_EDITED_MEANWHILE = "edited during the run"
_SENT_SUFFIXES = (".py", ".sh", ".yml", ".yaml", ".json", ".toml", ".xml", ".gin", ".cfg")
_LARGEST_ARCHIVE = 100_000_000


def digests_of(invocation: Invocation) -> dict[Path, str | None]:
    """Of the command's files, and of the source that their text leads to. That much is known even
    where Python is started in a way that hides from us what it loads."""
    found: dict[Path, str | None] = {}
    pending, roots = list(invocation.named_files), {invocation.folder: None}
    while pending:
        if (path := pending.pop()) not in found and (digest := file_digest(path)):
            found[path] = digest
            roots |= {} if (path.parent / "__init__.py").exists() else {path.parent: None}
            pending += (root / name for name in _names_in(path) for root in (*roots, path.parent))
            _forget_older_bytecode(path)
    return found


def _names_in(path: Path) -> Iterator[str]:
    if path.suffix == ".sh":
        yield from re.findall(r"\w[\w./-]*\.(?:py|sh)\b", path.read_text(errors="replace"))
    for each in parse("", path, path.read_bytes()).imports if path.suffix == ".py" else ():
        parts = [part for part in (*each.module.split("."), each.name) if part]
        for folder in accumulate(parts, "{}/{}".format):
            yield from (f"{folder}.py", f"{folder}/__init__.py")


def _forget_older_bytecode(path: Path) -> None:
    """Python compares whole seconds and sizes, and so can miss a quick edit."""
    for cached in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
        with suppress(OSError):
            if cached.stat().st_mtime_ns < path.stat().st_mtime_ns:
                cached.unlink()


def inputs_of(
    named: dict[Path, str | None], files_list: Path, project: Project, store: Path
) -> frozenset[Input]:
    """`named` has the digests of the command's files from before it started."""
    uses = list(_uses(files_list))
    written = {path for use, path, _ in uses if use == "write"}
    found = {}
    for use, path, changed in uses:
        # Data outside the project is mostly some library's cache.
        is_users = path.is_relative_to(project.root) or use == "code"
        is_own = path in written or path.suffix == ".pyc" or path.is_relative_to(OUR_PACKAGE)
        if is_users and not (is_own or is_library(path)) and (digest := file_digest(path)):
            found[path] = digest if path.stat().st_mtime_ns == changed else _EDITED_MEANWHILE
    found |= {path: digest for path, digest in named.items() if digest and path not in written}
    return frozenset(
        project.input("file", str(path), digest)
        for path, digest in found.items()
        if not path.is_relative_to(store)
    )


def archive_of(invocation: Invocation, root: Path, store: Path) -> bytes:
    """For a machine without the project: the command's files, and the source beside them."""
    named = [path for path in invocation.named_files if not is_library(path)]
    folders = {invocation.folder, *(path.parent for path in named if path.suffix in _SENT_SUFFIXES)}
    files = {*named, *(path for folder in folders for path in _source_in(folder, store.parent))}
    files = {path for path in files if path.is_relative_to(root)}
    if sum(path.stat().st_size for path in files) > _LARGEST_ARCHIVE:
        raise UserError(
            f"the source in {invocation.folder} is too large to send to Dask's workers."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(files):
            archive.write(path, path.relative_to(root))
    return buffer.getvalue()


def unpack(archive: Path, root: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            Path(opened.extract(member, root)).chmod(member.external_attr >> 16 & 0o777)


def _source_in(folder: Path, output_dir: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_file() and path.suffix in _SENT_SUFFIXES:
            yield path
        elif path.is_dir() and not (path.name.startswith(".") or path.is_symlink()):
            is_source = path != output_dir and not (path / "pyvenv.cfg").exists()
            yield from _source_in(path, output_dir) if is_source else ()


def _uses(files_list: Path) -> Iterator[tuple[str, Path, int]]:
    for line in files_list.read_bytes().splitlines() if files_list.exists() else ():
        with suppress(ValueError):  # cut short by a kill
            use, name, changed = json.loads(line)
            yield use, Path(name), changed
