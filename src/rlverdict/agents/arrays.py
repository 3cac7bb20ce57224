"""Arrays that grow on demand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def extended(array: NDArray[Any], length: int, axis: int = 0, fill: float = 0) -> NDArray[Any]:
    """A copy of `array`, padded with `fill` to `length` along `axis`."""
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    # Zeros take no memory until they are written to, which `np.pad` would do at once.
    whole = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def at_least(array: NDArray[Any], length: int) -> NDArray[Any]:
    """`array` itself if it is that long, and otherwise a copy of at least twice its length."""
    return array if length <= len(array) else extended(array, max(length, 2 * len(array)))
