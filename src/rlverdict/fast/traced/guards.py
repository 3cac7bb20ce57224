"""The Python values that a traced function may have read. The trace holds while they do.

A value counts if it can be reached from the agent, or from a function's globals, through names
that occur in the code that ran. Most of them were never read, which is safe.
"""

import array
import dis
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from operator import call, is_
from pathlib import Path
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlverdict.common.libraries import OUR_PACKAGE, is_standard, is_users
from rlverdict.fast.traced.graph import Untraceable

_TORCH, _NUMPY = Path(torch.__file__).parent, Path(np.__file__).parent
_READ_STATE = [_TORCH / "nn", _TORCH / "distributions"]
_NOT_STATE = {"has_read_budget", "_last_backend", "__dict__", "__class__", "__doc__"}
_GENERATORS: dict[type, Callable[[Any], Any]] = {
    np.random.Generator: lambda generator: repr(generator.bit_generator.state),
    np.random.RandomState: lambda generator: repr(generator.get_state()[2:]),
    torch.Generator: lambda generator: generator.get_state().tolist(),
    random.Random: lambda generator: generator.getstate(),
}


@cache
def _owner(file: str) -> str | None:
    """Whose code it is. None if it keeps no state that a loss could depend on."""
    path = Path(file)
    if path.is_relative_to(OUR_PACKAGE / "agents"):
        return "ours"
    if any(map(path.is_relative_to, _READ_STATE)):
        return "library"
    if any(map(path.is_relative_to, (OUR_PACKAGE, _TORCH, _NUMPY))) or is_standard(path):
        return None
    if file.startswith("<"):
        return None if file.startswith("<frozen") else "user"
    return "user" if is_users(path) else "library"


def is_users_code(code: CodeType) -> bool:
    # Named tuples and data classes have generated methods.
    is_generated = code.co_filename == "<string>" and code.co_name in ("<lambda>", "__init__")
    return _owner(code.co_filename) == "user" and not is_generated


