"""Paths, locks, and files that are either whole or absent whenever the process dies."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def typed_path(text: str) -> Path:
    """A path as a user typed it. No shell expands the `~` in a file or in `--params key=~/x`."""
    path = Path(text.strip())
    try:
        return path.expanduser()
    except RuntimeError:  # `~draft.yml` names no user
        return path


def write_whole(path: Path, data: bytes) -> str:
    """Write beside `path`, then rename. Returns the checksum."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        unfinished.write_bytes(data)
        unfinished.replace(path)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise
    return checksum(data)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_intact(path: Path, expected_checksum: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == expected_checksum
    except FileNotFoundError:
        return False


@contextmanager
def locked(path: Path, while_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold a lock that the operating system releases if this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    while True:
        try:
            lock.acquire(timeout=0.3)
            break
        except Timeout:
            while_waiting()
    try:
        yield
    finally:
        lock.release()
