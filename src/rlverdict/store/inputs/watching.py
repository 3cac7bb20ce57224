"""The hooks that tell `events` what users' code loads, reads and starts in this process."""

import builtins
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from rlverdict.store.code_digest import added_while_loading
from rlverdict.store.inputs.activity import Activity, activities
from rlverdict.store.inputs.events import HANDLERS, on_import, on_setting, on_variable


class _Process(threading.local):
    is_busy = False


_thread = _Process()
_listed_variables: dict[int, str] = {}


@contextmanager
def watching() -> Iterator[Activity]:
    install()
    activity, plain_import, path = Activity(), builtins.__import__, set(sys.path)

    def watched_import(name: str, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 and not kwargs.get("level"):  # a call; statements are found by parsing
            _guarded(on_import, name)
        return plain_import(name, *args, **kwargs)

    activities.append(activity)
    builtins.__import__ = watched_import
    try:
        yield activity
    finally:
        builtins.__import__ = plain_import
        activities.remove(activity)
        activity.outer_frames.clear()
        added_while_loading.update(set(sys.path) - path)


@contextmanager
def unwatched() -> Iterator[None]:
    was_busy, _thread.is_busy = _thread.is_busy, True
    try:
        yield
    finally:
        _thread.is_busy = was_busy


@cache
def install() -> None:
    """Call before any of the user's code loads. An audit hook can never be removed."""
    sys.addaudithook(_hear)
    os.environ.__class__ = _Variables
    # `import_module` raises no event for a module that is loaded already.
    bootstrap = importlib._bootstrap
    find_and_load = bootstrap._gcd_import  # type: ignore[attr-defined]

    def watched(*args: Any, **kwargs: Any) -> Any:
        module = find_and_load(*args, **kwargs)
        _guarded(on_import, getattr(module, "__name__", ""))
        return module

    bootstrap._gcd_import = watched  # type: ignore[attr-defined]


class _Variables(os._Environ):
    """Reading a variable raises no audit event."""

    def __getitem__(self, name: Any) -> Any:
        # Copying them all, as for a child process, is no use of any one.
        if _listed_variables.get(id(name)) is not name:
            _guarded(on_variable, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[Any]:
        names = list(super().__iter__())
        _listed_variables.clear()
        _listed_variables.update((id(name), name) for name in names)
        return iter(names)

    def __setitem__(self, name: Any, value: Any) -> None:
        _guarded(on_setting, name, value)
        super().__setitem__(name, value)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in HANDLERS:
        _guarded(HANDLERS[event], *arguments)


def _guarded(handler: Callable[..., None], *arguments: Any) -> None:
    if not _thread.is_busy:
        with unwatched(), suppress(OSError, ValueError, TypeError):  # the call itself will raise
            handler(*arguments)
