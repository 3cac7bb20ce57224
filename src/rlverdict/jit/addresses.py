"""Lets a kernel call generated code, and use its memory, by their addresses."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from rlverdict.jit.instructions import instructions


@instructions
def call(_: Any, address: Any, argument: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        prototype = ir.FunctionType(ir.VoidType(), [pointer]).as_pointer()
        function = builder.inttoptr(arguments[0], prototype)
        builder.call(function, [builder.inttoptr(arguments[1], pointer)])

    return types.void(types.int64, types.int64), emit


def _pointer_to(kind: Any) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    def pointer(_: Any, address: Any) -> Any:
        return types.CPointer(kind)(types.int64), emit

    return instructions(pointer, kind.bitwidth)


floats_at, doubles_at = _pointer_to(types.float32), _pointer_to(types.float64)
