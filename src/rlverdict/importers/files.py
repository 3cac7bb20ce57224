"""Reading files within the size limits."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.common.text import decode_text, encoding_of
from rlverdict.importers.notes import Notes

MOST_BYTES = 100 * 10**6
MOST_BINARY_BYTES = 2 * 10**9
MOST_CELLS = 10 * 10**6
MOST_POINTS = 30 * 10**6
MOST_RUNS = 200_000
MOST_FOLDER_ENTRIES = 200_000


def check_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        most = f"{limit // 10**6:,} MB" if unit == "bytes" else f"{limit:,} {unit}"
        raise UserError(
            f"{path} holds more than {most}, which is the limit. "
            "Keep only the results that you need, or thin the curves."
        )


def plain_name(path: Path) -> str:
    """The file's name in lower case, without `.gz`."""
    return path.name.lower().removesuffix(".gz")


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    check_size(path, path.stat().st_size, MOST_BYTES, "bytes")
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise _damaged(path, "gzip file", error) from None
    check_size(path, len(data), MOST_BYTES, "bytes")
    return data


def read_text(path: Path, encoding: str | None, notes: Notes) -> str:
    data = read_bytes(path)
    try:
        found = encoding or encoding_of(data)
        text = decode_text(data, found)
    except UnicodeError:
        raise UserError(
            f"{path} is not text in {encoding or 'a usual encoding'}. "
            "Save it as UTF-8, or name its encoding, as in encoding=gbk."
        ) from None
    if data.startswith((b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80\x04", b"\x80\x05")):
        raise UserError(f"{path} is not text, despite its name. Give it its true extension.")
    if encoding is None and found == "cp1252":
        notes.add("Read as Windows-1252: {}. If names look wrong, set encoding.", path.name)
    return text.replace("\0", "")


def read_archive(path: Path, kind: str) -> io.BytesIO:
    """A zip archive whose members are within the limit once unpacked."""
    data = io.BytesIO(read_bytes(path))
    with as_damage(path, kind), zipfile.ZipFile(data) as archive:
        # zipfile never yields more of a member than the size that it declares.
        check_size(
            path, sum(member.file_size for member in archive.infolist()), MOST_BYTES, "bytes"
        )
    data.seek(0)
    return data


@contextmanager
def as_damage(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for whatever a format's library raises; they raise all sorts."""
    try:
        yield
    except (UserError, PermissionError):
        raise
    except Exception as error:
        raise _damaged(path, kind, error) from None


def _damaged(path: Path, kind: str, error: Exception) -> UserError:
    return UserError(f"{path} is not a whole {kind} ({error!s:.120}). Copy or export it again.")
