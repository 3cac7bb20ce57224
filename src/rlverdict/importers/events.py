"""Scalars in TensorBoard's event files.

TensorBoard's own reader takes minutes over millions of points. The events of one tag differ only
in their time, step and value, so we parse one of each form and read its fellows as an array.
"""

import struct
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlverdict.importers import files
from rlverdict.importers.notes import TORN, Notes, brief

_LARGEST_SCALAR_EVENT = 2**16
# Paths of field numbers in event.proto, summary.proto and tensor.proto.
_STEP, _VALUE, _TAG, _DTYPE, _SHAPE = (2,), (5, 1), (5, 1, 1), (5, 1, 8, 1), (5, 1, 8, 2)
_MESSAGES = {(5,), _VALUE, (5, 1, 8)}
_FLOATS = {(5, 1, 2), (5, 1, 8, 4), (5, 1, 8, 5), (5, 1, 8, 6)}
_VARINTS = {_STEP, (5, 1, 8, 7), (5, 1, 8, 10)}
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}
_CRC32C = np.arange(256, dtype=np.uint32)
for _ in range(8):
    _CRC32C = (_CRC32C >> 1) ^ (_CRC32C & 1) * np.uint32(0x82F63B78)


def read_scalars(path: Path, wanted: Callable[[str], bool], notes: Notes) -> dict[str, np.ndarray]:
    """Each tag's steps and values as two rows, in the order written; empty if not `wanted`."""
    files.check_size(path, path.stat().st_size, files.MOST_BINARY_BYTES)
    found: dict[str, list[np.ndarray]] = {}
    with files.as_damage(path, "event file"):
        for starts, records in _records_by_length(path, notes):
            while len(records):
                mask, step, scalars = _form(records[0, :-4].tobytes())
                alike = ~((records ^ records[0]) & mask).any(axis=1)
                for tag, span, dtype in scalars:
                    parts = found.setdefault(tag, [np.empty((3, 0))])
                    if wanted(tag):
                        rows = _checked(records[alike], starts[alike])
                        numbers = _numbers(rows[:, step]), _numbers(rows[:, span], dtype)
                        parts.append(np.array([starts[alike], *numbers], dtype=float))
                starts, records = starts[~alike], records[~alike]
    joined = {tag: np.hstack(parts) for tag, parts in found.items()}
    return {tag: points[1:, np.argsort(points[0])] for tag, points in joined.items()}


def _records_by_length(path: Path, notes: Notes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A record is its length, the length's checksum, an event, and the event's checksum."""
    data, heads, at, unpack = path.read_bytes(), array("q"), 0, struct.Struct("<Q").unpack_from
    while at + 12 <= len(data):
        heads.append(at)
        at += unpack(data, at)[0] + 16
    if at != len(data):
        notes.add(TORN, f"record of {brief(path)}")
    if not heads:
        return
    octets, starts = np.frombuffer(data, np.uint8), np.array(heads)
    lengths = _numbers(_checked(sliding_window_view(octets, 12)[starts], starts)[:, :8], "<i8")
    lengths[starts + lengths + 16 > len(data)] = 0
    for length in np.unique(lengths[(lengths > 0) & (lengths <= _LARGEST_SCALAR_EVENT)]):
        chosen = starts[lengths == length]
        yield chosen, sliding_window_view(octets, length + 4)[chosen + 12]


def _checked(rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`rows`, each of which must end with the masked CRC-32C of the rest."""
    crc = np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for column in rows[:, :-4].T:
        crc = _CRC32C.take(crc.astype(np.uint8) ^ column) ^ (crc >> 8)
    wrong = ((~crc >> 15) | (~crc << 17)) + np.uint32(0xA282EAD8) != _numbers(rows[:, -4:], "<u4")
    if wrong.any():
        raise ValueError(f"wrong checksum at byte {starts[wrong.argmax()]}")
    return rows


def _numbers(rows: np.ndarray, dtype: str | None = None) -> np.ndarray:
    """The number in each row of bytes: of `dtype`, or else a varint."""
    if dtype:
        return rows.copy().view(dtype)[:, 0]
    return ((rows & 0x7F).astype(np.int64) << 7 * np.arange(rows.shape[1])).sum(axis=1)


def _form(event: bytes) -> tuple[np.ndarray, slice, list[tuple[str, slice, str | None]]]:
    """The bits that events of this form share, where the step is, and where each scalar is."""
    mask = np.frombuffer(b"\xff" * len(event) + bytes(4), np.uint8).copy()
    step, scalars, tag, dtype = slice(0), [], "", None
    for field, span in _fields(event, 0, len(event), ()):
        if field not in (*_MESSAGES, _TAG, _DTYPE):
            mask[span] = 0x80 if field in _VARINTS else 0
        if field == _STEP:
            step = span
        elif field == _TAG:
            tag, dtype = event[span].decode(errors="replace"), _DTYPES[1]
        elif field == _DTYPE or (field == _SHAPE and event[span]):
            dtype = _DTYPES.get(event[span][0]) if field == _DTYPE else None
        elif dtype and field in _FLOATS | _VARINTS:
            scalars.append((tag, span, dtype if field in _FLOATS else None))
    return mask, step, scalars


def _fields(event: bytes, at: int, end: int, above: tuple) -> Iterator[tuple[tuple, slice]]:
    while at < end:
        key, start = _varint(event, at)
        number, at = _varint(event, start) if key & 7 in (0, 2) else (0, start)
        start = at if key & 7 == 2 else start
        at += {0: 0, 1: 8, 2: number, 5: 4}[key & 7]
        yield (field := (*above, key >> 3)), slice(start, at)
        if field in _MESSAGES:
            yield from _fields(event, start, at, field)


def _varint(event: bytes, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, start + 10) if event[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * k for k, byte in enumerate(event[start:end])), end