class Guards:
    def __init__(self) -> None:
        self.users_code: list[CodeType] = []
        self._same: list[tuple[Callable[[], Any], Any, str]] = []
        self._equal: list[tuple[Callable[[], Any], Any, str]] = []
        self._empty: list[Any] = []
        self._names: set[str] = set()
        self._outside_torch: set[str] = set()
        self._users_names: set[str] = set()
        self._assigned: set[str] = set()
        self._holders: list[Any] = []
        self._seen: dict[Any, Any] = {}

    @contextmanager
    def watching(
        self, agent: Any, root: Any, stand_ins: dict[str, Any], on_call: Callable[[CodeType], None]
    ) -> Iterator[None]:
        """Each function's values are noted before it runs, so a change to one can be refused."""
        self._seen |= {id(value): value for value in stand_ins.values()}
        self._seen |= {(id(agent), name): agent for name in stand_ins}
        self.add(agent, "self")
        self.add(root, "self")
        before, earlier_tracer = _global_draws(), sys.gettrace()
        sys.settrace(partial(self._on_call, on_call))
        try:
            yield
        finally:
            sys.settrace(earlier_tracer)
        if _global_draws() != before:
            raise self._refusal("random", "draws from a global generator. Use self.training_rng")
        replaced = [name for name, value in stand_ins.items() if vars(agent).get(name) is not value]
        if (changed := next(iter(replaced), None) or self.changed()) is not None:
            raise self._refusal(
                changed,
                f"changes {changed}, which compiled code cannot do again. Change tensors "
                "in place instead, record by self.log, and draw from self.training_rng",
            )

    def finish(self) -> tuple[Callable[[], bool], Callable[[], bool]]:
        """Two tests that values are as they were: of all, and of those named outside torch.
        Without code of the user's, the second has nothing to test."""
        self._holders, self._seen = [], {}
        named = self._outside_torch if self.users_code else set()
        return self._test(lambda _: True), self._test(named.__contains__)

    def _test(self, is_wanted: Callable[[str], bool]) -> Callable[[], bool]:
        identical, alike = (
            [g for g in kind if is_wanted(g[2])] for kind in (self._same, self._equal)
        )
        of_same, same = [each[0] for each in identical], [each[1] for each in identical]
        of_equal, equal = [each[0] for each in alike], [each[1] for each in alike]
        empty = [items for items, name in self._empty if is_wanted(name)]
        if not (same or equal or empty):
            return lambda: True
        return lambda: (
            all(map(is_, map(call, of_same), same))
            and not any(empty)
            and list(map(call, of_equal)) == equal
        )

    def changed(self) -> str | None:
        """The name of a value that is not as it was."""
        names = [name for read, value, name in self._same if read() is not value]
        names += [name for read, value, name in self._equal if read() != value]
        names += [name for items, name in self._empty if items]
        return next(iter(names), None)

    def add(self, value: Any, name: str) -> None:
        """Guards what `value` holds."""
        if id(value) in self._seen or type(value) in (int, float, str, bool, type(None)):
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):  # Its numbers are read anew by every call.
            self._note(self._equal, value.data_ptr, name)
            if value.requires_grad:
                hooks = self._note(self._same, partial(getattr, value, "_backward_hooks"), name)
                self.add(hooks, name)
        elif isinstance(value, np.ndarray | array.array):
            self._note(self._equal, value.tobytes, name)
        elif kind := next((kind for kind in _GENERATORS if isinstance(value, kind)), None):
            self._note(self._equal, partial(_GENERATORS[kind], value), name)
        elif isinstance(value, Iterator) and not hasattr(value, "write"):
            self._note(self._same, object, name)  # Nobody can tell that it has not moved on.
        elif isinstance(value, dict | list | deque | set | tuple):
            self._add_items(value, name)
        elif isinstance(value, FunctionType):
            if _owner(value.__code__.co_filename) == "user":
                self._add_cells(value, name)
        elif isinstance(value, MethodType | partial):
            is_method = isinstance(value, MethodType)
            parts = ("__self__", "__func__") if is_method else ("func", "args", "keywords")
            for part in parts:
                self.add(getattr(value, part), name)
        elif _has_state(value):
            self._holders.append(value)
            self._add_attributes(value, self._names)
            for cls in value.__mro__[1:] if isinstance(value, type) else [type(value)]:
                self.add(cls, name)

    def add_whole(self, holder: Any) -> None:
        self._add_attributes(holder, set(vars(holder)))

    def _note(self, guards: list[Any], read: Callable[[], Any], name: str) -> Any:
        guards.append((read, read(), name))
        return guards[-1][1]

    def _add_items(self, items: Any, name: str) -> None:
        if not items and not isinstance(items, tuple):
            self._empty.append((items, name))
        elif isinstance(items, dict):
            self._note(self._equal, items.__len__, name)
            for key in list(items):
                self.add(self._note(self._same, partial(items.get, key), name), name)
        else:
            if not isinstance(items, tuple):
                kept = list(items)
                self._note(self._equal, partial(_are_same, items, kept), name)
            for item in items:
                self.add(item, name)

    def _add_cells(self, function: FunctionType, name: str) -> None:
        self._note(self._same, partial(getattr, function, "__code__"), name)  # A notebook swaps it.
        self.add((function.__defaults__, function.__kwdefaults__), name)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for own, cell in cells:
            self.add(self._note(self._same, partial(_contents, cell), own), own)

    def _add_attributes(self, holder: Any, names: set[str]) -> None:
        own = getattr(holder, "__dict__", {})
        # An attribute may come later, or come to hide its class's.
        is_open = holder is self._holders[0] or _is_users_object(holder)
        absent = self._users_names if is_open else self._assigned
        self._add_entries(holder, own, (names & own.keys()) | absent)
        for name in names & vars(type(holder)).keys():
            if isinstance(vars(type(holder))[name], MemberDescriptorType):
                self.add(self._note(self._same, partial(getattr, holder, name, None), name), name)

    def _add_entries(self, holder: Any, entries: Any, names: set[str]) -> None:
        for name in names - _NOT_STATE:
            if (id(holder), name) not in self._seen:
                self._seen[id(holder), name] = holder
                read = partial(entries.get, name)
                if holder is self._holders[0]:  # the agent, which a trace must not keep alive
                    read = partial(_entry, weakref.ref(holder), name)
                self.add(self._note(self._same, read, name), name)

    def _on_call(self, on_call: Callable[[CodeType], None], frame: FrameType, *_: Any) -> None:
        code = frame.f_code
        if not _owner(code.co_filename):
            return
        if is_users := is_users_code(code):
            on_call(code)
        if code in self._seen:
            return
        self._seen[code] = code
        names = _names(code)
        new, self._names = names - self._names, self._names | names
        if not Path(code.co_filename).is_relative_to(_TORCH):
            self._outside_torch |= names
        if is_users:
            self.users_code.append(code)
            self._users_names |= names
            stores = (each for each in dis.get_instructions(code) if each.opname == "STORE_ATTR")
            self._assigned |= names if "setattr" in names else {each.argval for each in stores}
        for holder in list(self._holders):
            self._add_attributes(holder, new)
        if _owner(code.co_filename) != "library":
            self._add_entries(frame.f_globals, frame.f_globals, names & frame.f_globals.keys())

    def _refusal(self, name: str, reason: str) -> Untraceable:
        refusal = Untraceable(reason)
        uses = [
            (not each.opname.startswith("STORE"), code, each.positions.lineno)
            for code in self.users_code
            for each in dis.get_instructions(code)
            if each.argval == name and each.positions
        ]
        uses += [(2, code, code.co_firstlineno) for code in self.users_code]  # type: ignore[misc]
        if uses:
            _, code, number = min(uses, key=lambda use: use[0])
            refusal.line = line_of(code, number)
        return refusal


def _names(code: CodeType) -> set[str]:
    """Text counts too, since `getattr` takes it."""
    texts = (each for each in code.co_consts if isinstance(each, str))
    return {*code.co_names, *code.co_freevars, *texts}


def line_of(code: CodeType, number: int | None) -> str:
    return f"{code.co_qualname} ({Path(code.co_filename).name}, line {number})"


def _are_same(items: Any, kept: list[Any]) -> bool:
    return len(items) == len(kept) and all(map(is_, items, kept))


def _entry(holder: "weakref.ref[Any]", name: str) -> Any:
    return vars(holder()).get(name)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_users_object(value: Any) -> bool:
    if isinstance(value, type | ModuleType):
        return False
    is_ours = type(value).__module__.startswith("rlverdict.")
    return isinstance(value, SimpleNamespace) or (_has_state(type(value)) and not is_ours)


def _has_state(value: Any) -> bool:
    """Of classes and modules, libraries' are taken never to change."""
    if isinstance(value, type | ModuleType):
        name = value.__module__ if isinstance(value, type) else value.__name__
        if name.partition(".")[0] in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(name, value), "__file__", None)
        return file is None or _owner(file) in ("user", "ours")
    is_number = isinstance(value, np.generic)
    return not is_number and type(value).__module__ not in ("builtins", "logging")


def _global_draws() -> object:
    _, key, *place = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), place
