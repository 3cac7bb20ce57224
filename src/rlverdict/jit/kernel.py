"""How the arithmetic of networks is compiled, and the memory that it works in."""

import math

import numpy as np
from numpy.typing import NDArray

from rlverdict.jit.compiled import Function, compiled

Floats = NDArray[np.float32]

LINE = 16
"""The numbers in a cache line. A vector that straddles two lines takes twice as long to load."""


def kernel(function: Function) -> Function:
    """`compiled`, but it may fuse a·b + c, and it is not copied into each of its callers.

    Unlike full fast-math, this keeps NaN and infinity.
    """
    return _with_liberties(function, contract=True)


def summing_kernel(function: Function) -> Function:
    """A `kernel` that may also add in any fixed order, which lets a sum use vectors."""
    return _with_liberties(function, contract=True, reassoc=True)


def exact_kernel(function: Function) -> Function:
    """A `kernel` that rounds after every operation, as NumPy does, whoever calls it."""
    return _with_liberties(function)


def _with_liberties(function: Function, **liberties: bool) -> Function:
    return compiled(function, fastmath=liberties, forceinline=False)


def aligned_zeros(*shape: int) -> Floats:
    size = math.prod(shape)
    spare = np.zeros(size + LINE, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LINE
    return spare[start : start + size].reshape(shape)
