"""The extent of a Box, and a regular grid of bins over it."""

import math
from bisect import bisect_right
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlverdict.common.errors import UserError

NO_BOUND = 1e30
"""Some environments write the largest float32, or half of it, in place of infinity."""


def ends(box: Box) -> NDArray[np.float64]:
    """[low or high, dimension], whatever the box's shape."""
    return np.array([box.low, box.high], np.float64).reshape(2, -1)


def is_bounded_box(space: gym.Space) -> TypeGuard[Box]:
    return isinstance(space, Box) and space.is_bounded() and bool(abs(ends(space)).max() < NO_BOUND)


def side_lengths(box: Box) -> NDArray[np.float64]:
    """A unit for each dimension: its side, or 1 if that is 0 or if the box is unbounded."""
    low, high = ends(box)
    return np.where(high > low, high - low, 1.0) if is_bounded_box(box) else np.ones(len(low))


class Bins:
    """Cuts each dimension of a bounded box into `n_bins` equal intervals, closed below.

    A cell's number is Σ_j bin_j · n_bins^j, so the first dimension varies fastest. A value outside
    the box falls in the nearest bin.
    """

    def __init__(self, box: Box, n_bins: int) -> None:
        if box.low.size * math.log2(n_bins) >= 63:
            raise UserError(
                f"{n_bins} bins in {box.low.size} dimensions are too many states. Use fewer bins."
            )
        self.n_cells: int = n_bins**box.low.size
        self._n_bins, self._shape = n_bins, box.shape
        low, high = ends(box)
        # Edges in the observations' own precision, so that a cell's corner lies in that cell.
        precision = np.result_type(box.low, np.float32)
        self._edges = np.linspace(low, high, n_bins + 1, axis=1).astype(precision)
        self._inner_edges: list[list[float]] = self._edges[:, 1:-1].tolist()

    def group_of(self, point: Any) -> int:
        cell, stride = 0, 1
        for value, edges in zip(np.ravel(point).tolist(), self._inner_edges, strict=True):
            if math.isnan(value):
                raise FloatingPointError("an observation holds a NaN, which belongs to no bin")
            cell += stride * bisect_right(edges, value)
            stride *= self._n_bins
        return cell

    def point_in(self, cell: int, rng: np.random.Generator | None) -> NDArray[Any]:
        """A uniform point of the cell, or without `rng` its lower corner."""
        dimensions = np.arange(len(self._edges))
        bins = cell // self._n_bins**dimensions % self._n_bins
        point = self._edges[dimensions, bins]
        if rng is not None:
            point += (self._edges[dimensions, bins + 1] - point) * rng.random(len(point))
        return point.reshape(self._shape)
