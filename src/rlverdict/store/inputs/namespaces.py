"""Whether code has kept something in its module, as a cache does."""

import types
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count, islice
from typing import Any

_DEEPEST, _WIDEST, _MOST_OBJECTS = 4, 500, 20_000
_never_alike = count(-1, -1)


def outline(namespace: Mapping[str, Any], is_own: Callable[[str], bool]) -> list[int]:
    """The identities and sizes of what a module's globals refer to, a few levels deep.

    Other modules and their classes are entered only if `is_own` accepts the module's name.
    """
    found: list[int] = []
    level, seen = list(_public(namespace)), set()
    for _ in range(_DEEPEST):
        below: list[Any] = []
        for value in islice(level, _MOST_OBJECTS):
            found.append(identity := id(value))
            if identity not in seen:
                seen.add(identity)
                with suppress(Exception):  # a proxy may raise anything
                    size, parts = _contents(value, is_own)
                    found.append(size)
                    below += islice(parts, _WIDEST)
        level = below
    return found


def _contents(value: Any, is_own: Callable[[str], bool]) -> tuple[int, Iterable[Any]]:
    kind = type(value)
    if issubclass(kind, types.ModuleType | type):
        name = value.__module__ if issubclass(kind, type) else value.__name__
        return 0, _public(vars(value)) if is_own(name) else ()
    if kind is types.FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return 0, [*(value.__defaults__ or ()), *cells, *_public(vars(value))]
    if kind in (classmethod, staticmethod):
        return 0, [value.__func__]
    if hasattr(kind, "cache_info"):
        info = value.cache_info()  # a full cache may have changed at any time
        return next(_never_alike) if info.currsize == info.maxsize else info.currsize, ()
    if issubclass(kind, dict | list | set | tuple):
        return len(value), value.values() if issubclass(kind, dict) else value
    return 0, _public(vars(value)) if is_own(kind.__module__) else ()


def _public(namespace: Mapping[str, Any]) -> list[Any]:
    return [value for name, value in list(namespace.items()) if not name.endswith("__")]
