"""Tile coding (Sutton and Barto 2018, section 9.5.4): a state as the indices of its features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.common.errors import SettingError
from rlverdict.envs.boxes import NO_BOUND, ends
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_MOST_FEATURES = 2**22


class TileCoder(NamedTuple):
    low: Floats
    width: Floats
    tiles: Indices
    """In each dimension. A shifted tiling needs one cell more to cover the range."""
    shifts: Floats
    """[tiling, dimension]."""
    n_features: int
    n_active: int
    """One for each tiling, and perhaps the bias, which is the last feature."""


def tile_coder(
    space: Box,
    tiles_per_dimension: int | Sequence[int],
    n_tilings: int,
    bias: bool,
    bounds: Sequence[tuple[float, float]] | None = None,
) -> TileCoder:
    """In dimension j, tiling k of K is shifted by the fractional part of (2j + 1)·k/K tiles."""
    size = space.low.size
    counts = tiles_per_dimension
    tiles = [counts] * size if isinstance(counts, int) else list(counts)
    for key, given in (("num_tiles_per_dim", tiles), ("observation_bounds", bounds)):
        if given is not None and len(given) != size:
            raise SettingError((key,), f"needs {size} entries, one for each observed number.")
    low, high = np.array(np.transpose(bounds), np.float64) if bounds else ends(space)
    if not ((low < high) & (high - low < NO_BOUND)).all():
        raise UnsupportedEnvironment(
            "tile coding needs a finite range for every observed number. "
            "Give observation_bounds: [[low, high], …]."
        )
    n_features = n_tilings * math.prod(count + 1 for count in tiles) + bias
    if n_features > _MOST_FEATURES:
        problem = f"makes over {_MOST_FEATURES:,} features. Use fewer tiles or tilings."
        raise SettingError(("num_tiles_per_dim",), problem)
    width = (high - low) / tiles
    shifts = np.outer(np.arange(n_tilings), 2 * np.arange(size) + 1) % n_tilings / n_tilings
    return TileCoder(
        low, width, np.array(tiles, np.int64), shifts * width, n_features, n_tilings + bias
    )


def one_hot_coder(space: Discrete) -> TileCoder:
    """One tiling with a cell for each state."""
    n = int(space.n)
    low, tiles = np.array([space.start], np.float64), np.array([n - 1], np.int64)
    return TileCoder(low, np.ones(1), tiles, np.zeros((1, 1)), n, 1)


@compiled
def encode(coder: TileCoder, state: Floats, active: Indices) -> None:
    """Write the active features into `active`. A state out of range falls in the nearest cell."""
    active[coder.n_active - 1] = coder.n_features - 1
    n_tilings = len(coder.shifts)
    for k in range(n_tilings):
        active[k] = k
    for j in range(len(coder.low) - 1, -1, -1):
        offset, width, last = state[j] - coder.low[j], coder.width[j], coder.tiles[j]
        for k in range(n_tilings):
            position = min((offset + coder.shifts[k, j]) / width, last)
            active[k] = active[k] * (last + 1) + (int(position) if position > 0 else 0)


@compiled
def dot(weights: Floats, active: Indices) -> float:
    total = 0.0
    for k in range(len(active)):
        total += weights[np.uint64(active[k])]  # unsigned, so there is no wrap-around to test for
    return total


@compiled
def add(weights: Floats, active: Indices, amount: float) -> None:
    for k in range(len(active)):
        weights[np.uint64(active[k])] += amount
