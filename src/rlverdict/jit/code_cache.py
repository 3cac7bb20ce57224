"""A disk cache of Numba's machine code that never serves a stale entry.

Numba's own cache watches only the file that defines a function, so it misses an edit to a callee
elsewhere, and it never hits for a closure over other compiled functions. This one files machine
code under a digest of everything that went into it.

It rests on parts of Numba that are not public, so whatever goes wrong here counts as a miss.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, cast

import numba
from numba.core import caching, serialize, sigutils
from numba.core.dispatcher import Dispatcher

from rlverdict.common.files import write_whole


class CodeCache(caching.NullCache):
    """A file for each entry and no index, so processes that compile at once cannot mix them up."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        # This tries the package's folder, then the user's cache; it raises if neither is writable.
        self._format: Any = caching.CompileResultCacheImpl(dispatcher.py_func)
        self._folder = Path(self._format.locator.get_cache_path())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):
            target_context.refresh()
            stored = self._file(sig, target_context.codegen()).read_bytes()
            return self._format.rebuild(target_context, pickle.loads(stored))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with contextlib.suppress(Exception):
            if self._format.check_cachable(cres):
                data = serialize.dumps(self._format.reduce(cres))
                write_whole(self._file(sig, cres.codegen), data)

    def _file(self, signature: Any, codegen: Any) -> Path:
        arguments, _ = sigutils.normalize_signature(signature)
        compiler = sys.implementation.cache_tag, numba.__version__
        machine = codegen.magic_tuple(), cast(Any, numba.config).BOUNDSCHECK
        parts = [
            compiler,
            machine,
            *map(_layout, arguments),
            *_ingredients(self._dispatcher, set()),
        ]
        digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
        return self._folder / f"{self._dispatcher.py_func.__name__}-{digest}.nbc"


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
