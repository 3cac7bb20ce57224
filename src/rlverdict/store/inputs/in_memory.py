"""Modules whose state in memory is not what importing their files would give.

A script or a notebook may set `config.RATE = 5`, or hold a module that was edited since. Workers
import the files, so a value that differs joins the run's key and travels with the run. Code that
differs is unloaded, after which its classes are keyed and sent by value, like a notebook's own.
"""

import importlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.common.errors import UserError
from rlverdict.common.libraries import is_installed
from rlverdict.common.wording import listed
from rlverdict.store.fingerprint import Fingerprint, digest
from rlverdict.store.inputs import activity, watching
from rlverdict.store.inputs.frames import owner_of
from rlverdict.store.inputs.values import file_digest
from rlverdict.store.user_code import forget_modules, used_modules, with_packages

Overrides = Mapping[str, Any]
"""Values by `module:name` or `module:Class.name`."""

_FAR_TIME_ZONE = "FAR-23:37"
"""In it even a date differs, so a value that is made from the time is known as such."""
_CODE, _ABSENT = "code ", object()
_EMPTY = set(map(digest, (None, [], {}, 0, False)))


@dataclass
class _Baseline:
    """The digests, by name, that a module's values may have without the user having set them."""

    spec: object
    """`importlib.reload` gives the module another."""
    imported: dict[str, str | None] | None = None
    """None for a value that differs at every import, such as a time."""
    left_by_runs: dict[str, str] = field(default_factory=dict)


_baselines: WeakKeyDictionary[ModuleType, _Baseline] = WeakKeyDictionary()
_overridden: set[str] = set()


