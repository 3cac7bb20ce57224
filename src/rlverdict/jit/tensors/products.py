"""Emits a matrix product, in tiles whose sums fit the registers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir

from rlverdict.jit.tensors.formulas import FORMULAS
from rlverdict.jit.tensors.indexing import Pointers, as_vector, counting, element, shuffle
from rlverdict.jit.tensors.nodes import TILE_WIDTH, Product
from rlverdict.jit.tensors.values import FLOAT, INTEGER, LANE, Value

_TILE_ROWS = 6  # 6 × 16 sums are twelve of AVX2's sixteen registers.

Terms = Callable[[], AbstractContextManager[tuple[list[Any], Any]]]
"""Opens a loop over k. It gives each row's left[row, k], and how far into `right` its row k is."""


def emit_product(builder: Any, node: Product, pointers: Pointers) -> None:
    n_rows, n_panels, width = node.outputs[0].shape
    at_once = 1 if width > TILE_WIDTH else _TILE_ROWS if width == TILE_WIDTH else 8
    rest = n_rows % at_once
    if 0 < rest < 4 and n_rows > at_once:  # Too few sums would leave the multipliers idle.
        rest += at_once
    tails = [rest] if rest <= at_once else [rest // 2, rest - rest // 2]

    def row_tiles() -> Iterator[tuple[Any, int]]:
        if first := n_rows - rest:
            with counting(builder, first, at_once) as row:
                yield row, at_once
        for count in filter(None, tails):
            yield INTEGER(first), count
            first += count

    if node.skips_zeros:
        for row, rows in row_tiles():
            terms = _nonzero_terms(builder, node, pointers, row, rows)
            with counting(builder, n_panels) as panel:
                _tile(builder, node, pointers, row, panel, rows, terms)
        return
    with counting(builder, n_panels) as panel:
        for row, rows in row_tiles():
            terms = _terms(builder, node, pointers, row, rows)
            _tile(builder, node, pointers, row, panel, rows, terms)


def _terms(builder: Any, node: Product, pointers: Pointers, row: Any, rows: int) -> Terms:
    left, right = node.inputs[:2]

    @contextmanager
    def loop() -> Iterator[tuple[list[Any], Any]]:
        with counting(builder, left.shape[1]) as k:
            corner = element(builder, pointers[left], [row, k], left.strides)
            numbers = [
                builder.load(element(builder, corner, [i], left.strides[:1])) for i in range(rows)
            ]
            yield numbers, builder.mul(k, INTEGER(right.strides[0]), flags=["nuw", "nsw"])

    return loop


def _nonzero_terms(builder: Any, node: Product, pointers: Pointers, row: Any, rows: int) -> Terms:
    """Copies aside, once for all panels, the terms in which some row's number is not zero."""
    depth = node.inputs[0].shape[1]
    with builder.goto_entry_block():
        kept, offsets = builder.alloca(FLOAT, depth * rows), builder.alloca(INTEGER, depth)
        counter = builder.alloca(INTEGER)
    builder.store(INTEGER(0), counter)
    with _terms(builder, node, pointers, row, rows)() as (numbers, offset):
        count = builder.load(counter)  # A term of zeros is written too, and then overwritten.
        builder.store(offset, element(builder, offsets, [count], [1]))
        for i, number in enumerate(numbers):
            builder.store(number, element(builder, kept, [count, i], [rows, 1]))
        bits = reduce(builder.or_, [builder.bitcast(number, LANE) for number in numbers])
        is_kept = builder.zext(builder.icmp_unsigned("!=", bits, LANE(0)), INTEGER)
        builder.store(builder.add(count, is_kept), counter)
    count = builder.load(counter)

    @contextmanager
    def loop() -> Iterator[tuple[list[Any], Any]]:
        is_any = builder.icmp_signed(">", count, INTEGER(0))
        with builder.if_then(is_any), counting(builder, count) as k:
            numbers = [builder.load(element(builder, kept, [k, i], [rows, 1])) for i in range(rows)]
            yield numbers, builder.load(element(builder, offsets, [k], [1]))

    return loop


def _tile(
    builder: Any, node: Product, pointers: Pointers, row: Any, panel: Any, rows: int, terms: Terms
) -> None:
    """Its sums stay in registers, and each is one chain of multiply-adds."""
    [output], (_, right, *further) = node.outputs, node.inputs
    width = output.shape[2]
    vector = ir.VectorType(FLOAT, width)
    with builder.goto_entry_block():
        sums = [builder.alloca(vector) for _ in range(rows)]
    for total in sums:
        builder.store(vector(None), total)
    with terms() as (numbers, offset):
        place = element(builder, pointers[right], [panel, offset], [right.strides[1], 1])
        columns = Value(builder, builder.load(as_vector(builder, place, width), align=4))
        for number, total in zip(numbers, sums, strict=True):
            alone = builder.insert_element(vector(None), number, LANE(0))
            spread = Value(builder, shuffle(builder, alone, alone, [0] * width))
            builder.store((spread * columns + Value(builder, builder.load(total))).raw, total)
    for i, total in enumerate(sums):
        target, *sources = (
            as_vector(builder, element(builder, pointers[array], [row, panel, i], steps), width)
            for array in (output, *further)
            for steps in [(*array.strides[:2], array.strides[0])]
        )
        arguments = [builder.load(total), *(builder.load(at, align=4) for at in sources)]
        result = FORMULAS[node.formula](*(Value(builder, raw) for raw in arguments))
        builder.store(result.raw, target, align=4)
