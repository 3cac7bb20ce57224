"""Counted loops, addresses and vector lanes in LLVM's intermediate language."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from rlverdict.jit.tensors.nodes import Array
from rlverdict.jit.tensors.values import FLOAT, INTEGER, LANE

Pointers = dict[Array, Any]


@contextmanager
def counting(builder: Any, count: Any, step: int = 1) -> Iterator[Any]:
    """for i in range(0, count, step), which must not be empty."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(INTEGER)
    index.add_incoming(INTEGER(0), before)
    yield index
    following = builder.add(index, INTEGER(step), flags=["nuw", "nsw"])
    index.add_incoming(following, builder.block)
    after = builder.append_basic_block()
    end = INTEGER(count) if isinstance(count, int) else count
    builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    builder.position_at_end(after)


def element(builder: Any, pointer: Any, indices: Sequence[Any], strides: Sequence[int]) -> Any:
    for index, stride in zip(indices, strides, strict=True):
        if stride and isinstance(index, int):
            pointer = builder.gep(pointer, [INTEGER(index * stride)], inbounds=True)
        elif stride:
            distance = builder.mul(index, INTEGER(stride), flags=["nuw", "nsw"])
            pointer = builder.gep(pointer, [distance], inbounds=True)
    return pointer


def as_vector(builder: Any, pointer: Any, width: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer())


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(LANE, len(lanes))(lanes))