def overrides_in(names: Collection[str], loaded_before: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the user has set in these modules and their packages."""
    modules: dict[str, Any] = {
        name: module
        for name in sorted(with_packages(names))
        if (module := _users_module(name)) and module is loaded_before.get(name)
    }
    used_modules.update({name: module.__file__ for name, module in modules.items()})
    if stale := _compare_with_files(modules):
        warnings.warn(
            f"{listed(stale)} in memory is not what its file now gives. Classes and functions "
            "that you pass run as they are in memory; dotted names use the file.",
            stacklevel=1,
        )
        forget_modules(stale)
        return overrides_in(names, loaded_before)
    for _, value in (pair for module in modules.values() for pair in _values(module)):
        if hasattr(type(cached := getattr(value, "__func__", value)), "cache_clear"):
            cached.cache_clear()  # or a run here would not be seen to read what fills it
    found = {name: value for each in modules.values() for name, value in _differences(each)}
    _overridden.update(found)
    return found


def refuse_differences(
    files: Iterable[Path], keyed: Iterable[str], loaded_before: Mapping[str, Any]
) -> None:
    """For modules that runs load by a computed name, which no key can cover."""
    sources = {str(file) for file in files if file.suffix == ".py"}
    modules = {
        name: module
        for name, module in (loaded_before.items() if sources else ())
        if isinstance(module, ModuleType) and vars(module).get("__file__") in sources
        if _users_module(name) is module and name not in keyed
        if name != "__mp_main__"  # multiprocessing's second name for the running script
    }
    differing = _compare_with_files(modules) or [
        name.replace(":", ".")
        for module in modules.values()
        for name, _ in _differences(module)
        # What was empty is taken for a cache, which the preflight has filled.
        if (_baselines[module].imported or {}).get(name.partition(":")[2]) not in _EMPTY
    ]
    if differing:
        raise UserError(
            f"{listed(differing)} in memory is not what its file gives, and runs load that module "
            "by a computed name. Import it in your agent's or environment's module, or restart."
        )


def settle() -> None:
    """After a command: whatever its runs left in the modules is not the user's doing."""
    for name in used_modules:
        if module := _users_module(name):
            left = {k: v for k, v in _digests(module) if f"{name}:{k}" not in _overridden}
            _baseline_of(module).left_by_runs = left
    _overridden.clear()


@contextmanager
def applied(overrides: Overrides) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in overrides.items():
            module_name, _, path = name.partition(":")
            class_name, _, attribute = path.rpartition(".")
            owner = importlib.import_module(module_name)
            owner = getattr(owner, class_name) if class_name else owner
            if (before := vars(owner).get(attribute, _ABSENT)) is _ABSENT:
                stack.callback(delattr, owner, attribute)
            else:
                stack.callback(setattr, owner, attribute, before)
            setattr(owner, attribute, value)
        yield


def _users_module(name: str) -> Any:
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    is_users = file and owner_of(file) == "user" and not is_installed(Path(file))
    return module if is_users and name != "__main__" else None


def _baseline_of(module: ModuleType) -> _Baseline:
    if module not in _baselines or _baselines[module].spec is not module.__spec__:
        _baselines[module] = _Baseline(module.__spec__)
    return _baselines[module]


def _differences(module: ModuleType) -> Iterator[tuple[str, Any]]:
    baseline, values = _baselines[module], dict(_values(module))
    for key, now in _digests(module):
        is_as_imported = (baseline.imported or {}).get(key, "") in (None, now)
        if not is_as_imported and baseline.left_by_runs.get(key) != now:
            yield f"{module.__name__}:{key}", values[key]


def _compare_with_files(modules: Mapping[str, ModuleType]) -> list[str]:
    """Find the baselines that are needed and not known, and list the modules whose code differs."""
    unknown = {}
    for name, module in modules.items():
        baseline, spec = _baseline_of(module), module.__spec__
        if baseline.imported is not None or not any(_differences(module)):
            continue
        is_plain = spec and isinstance(spec.loader, SourceFileLoader)
        if is_plain and not getattr(spec, "_initializing", False):
            unknown[name] = module
        elif not baseline.left_by_runs:
            # Rewritten by an import hook, or the caller itself: no second import is like it.
            baseline.imported = dict(_digests(module))
    if not unknown:
        return []
    now = {name: dict(_digests(module)) for name, module in unknown.items()}
    fresh, reads = _imported_elsewhere(unknown)
    if any(fresh.get(name, now[name]) != now[name] for name in unknown):
        for name, again in _imported_elsewhere(unknown, TZ=_FAR_TIME_ZONE)[0].items():
            fresh[name] = {k: v if again.get(k) == v else None for k, v in fresh[name].items()}
    stale = [name for name in unknown if name not in fresh or _is_stale(now[name], fresh[name])]
    for name in unknown.keys() - stale:
        _baselines[unknown[name]].imported = fresh[name]
    for file, own in reads.items():
        activity.loaded.setdefault(file, file_digest(file))
        activity.credited[file] = own | activity.credited[file]
    return stale


def _is_stale(in_memory: Mapping[str, str], fresh: Mapping[str, str | None]) -> bool:
    return bool(fresh.keys() - in_memory.keys()) or any(
        value.startswith(_CODE) and fresh.get(key, "") not in (None, value)
        for key, value in in_memory.items()
    )


def _imported_elsewhere(
    names: Iterable[str], **variables: str
) -> tuple[dict[str, Any], dict[str, activity.Reads]]:
    """In a new process, since a second import here might undo what the user has set."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        program = (
            "import pickle, sys; sys.path, sys.argv, *job = pickle.load(sys.stdin.buffer);"
            f"import {__name__} as here; here._describe_fresh(*job)"
        )
        job = pickle.dumps((sys.path, sys.argv, list(names), answer))
        command = [sys.executable, "-P", "-c", program]
        subprocess.run(command, input=job, capture_output=True, env=os.environ | variables)
        return pickle.loads(answer.read_bytes()) if answer.exists() else ({}, {})


def _describe_fresh(names: list[str], answer: Path) -> None:
    watching.install()
    modules = {}
    for name in names:
        with suppress(Exception, SystemExit), _files_left_alone(), users_code_from_source():
            modules[name] = importlib.import_module(name)
    digests = {name: dict(_digests(module)) for name, module in modules.items()}
    answer.write_bytes(pickle.dumps((digests, {f: activity.credited[f] for f in activity.loaded})))
    os._exit(0)  # without waiting for any thread that a module started


@contextmanager
def _files_left_alone() -> Iterator[None]:
    """A module may open its log or empty its folder as it loads, while the user's is in use."""
    from unittest.mock import patch

    plain_open = io.open

    def harmless_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_writing = not isinstance(file, int) and not set(mode).isdisjoint("wx")
        target, mode = (os.devnull, mode.replace("x", "w")) if is_writing else (file, mode)
        return plain_open(target, mode, *args, **kwargs)

    with ExitStack() as stack:
        for name in ("builtins.open", "io.open"):
            stack.enter_context(patch(name, harmless_open))
        for name in ("os.remove", "os.unlink", "os.rmdir", "os.rename", "os.replace"):
            stack.enter_context(patch(name))
        yield


def _values(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Its globals, and the members of the classes that it defines."""
    for name, value in list(vars(module).items()):
        if name.endswith("__") or isinstance(value, ModuleType):
            continue
        yield name, value
        if isinstance(value, type) and value.__module__ == module.__name__:
            for key, member in list(vars(value).items()):
                if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_")):
                    yield f"{name}.{key}", member


def _digests(module: ModuleType) -> Iterator[tuple[str, str]]:
    for name, value in _values(module):
        try:
            function = _function_in(value)
            if function and function.__code__.co_filename == module.__file__:
                code = function.__code__
                constants = [each for each in code.co_consts if each is not function.__doc__]
                defaults: Any = function.__defaults__, function.__kwdefaults__
                parts: Any = code.co_code, code.co_names, constants, defaults
                yield name, _CODE + digest(Fingerprint().of(parts))
            elif isinstance(value, type) and value.__module__ == module.__name__:
                fields = getattr(value, "__pydantic_fields__", {})
                defaults = {key: each.default for key, each in fields.items()}
                parts = value.__name__, value.__bases__, defaults
                yield name, _CODE + digest(Fingerprint().of(parts))
            else:
                yield name, digest(Fingerprint().of(value))
        except Exception:  # an open file, say, which no worker could be given either
            yield name, type(value).__name__


def _function_in(value: Any) -> FunctionType | None:
    for attribute in ("__func__", "fget", "func", "py_func", "__wrapped__"):
        if not isinstance(value, type) and callable(inner := getattr(value, attribute, None)):
            is_partial = attribute == "func" and hasattr(value, "keywords")
            return None if is_partial else _function_in(inner)
    return value if isinstance(value, FunctionType) else None
