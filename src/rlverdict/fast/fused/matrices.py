"""Arithmetic on row-major float32 matrices, each given as a flat array."""

from typing import Any

import numpy as np

from rlverdict.fast.fused.tiles import product_tile, transpose_tile
from rlverdict.jit.kernel import Floats, kernel, summing_kernel

Count = Any
"""Write a constant as np.int64(1), since Numba compiles a function anew for each literal."""

# 4 × 16 and 1 × 64 are eight AVX2 registers of sums, which keeps two multiply-add units busy.
_tile_4x16, _tile_4x4, _tile_4x1 = (product_tile(4, width) for width in (16, 4, 1))
_tile_1x64, _tile_1x16, _tile_1x1 = (product_tile(1, width) for width in (64, 16, 1))
_DEPTH = 64  # Terms of a sum in one pass, so that what a pass reads stays in the first cache.


@kernel
def add_product(
    a: Floats, steps: tuple[Count, Count], b: Floats, c: Floats, shape: tuple[Count, Count, Count]
) -> None:
    """c[m, n] += a[m, k] @ b[k, n], where `shape` is (m, k, n). a[i, j] lies at
    i·steps[0] + j·steps[1], so `a` may be read as its own transpose."""
    (m, k, n), (down, across) = shape, steps
    in_fours = m - m % 4
    for first in range(0, k, _DEPTH):
        depth, a_at, b_at = min(_DEPTH, k - first), first * across, first * n
        j = 0
        while j < n:
            width = 16 if n - j >= 16 else 4 if n - j >= 4 else 1
            for i in range(0, in_fours, 4):
                row, at = a_at + i * down, i * n + j
                if width == 16:
                    _tile_4x16(a, row, b, b_at + j, c, at, down, across, n, depth)
                elif width == 4:
                    _tile_4x4(a, row, b, b_at + j, c, at, down, across, n, depth)
                else:
                    _tile_4x1(a, row, b, b_at + j, c, at, down, across, n, depth)
            j += width
        for i in range(in_fours, m):
            row, j = a_at + i * down, 0
            while j < n:
                if n - j >= 64:
                    _tile_1x64(a, row, b, b_at + j, c, i * n + j, down, across, n, depth)
                    j += 64
                elif n - j >= 16:
                    _tile_1x16(a, row, b, b_at + j, c, i * n + j, down, across, n, depth)
                    j += 16
                else:
                    _tile_1x1(a, row, b, b_at + j, c, i * n + j, down, across, n, depth)
                    j += 1


@kernel
def transpose(source: Floats, target: Floats, m: int, n: int) -> None:
    """target[n, m] = source[m, n]ᵀ."""
    if m < 8 or n < 8:
        for i in range(m):
            for j in range(n):
                target[j * m + i] = source[i * n + j]
        return
    for row in range(0, m, 8):
        for column in range(0, n, 8):
            i, j = min(row, m - 8), min(column, n - 8)  # The last tiles may overlap others.
            transpose_tile(source, i * n + j, target, j * m + i, m, n)


@summing_kernel
def dot(a: Floats, b: Floats) -> np.float32:
    """Over the length of `a`."""
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0


@kernel
def repeat(row: Floats, target: Floats, times: int) -> None:
    for i in range(times):
        copy = target[i * len(row) :]
        for j in range(len(row)):
            copy[j] = row[j]
