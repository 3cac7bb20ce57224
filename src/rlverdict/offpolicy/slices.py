"""A structured `.npy` file that workers fill slice by slice, and the record of what is done.

The record, `<name>.done.npy`, holds for each finished slice a hash of all that made it. It is
written after the slice, so a slice that was cut short is simply done again.

A finished slice that the file no longer has a place for waits in `set_aside/<name>/<key>.npz`.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

Index = tuple[int, ...]
Array = NDArray[Any]

RECORD = np.dtype([("key", "S16"), ("diverged", "?"), ("step", "i8"), ("seconds", "f8")])


@dataclass(frozen=True)
class SliceFile:
    path: Path
    field: str | None = None
    """The field whose leading axes index the slices; by default the array's own do."""

    def array(self) -> Array:
        """Read-only, and shared with every other process that maps it."""
        return np.load(self.path, mmap_mode="r")

    def slices(self, mode: Any = "r") -> Array:
        return self._slices_of(np.load(self.path, mmap_mode=mode))

    def records(self, mode: Any = "r") -> Array:
        return np.load(_record_of(self.path), mmap_mode=mode)

    def is_done(self, keys: Array) -> bool:
        absent = set(keys.flat) - self._finished().keys()
        return all(self._read_aside(key) is not None for key in absent)

    def arrange(
        self, keys: Array, dtype: np.dtype, shape: Index, label: Callable[[Array], None]
    ) -> list[Index]:
        """Lay the file out for the slices `keys`, keep those that are done, and list the others.

        `label` writes whatever does not belong to a slice.
        """
        finished = self._finished()
        kept = {index: finished[key] for index, key in np.ndenumerate(keys) if key in finished}
        missing = [index for index in np.ndindex(keys.shape) if index not in kept]
        self._set_aside({key: finished[key] for key in finished.keys() - set(keys.flat)})
        fits = bool(kept) and (self.array().dtype, self.array().shape) == (dtype, shape)
        recorded = np.array(self.records()["key"]) if fits else None
        if recorded is None or any(recorded[index] != keys[index] for index in kept):
            self._write_next(keys.shape, dtype, shape, kept)
            self._complete_move()  # only now that nothing maps them, which Windows insists on
        records, array = self.records("r+"), np.load(self.path, mmap_mode="r+")
        slices = self._slices_of(array)
        for index in missing:
            records[index] = np.zeros((), RECORD)
            blank(slices[index])
            if (aside := self._read_aside(keys.item(index))) is not None:
                values, record = aside
                _copy(values, slices[index])
                records[index] = record
                records["key"][index] = keys[index]
        label(array)
        for key in {records["key"].item(index) for index in missing} - {b""}:
            self._aside(key).unlink()
        return [index for index in missing if not records["key"][index]]

    def _aside(self, key: bytes) -> Path:
        return self.path.parent / "set_aside" / self.path.stem / f"{key.decode()}.npz"

    def _set_aside(self, unused: dict[bytes, Index]) -> None:
        if not unused:
            return
        slices, records = self.slices(), np.array(self.records())
        records["key"] = b""  # so that the key can be written last when the slice comes back
        for key, index in unused.items():
            unfinished = self._aside(key).with_name(".next.npz")
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            np.savez(unfinished, values=slices[index], record=records[index])
            unfinished.replace(self._aside(key))

    def _read_aside(self, key: bytes) -> tuple[Array, Array] | None:
        try:
            with self._aside(key).open("rb") as file, np.load(file) as stored:
                return stored["values"], stored["record"]
        except (FileNotFoundError, ValueError, EOFError, BadZipFile):  # absent or damaged
            return None

    def _slices_of(self, array: Array) -> Array:
        return array if self.field is None else array[self.field]

    @property
    def _next(self) -> Path:
        return self.path.with_name(f".next.{self.path.name}")

    def _finished(self) -> dict[bytes, Index]:
        self._complete_move()
        try:
            records, slices = self.records(), self.slices()
        except (FileNotFoundError, ValueError, EOFError, IndexError):  # absent or damaged
            return {}
        if records.dtype != RECORD or slices.shape[: records.ndim] != records.shape:
            return {}
        return {key: index for index, key in np.ndenumerate(records["key"]) if key}

    def _write_next(
        self, grid: Index, dtype: np.dtype, shape: Index, kept: dict[Index, Index]
    ) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        slices = self._slices_of(open_memmap(self._next, "w+", dtype, shape))
        if hasattr(os, "posix_fallocate"):
            # A full disk is then an error here, rather than the death of a worker that writes.
            with self._next.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, self._next.stat().st_size)
        records = np.zeros(grid, RECORD)
        if kept:
            old_slices, old_records = self.slices(), self.records()
            for index, old in kept.items():
                blank(slices[index])
                _copy(old_slices[old], slices[index])
                records[index] = old_records[old]
        unfinished = self._next.with_suffix(".tmp.npy")
        np.save(unfinished, records)
        unfinished.replace(_record_of(self._next))

    def _complete_move(self) -> None:
        """Two files cannot be renamed at once. Once the new record exists, both are bound to be."""
        if _record_of(self._next).exists():
            if self._next.exists():
                self._next.replace(self.path)
            _record_of(self._next).replace(_record_of(self.path))


def _record_of(path: Path) -> Path:
    return path.with_suffix(".done.npy")


def blank(values: Array) -> None:
    """NaN where that can be written, and 0 elsewhere."""
    for name in values.dtype.names or ():
        blank(values[name])
    if values.dtype.names is None:
        values[...] = np.nan if values.dtype.kind == "f" else 0


def corner(values: Array, shape: Index) -> Array:
    """The part that holds an array of `shape`; the rest pads it to the size of the largest."""
    index: Any = (..., *map(slice, shape))
    return values[index]


def _copy(old: Array, new: Array, n_outer: int = 0) -> None:
    """A field may be padded differently in the two, even with more axes after the outer ones."""
    for name in old.dtype.names or ():
        _copy(old[name], new[name], old.ndim)
    if old.dtype.names is None:
        end = n_outer + max(old.ndim, new.ndim)
        old, new = (np.expand_dims(a, tuple(range(n_outer, end - a.ndim))) for a in (old, new))
        shared = tuple(map(min, old.shape, new.shape))
        corner(new, shared)[...] = corner(old, shared)
