"""Ridge regression that pays only for the features that are not zero."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.arrays import at_least
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]


class FeatureRows(NamedTuple):
    """Sparse vectors: row i has `value[k]` at `column[k]` for k from `start[i]` to `start[i+1]`."""

    start: NDArray[np.uint64]  # unsigned, which spares Numba a test for a negative index
    column: NDArray[np.uint32]
    value: Floats

    def with_rows(self, first: int, dense: Floats) -> "FeatureRows":
        """These rows with those of `dense` written from row `first`, in place if they fit."""
        rows, columns = np.nonzero(dense)
        begin = int(self.start[first])
        last, end = first + len(dense), begin + len(rows)
        start = at_least(self.start, last + 1)
        column, value = at_least(self.column, end), at_least(self.value, end)
        start[first + 1 : last + 1] = begin + np.bincount(rows, minlength=len(dense)).cumsum()
        column[begin:end], value[begin:end] = columns, dense[rows, columns]
        return FeatureRows(start, column, value)


def no_rows() -> FeatureRows:
    return FeatureRows(np.zeros(1, np.uint64), np.zeros(0, np.uint32), np.zeros(0))


class InverseGram(NamedTuple):
    """Λ⁻¹ for Λ = λ·I + Σ φφᵀ. Row i is 0 outside the columns `low[i]` to `high[i]`, so that
    one-hot features, or a block of features for each action, cost less than d²."""

    matrix: Floats
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    direction: Floats  # Λ⁻¹φ for the row added last, from before it was added


def inverse_gram(d: int, ridge: float) -> InverseGram:
    matrix = np.zeros((d, d))
    np.fill_diagonal(matrix, 1 / ridge)
    return InverseGram(matrix, np.arange(d), np.arange(1, d + 1), np.zeros(d))


@compiled
def dot(rows: FeatureRows, row: int, vector: Floats) -> float:
    total = 0.0
    for k in range(rows.start[row], rows.start[row + 1]):
        total += rows.value[k] * vector[rows.column[k]]
    return total


@compiled
def add_row(rows: FeatureRows, row: int, factor: float, total: Floats) -> None:
    for k in range(rows.start[row], rows.start[row + 1]):
        total[rows.column[k]] += factor * rows.value[k]


@compiled
def clear(vector: Floats) -> None:
    for i in range(len(vector)):
        vector[i] = 0.0


@compiled
def add_column(gram: InverseGram, i: int, factor: float, total: Floats) -> None:
    """total += factor · Λ⁻¹[:, i], which is also row i."""
    part, column = total[gram.low[i] : gram.high[i]], gram.matrix[i, gram.low[i] : gram.high[i]]
    for j in range(len(part)):
        part[j] += factor * column[j]


@compiled
def uncertainty(gram: InverseGram, rows: FeatureRows, row: int) -> float:
    """φᵀΛ⁻¹φ."""
    total = 0.0
    for k in range(rows.start[row], rows.start[row + 1]):
        total += rows.value[k] * dot(rows, row, gram.matrix[rows.column[k]])
    return total


@compiled
def add_sample(gram: InverseGram, rows: FeatureRows, row: int) -> float:
    """Add φφᵀ to Λ by the Sherman–Morrison formula, Λ⁻¹ ← Λ⁻¹ − s·vvᵀ with v = Λ⁻¹φ and
    s = 1/(1 + φ·v). Returns s, and leaves v in `gram.direction`."""
    v = gram.direction
    clear(v)
    low, high = len(v), 0
    for k in range(rows.start[row], rows.start[row + 1]):
        i = rows.column[k]
        add_column(gram, i, rows.value[k], v)
        low, high = min(low, gram.low[i]), max(high, gram.high[i])
    shrinkage, part = 1 / (1 + dot(rows, row, v)), v[low:high]
    for i in range(low, high):
        v_i, line = v[i], gram.matrix[i, low:high]
        if v_i != 0:
            gram.low[i], gram.high[i] = min(low, gram.low[i]), max(high, gram.high[i])
            for j in range(len(part)):
                line[j] -= v_i * part[j] * shrinkage  # in this order Λ⁻¹ stays exactly symmetric
    return shrinkage
