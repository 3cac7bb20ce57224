"""Paths, locks, and files that are either whole or absent whenever the process dies."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

# Windows refuses to replace a file while another process, such as a virus scanner, reads it.
_PAUSES_BEFORE_RETRIES = (0.01, 0.1, 0.5, 1) if os.name == "nt" else ()


def typed_path(text: str) -> Path:
    """A path as a user typed it. No shell expands the `~` in a file or in `--params key=~/x`."""
    path = Path(text.strip())
    try:
        return path.expanduser()
    except RuntimeError:  # `~draft.yml` names no user
        return path


@contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    """A file beside `path`, which takes its name if the block ends well."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with unfinished.open("w+b") as file:
            yield file
        _replace(unfinished, path)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise


def write_whole(path: Path, data: bytes) -> str:
    """Returns the checksum."""
    with writing_whole(path) as file:
        file.write(data)
    return checksum(data)


def _replace(source: Path, target: Path) -> Path:
    for seconds in _PAUSES_BEFORE_RETRIES:
        try:
            return source.replace(target)
        except PermissionError:
            time.sleep(seconds)
    return source.replace(target)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum_of_rest(file: Any) -> str:
    """Of an open file, from where it stands."""
    return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, expected_checksum: str) -> bool:
    try:
        with path.open("rb") as file:
            return checksum_of_rest(file) == expected_checksum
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
