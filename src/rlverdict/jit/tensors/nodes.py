"""The two operations that can be compiled: a loop over arrays, and a matrix product."""

from typing import NamedTuple

TILE_WIDTH = 16
"""The columns of a product that are summed at once."""


class Array(NamedTuple):
    """A strided view of a numbered buffer. Its offset and strides count elements."""

    buffer: int
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Loop(NamedTuple):
    """outputs = formula(inputs), element by element. All the arrays have one shape."""

    formula: str
    outputs: tuple[Array, ...]
    inputs: tuple[Array, ...]
    dtype: str
    """What the inputs are converted to."""
    reduction: str | None = None
    """The formula that joins each result to what the output holds, whose strides may be 0."""


class Product(NamedTuple):
    """output[row, panel, column] = formula(left[row, :] @ right[:, panel, column], further inputs).

    All are float32. Columns are adjacent in memory in every array but `left`.
    """

    formula: str
    outputs: tuple[Array]
    inputs: tuple[Array, ...]
    """`left`, `right`, and then any of the output's shape."""
    skips_zeros: bool = False
    """Whether to leave out the terms in which `left` is zero. That changes no finite sum."""


Node = Loop | Product
