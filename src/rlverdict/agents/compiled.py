"""Numba compilation with a disk cache that never serves stale machine code.

Numba's own cache watches only the file that defines a function, so it misses an edit to a callee
elsewhere, and it never hits for a closure over other compiled functions. This one files machine
code under a digest of everything that went into it.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, sigutils
from numba.core.dispatcher import Dispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "forceinline": True}


def compiled(function: Function) -> Function:
    """Compile `function` on its first call. It must not allocate or return arrays.

    That allows reference counting to be switched off, which otherwise costs more than a
    tabular update does. Indices are not checked.
    """
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    # Numba tries the package's folder, then the user's cache; it raises if neither is writable.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _DigestCache(function, dispatcher)
    return cast(Function, dispatcher)


class _DigestCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any], dispatcher: Dispatcher) -> None:
        super().__init__(function)
        self._dispatcher = dispatcher
        self._cache_file = cast(Any, _FilePerKey(self.cache_path, function.__name__))

    def _index_key(self, sig: Any, codegen: Any) -> str:
        arguments, _ = sigutils.normalize_signature(sig)
        checks_bounds = cast(Any, numba.config).BOUNDSCHECK
        machine = (numba.__version__, codegen.magic_tuple(), checks_bounds)
        parts = [machine, *map(_layout, arguments), *_ingredients(self._dispatcher, set())]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class _FilePerKey:
    """With no index in common, processes that compile at once cannot mix up their entries."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def load(self, key: str) -> Any:
        try:
            return self._file(key).load(key)
        except Exception:  # a damaged entry, which is compiled again and replaced
            return None

    def save(self, key: str, data: Any) -> None:
        with contextlib.suppress(OSError):
            self._file(key).flush()
            self._file(key).save(key, data)

    def _file(self, key: str) -> Any:
        return caching.IndexDataCacheFile(self._folder, f"{self._name}-{key}", key)


def _layout(argument: Any) -> Any:
    """A type with its field names, which Numba's name for a named tuple leaves out."""
    if hasattr(argument, "instance_class") and hasattr(argument, "fields"):
        return (
            argument.instance_class.__module__,
            str(argument),
            argument.fields,
            [_layout(member) for member in argument.types],
        )
    return str(argument)


def _ingredients(dispatcher: Dispatcher, seen: set[Dispatcher]) -> Iterator[Any]:
    """The bytecode and options of a function and its callees, and the constants that they read."""
    function = dispatcher.py_func
    yield function.__module__, function.__qualname__
    if dispatcher in seen:
        return
    seen.add(dispatcher)
    yield sorted(dispatcher.targetoptions.items()), function.__defaults__
    yield from _bytecode(function.__code__)
    names = function.__code__.co_names
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    values += [module[name] for module in modules for name in names if name in module]
    for value in values:
        if isinstance(value, Dispatcher):
            yield from _ingredients(value, seen)
        elif isinstance(value, ModuleType) or callable(value):
            yield getattr(value, "__name__", None), getattr(value, "_fields", None)
        else:
            yield value.tolist() if hasattr(value, "tolist") else value


def _bytecode(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        yield list(_bytecode(constant)) if isinstance(constant, CodeType) else constant
