"""Reading files within the size limits."""

import gzip
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.common.text import decode_text, encoding_of
from rlverdict.importers.notes import Notes

MOST_BYTES, MOST_BINARY_BYTES = 100 * 10**6, 2 * 10**9
MOST_CELLS, MOST_POINTS, MOST_RUNS, MOST_FOLDER_ENTRIES = 10**7, 3 * 10**7, 200_000, 200_000


def check_size(path: Path, size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        most = f"{limit // 10**6:,} MB" if unit == "bytes" else f"{limit:,} {unit}"
        raise UserError(f"{path} holds more than {most}, which is the limit. Thin the curves.")


def list_files(root: Path, pattern: str | None) -> tuple[list[Path], list[Path]]:
    """The visible files below `root` that match `pattern`, and the folders there."""
    found, folders, seen, count = [], [root], {root.resolve()}, 0
    for folder in folders:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            check_size(root, count := count + 1, MOST_FOLDER_ENTRIES, "files and folders")
            if (path := folder / entry.name).name.startswith((".", "~$", "__MACOSX", "__pyc")):
                continue
            if entry.is_file() and fnmatchcase(path.relative_to(root).as_posix(), pattern or "*"):
                found.append(path)
            elif entry.is_dir() and (real := path.resolve()) not in seen:
                if entry.is_symlink() and real.is_relative_to(root.resolve()):
                    continue  # A link such as `latest` is not another run.
                seen.add(real)
                folders.append(path)
    return sorted(found), folders


def plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    check_size(path, path.stat().st_size, MOST_BYTES)
    if (data := path.read_bytes()).startswith(b"\x1f\x8b"):
        with as_damage(path, "gzip file"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
    check_size(path, len(data), MOST_BYTES)
    return data


def read_text(path: Path, encoding: str | None, notes: Notes) -> str:
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80\x04", b"\x80\x05")):
        raise UserError(f"{path} is not text, despite its name. Give it its true extension.")
    try:
        if (found := encoding or encoding_of(data)) == "cp1252" and not encoding:
            notes.add("Read as Windows-1252: {}. If names look wrong, set encoding.", path.name)
        return decode_text(data, found).replace("\0", "")
    except UnicodeError:
        cure = "Save it as UTF-8, or name its encoding, as in encoding=gbk."
        raise UserError(f"{path} is not text in {encoding or 'a usual encoding'}. {cure}") from None


def read_archive(path: Path) -> io.BytesIO:
    """zipfile never yields more of a member than the size that it declares."""
    members = zipfile.ZipFile(io.BytesIO(data := read_bytes(path))).infolist()
    check_size(path, sum(member.file_size for member in members), MOST_BYTES)
    return io.BytesIO(data)


@contextmanager
def as_damage(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for whatever a format's library raises; they raise all sorts."""
    try:
        yield
    except (UserError, PermissionError):
        raise
    except Exception as error:
        raise UserError(f"{path} is not a whole {kind} ({error!s:.120}). Copy it again.") from None
