"""Scalars in TensorBoard's event files."""

import struct
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rlverdict.common.errors import UserError, missing_extra
from rlverdict.importers import files
from rlverdict.importers.notes import Notes, brief

# A record is its length, the length's checksum, an event, and the event's checksum.
_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_LARGEST_SCALAR_EVENT = 2**16


def read_scalars(
    paths: Sequence[Path], wanted: Collection[str], notes: Notes
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], set[str]]:
    """The steps and values of the `wanted` tags, in lower case, and all the scalar tags.

    The files are of one run. A later one takes over from its first step, as after a restart
    from a checkpoint.
    """
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
    except ImportError:
        raise missing_extra("Reading TensorBoard event files", "tensorboard") from None

    checksum = lru_cache(maxsize=1024)(masked_crc32c)
    series: dict[str, list[tuple[int, float]]] = {}
    tags = set()
    for path in sorted(paths, key=lambda path: path.name):
        found: dict[str, list[tuple[int, float]]] = {}
        with files.as_damage(path, "event file"):
            for record, stated in _records(path, checksum, notes):
                event = Event.FromString(record)
                for value in event.summary.value:
                    if (number := _scalar(value)) is None:
                        continue
                    tags.add(value.tag)
                    if value.tag.lower() in wanted:
                        # The checksum is slow, so only records that count are checked.
                        if checksum(record) != stated:
                            raise ValueError(f"wrong checksum near step {event.step}")
                        found.setdefault(value.tag.lower(), []).append((event.step, number))
        for tag, points in found.items():
            earlier = [point for point in series.get(tag, []) if point[0] < points[0][0]]
            if series.get(tag) and not earlier:
                raise UserError(
                    f"{path.parent} holds event files that each start '{tag}' afresh, but one "
                    "folder is one run. Give each run a folder, or choose with files=PATTERN."
                )
            if len(earlier) < len(series.get(tag, [])):
                notes.add("Steps repeated after a restart count once in {}.", brief(path.parent))
            series[tag] = earlier + points
    arrays = {tag: np.array(points, dtype=float) for tag, points in series.items()}
    return {tag: (points[:, 0], points[:, 1]) for tag, points in arrays.items()}, tags


def _records(path: Path, checksum: Any, notes: Notes) -> Iterator[tuple[bytes, int]]:
    size = path.stat().st_size
    files.check_size(path, size, files.MOST_BINARY_BYTES, "bytes")
    with path.open("rb") as file:
        position = 0
        while position + _HEAD.size <= size:
            head = file.read(_HEAD.size)
            length, stated = _HEAD.unpack(head)
            if checksum(head[:8]) != stated:
                raise ValueError(f"wrong checksum at byte {position}")
            end = position + _HEAD.size + length + _TAIL.size
            if end > size:
                break
            if length <= _LARGEST_SCALAR_EVENT:
                yield file.read(length), _TAIL.unpack(file.read(_TAIL.size))[0]
            else:
                file.seek(end)
            position = end
    if position < size:
        notes.add("A torn last record was dropped, with whatever it held: {}.", brief(path))


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if not value.HasField("tensor") or value.tensor.tensor_shape.dim:
        return None
    from tensorboard.util.tensor_util import make_ndarray

    array = make_ndarray(value.tensor)
    return float(array) if array.dtype.kind in "fiu" else None
