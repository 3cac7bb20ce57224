"""Random numbers in a kernel, from a NumPy generator and by NumPy's own C functions.

The generator gives the same numbers, and ends in the same state, as if Python had asked.
"""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from rlverdict.jit.instructions import instructions

Source = NDArray[np.int64]
"""The addresses of the C functions and then of a generator, which must outlive their use."""

_FUNCTIONS = ("uniform", "gumbel", "standard_normal", "standard_normal_f")


@functools.cache
def function_addresses() -> tuple[int, ...]:
    """Empty if this build of NumPy does not export them."""
    try:
        library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
        functions = [getattr(library, f"random_{name}") for name in _FUNCTIONS]
    except (AttributeError, ImportError, OSError):
        return ()
    return tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)


def source_of(rng: np.random.Generator) -> Source:
    generator = rng.bit_generator.ctypes.bit_generator.value
    return np.array([*function_addresses(), generator], np.int64)


def _caller(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        function, generator = (
            builder.load(builder.gep(source, [ir.IntType(64)(place)]))
            for place in (_FUNCTIONS.index(name), len(_FUNCTIONS))
        )
        values = [builder.inttoptr(generator, ir.IntType(8).as_pointer()), *arguments[1:]]
        result = context.get_value_type(signature.return_type)
        prototype = ir.FunctionType(result, [value.type for value in values])
        return builder.call(builder.inttoptr(function, prototype.as_pointer()), values)

    return emit


@instructions
def uniform(_: Any, source: Any, low: Any, width: Any) -> Any:
    """`rng.uniform(low, low + width)`."""
    return types.float64(source, types.float64, types.float64), _caller("uniform")


@instructions
def gumbel(_: Any, source: Any, location: Any, scale: Any) -> Any:
    """`rng.gumbel(location, scale)`."""
    return types.float64(source, types.float64, types.float64), _caller("gumbel")


@instructions
def normal(_: Any, source: Any) -> Any:
    """`rng.standard_normal()`."""
    return types.float64(source), _caller("standard_normal")


@instructions
def normal32(_: Any, source: Any) -> Any:
    """`rng.standard_normal(dtype=np.float32)`."""
    return types.float32(source), _caller("standard_normal_f")
