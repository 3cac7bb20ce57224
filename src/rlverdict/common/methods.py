"""The methods that a user added to one of our agents, and the names that they mention."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any


def own_methods(holder: Any) -> Iterator[tuple[str, Any]]:
    """Each method and property that a user's class defines, with its name. Given an agent
    instead of a class, also the functions that are set on it."""
    cls = holder if isinstance(holder, type) else type(holder)
    owners = [owner for owner in cls.__mro__ if not _is_ours(owner)]
    for owner in owners if holder is cls else (holder, *owners):
        for name, member in vars(owner).items():
            if isinstance(member, property) or _code_of(member):
                yield name, member


def names_in(method: Any) -> set[str]:
    """The attributes and globals in its code, beneath any decorators and within comprehensions."""
    function = method.fget if isinstance(method, property) else method
    codes = {getattr(function, "__code__", None), _code_of(function)}
    for cell in getattr(function, "__closure__", None) or ():  # a decorator without `wraps`
        with suppress(ValueError):  # an empty cell
            codes.add(_code_of(cell.cell_contents))
    return {name for code in codes if code for name in _names(code)}


def our_class(cls: type) -> type:
    """The nearest ancestor that rlverdict defines."""
    return next(owner for owner in cls.__mro__ if _is_ours(owner))


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _code_of(member: Any) -> CodeType | None:
    return getattr(inspect.unwrap(member), "__code__", None) if inspect.isroutine(member) else None


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("rlverdict.")
