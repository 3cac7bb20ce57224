"""A structured `.npy` file that is mapped into memory rather than read."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from kedro.io import AbstractDataset
from kedro_datasets._typing import TablePreview
from numpy.typing import NDArray

_MOST_SHOWN = 6


class StructuredArrayDataset(AbstractDataset[NDArray[Any], NDArray[Any]]):
    """Loads a read-only memory map, as `np.load(filepath, mmap_mode="r")` does."""

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath = Path(filepath)
        self.metadata = metadata

    def load(self) -> NDArray[Any]:
        return np.load(self._filepath, mmap_mode="r")

    def save(self, data: NDArray[Any]) -> None:
        """A map of this very file is already saved: workers filled it in place."""
        if self._is_mapped_by(data):
            return
        self._filepath.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self._filepath.with_name(f".{os.getpid()}.{self._filepath.stem}.npy")
        np.save(unfinished, data, allow_pickle=False)
        # Whatever was recorded as finished in the old file is not in this one.
        self._filepath.with_suffix(".done.npy").unlink(missing_ok=True)
        unfinished.replace(self._filepath)

    def preview(self, nrows: int = 20) -> TablePreview:
        """The first elements, with a column for each field. Large fields are summarised."""
        array = self.load()
        columns = dict(_fields(array.reshape(-1)[:nrows], ""))
        index = [str(at) for at, _ in zip(np.ndindex(array.shape), range(nrows), strict=False)]
        data = [[_shown(column[row]) for column in columns.values()] for row in range(len(index))]
        return TablePreview({"index": index, "columns": list(columns), "data": data})

    def _is_mapped_by(self, data: NDArray[Any]) -> bool:
        if not (isinstance(data, np.memmap) and data.filename and self._exists()):
            return False
        is_whole = data.__array_interface__["strides"] is None and data.shape == self.load().shape
        is_same = is_whole and data.dtype == self.load().dtype and data.mode != "c"
        return is_same and self._filepath.samefile(data.filename)

    def _exists(self) -> bool:
        return self._filepath.exists()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}


def _fields(array: NDArray[Any], path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if array.dtype.names is None:
        yield path or "value", array
    for name in array.dtype.names or ():
        yield from _fields(array[name], f"{path}.{name}" if path else name)


def _shown(value: Any) -> str:
    """As text, since JSON has no NaN."""
    if value.size > _MOST_SHOWN or value.ndim > 1:
        return f"{' × '.join(map(str, value.shape))} {value.dtype}"
    return ", ".join(f"{v:.6g}" if isinstance(v, float) else str(v) for v in value.ravel().tolist())
