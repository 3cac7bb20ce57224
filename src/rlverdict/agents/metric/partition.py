"""Trees that partition the unit cube by halving every side, kept in flat arrays.

`first_child[node]` is 0 for a leaf. Otherwise the node's 2^d children follow one another from
there, and bit j of a child's offset says whether it is the upper half in dimension j.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.jit.compiled import compiled


class Leaf(NamedTuple):
    """A cube with its lowest `corner` and a `side` of 2^−depth."""

    node: int
    corner: NDArray[np.float64]
    side: float


@compiled
def find_leaf(first_child: NDArray[np.int32], root: int, x: NDArray[np.float64]) -> tuple[int, int]:
    """The leaf that holds `x`, and its depth. A point on a shared face belongs to the lower
    side, and a point outside the cube to the nearest leaf."""
    node, depth, cells = root, 0, 1
    while first_child[node]:
        depth, cells, offset = depth + 1, 2 * cells, 0
        for j in range(len(x)):
            if x[j] > 0:
                offset |= ((math.ceil(min(x[j], 1.0) * cells) - 1) & 1) << j
        node = first_child[node] + offset
    return node, depth


def leaves(first_child: NDArray[np.int32], root: int, d: int) -> Iterator[Leaf]:
    halves = (np.arange(2**d)[:, None] >> np.arange(d)) & 1
    pending = [Leaf(root, np.zeros(d), 1.0)]
    while pending:
        node, corner, side = leaf = pending.pop()
        if first := int(first_child[node]):
            corners = corner + halves * side / 2
            pending += [Leaf(first + k, corners[k], side / 2) for k in range(2**d)]
        else:
            yield leaf
