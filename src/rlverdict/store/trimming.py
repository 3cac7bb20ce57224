"""Which attributes of an agent a stored policy can do without, such as a replay buffer.

An attribute is left out only if it is large and no code that evaluation can reach has its name.
Wherever that cannot be told, everything is kept.
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rlverdict.agents.base import Agent
from rlverdict.common.libraries import is_library, is_users
from rlverdict.store import pickling

LARGE_BYTES = 1_000_000

_USED_BY_EVALUATION = ("policy", "action_probabilities", "close", "rng", "horizon")
_OF_EVERY_AGENT = {"env", "envs", "env_factory", "history", "settings"}
_NOT_CALLED_BY_EVALUATION = ("__init__", "__getstate__", "__repr__", "__reduce__", "__reduce_ex__")
_BY_COMPUTED_NAME = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "eval", "exec"}
_MOST_ITEMS_SEEN = 50


def unused_attributes(agent: Agent, left_out: pickling.LeftOut) -> dict[int, set[str]]:
    """The names to leave out, by the `id` of the object that has them."""
    if not pickling.is_larger(agent, left_out, LARGE_BYTES):
        return {}
    used = _names_in_reach(_parts(agent, {id(item) for _, item in left_out}))
    if used & _BY_COMPUTED_NAME:
        return {}
    found, holders, seen = {}, [agent], set()
    while holders:
        if id(holder := holders.pop()) in seen or not _is_plain(type(holder)):
            continue
        seen.add(id(holder))
        attributes = vars(holder)
        holders += [value for name, value in attributes.items() if name in used]
        unused = attributes.keys() - used - _OF_EVERY_AGENT
        others = [*left_out, ("agent", agent)]
        if large := {n for n in unused if pickling.is_larger(attributes[n], others, LARGE_BYTES)}:
            found[id(holder)] = large
    return found


def _is_plain(cls: type) -> bool:
    """Whether all the code that has a claim on its attributes can be read."""
    return "__dict__" in dir(cls) and not any(map(_is_foreign, cls.__mro__[:-1]))


def _is_foreign(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return name != "abc" and (is_standard or bool(file and is_library(Path(file))))


def _parts(holder: object, skipped: set[int]) -> list[Any]:
    """The objects that it holds, with a few from each collection, and all that are callable."""
    parts, seen = [holder], skipped | {id(holder)}
    for value in parts:
        inner: Iterable[Any] = ()
        if isinstance(value, dict | list | tuple | set):
            items = value.values() if isinstance(value, dict) else value
            inner = [*islice(items, _MOST_ITEMS_SEEN), *filter(callable, islice(items, 10_000))]
        elif isinstance(value, partial):
            inner = [value.func, *value.args]
        elif hasattr(value, "__dict__") and not isinstance(value, type | ModuleType | FunctionType):
            inner = vars(value).values()
        for item in inner:
            if id(item) not in seen:
                seen.add(id(item))
                parts.append(item)
    return parts


def _names_in_reach(parts: list[Any]) -> set[str]:
    """A method counts as called if any code in reach has its name, whatever its class."""
    methods: dict[str, list[Any]] = defaultdict(list)
    used, seen, pending = set(_USED_BY_EVALUATION), set(), [*parts]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            if not _is_foreign(value) and not _is_ours_but_no_agent(value):
                names = set(_names(value.__code__))
                if value.__name__ == "__setstate__":  # it fills `__dict__`, and reads by name
                    names -= {"vars", "__dict__"}
                pending += [method for name in names - used for method in methods[name]]
                held = [value.__globals__[name] for name in names & value.__globals__.keys()]
                held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
                pending += [sys.modules[name] for name in names & sys.modules.keys()]
                with suppress(ValueError):
                    held += [cell.cell_contents for cell in value.__closure__ or ()]
                pending += [part for each in held for part in _parts(each, seen)]
                used |= names
            pending += vars(value).values()
        elif isinstance(value, type | ModuleType):
            bases = value.__mro__[:-1] if isinstance(value, type) else (value,)
            is_called_unseen = isinstance(value, type) and any(map(_is_foreign, bases))
            pending += bases
            for name, member in () if _is_foreign(value) else vars(value).items():
                is_called = name in used or name.startswith("__") or is_called_unseen
                is_called &= name not in _NOT_CALLED_BY_EVALUATION
                parts = [] if name.endswith("__") and not callable(member) else _parts(member, seen)
                (pending if is_called else methods[name]).extend(parts)
        else:
            inner = ("__func__", "fget", "func", "py_func", "__wrapped__")
            is_wrapper = (
                callable(value) or inspect.isdatadescriptor(value) or hasattr(value, "func")
            )
            if is_wrapper or isinstance(value, classmethod):
                pending += [getattr(value, name, None) for name in inner]
            pending.append(type(value))
    return used


def _is_ours_but_no_agent(function: FunctionType) -> bool:
    path = Path(function.__code__.co_filename)
    return not is_users(path) and not function.__module__.startswith("rlverdict.agents")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        for each in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(each, str):
                yield each
