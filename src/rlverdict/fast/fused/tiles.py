"""The innermost loops of matrix arithmetic, written as LLVM vectors.

At these sizes a call to BLAS spends much of its time packing, and its rounding may depend on
alignment and on threads. Here every entry is one chain of multiply-adds, whatever its tile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlverdict.jit.instructions import instructions

_FLOAT, _LANE = ir.FloatType(), ir.IntType(32)


def product_tile(rows: int, width: int) -> Callable[..., None]:
    """c[i, j] += Σ_k a[i, k]·b[k, j] for i < `rows`, j < `width` and k < `depth`, in registers.

    Rows of `b` and `c` are `n` apart, and a[i, k] is at i·`row_step` + k·`inner_step`.
    """
    vector = ir.VectorType(_FLOAT, width)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, c = _pointers(context, builder, signature, arguments, 3)
        row_step, inner_step, n, depth = arguments[6:]
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )
        targets = [_row(builder, c, n.type(i), n, vector) for i in range(rows)]
        sums = [cgutils.alloca_once_value(builder, _load(builder, at, vector)) for at in targets]
        with cgutils.for_range(builder, depth) as loop:
            right = _load(builder, _row(builder, b, loop.index, n, vector), vector)
            column = _row(builder, a, loop.index, inner_step, _FLOAT)
            for i, total in enumerate(sums):
                left = _load(builder, _row(builder, column, n.type(i), row_step, _FLOAT), _FLOAT)
                first = builder.insert_element(vector(None), left, _LANE(0))
                spread = _shuffle(builder, first, first, [0] * width)
                builder.store(
                    builder.call(multiply_add, [spread, right, builder.load(total)]), total
                )
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=4)

    def tile(
        _: Any,
        a: Any,
        a_at: Any,
        b: Any,
        b_at: Any,
        c: Any,
        c_at: Any,
        row_step: Any,
        inner_step: Any,
        n: Any,
        depth: Any,
    ) -> Any:
        return types.void(a, types.intp, b, types.intp, c, *[types.intp] * 5), emit

    return instructions(tile, rows, width)


@instructions
def transpose_tile(
    _: Any, source: Any, source_at: Any, target: Any, target_at: Any, m: Any, n: Any
) -> Any:
    """Transpose 8 × 8 numbers from a matrix of [m, n] into one of [n, m]."""
    vector = ir.VectorType(_FLOAT, 8)
    halves = ([0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = _pointers(context, builder, signature, arguments, 2)
        m, n = arguments[4:]
        rows = [
            _load(builder, _row(builder, source, n.type(i), n, vector), vector) for i in range(8)
        ]
        for _ in range(3):  # Each interleaving rotates the six bits of an index by one.
            rows = [_shuffle(builder, rows[i], rows[i + 4], h) for i in range(4) for h in halves]
        for i, row in enumerate(rows):
            builder.store(row, _row(builder, target, m.type(i), m, vector), align=4)

    return types.void(source, types.intp, target, *[types.intp] * 3), emit


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    """The first `count` pairs of arguments are each an array and a place in it."""
    pairs = range(0, 2 * count, 2)
    arrays = [context.make_array(signature.args[i])(context, builder, arguments[i]) for i in pairs]
    return [
        builder.gep(array.data, [arguments[i + 1]]) for array, i in zip(arrays, pairs, strict=True)
    ]


def _row(builder: Any, start: Any, index: Any, step: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(start, [builder.mul(index, step)]), kind.as_pointer())


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(pointer, align=4, typ=kind)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(lanes))
