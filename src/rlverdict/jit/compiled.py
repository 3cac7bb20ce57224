"""How hot loops are compiled."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,  # only a function that is passed as a value needs one
}


def compiled(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call, with further `options` for Numba, and keep the result
    on disk. It must not allocate or return arrays.

    That allows reference counting to be switched off, which otherwise costs more than a
    tabular update does. Indices are not checked.
    """
    dispatcher: Any = numba.njit(**_OPTIONS | options)(function)
    if is_jitted(dispatcher):  # not under NUMBA_DISABLE_JIT
        _keep_on_disk(dispatcher)
    return cast(Function, dispatcher)


def _keep_on_disk(dispatcher: Any) -> None:
    try:
        from rlverdict.jit.code_cache import CodeCache

        dispatcher._cache = CodeCache(dispatcher)
    except Exception:
        _warn_once()


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "Compiled code cannot be kept on disk, so every launch compiles it again. Set "
        "NUMBA_CACHE_DIR to a writable folder; if that does not help, install an older numba.",
        stacklevel=1,
    )
