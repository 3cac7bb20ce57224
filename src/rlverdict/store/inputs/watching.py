"""Noticing what users' code loads, reads and starts in this process.

A module is imported, and a cache is filled, only once for all the runs of a worker. So such a
read is credited to the module that made it, and every run that reaches the module inherits it.
"""

import builtins
import importlib
import json
import os
import shlex
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from rlverdict.common.libraries import OUR_PACKAGE, WELL_KNOWN, is_library, is_standard
from rlverdict.store.code_digest import added_while_loading
from rlverdict.store.fingerprint import digest
from rlverdict.store.inputs.namespaces import outline
from rlverdict.store.inputs.values import DIGESTS, SET_BY_CODE, file_digest, variable_digest

Read = tuple[str, str]
"""A kind of input and its name; or `import` and a module's name."""
Reads = dict[Read, str | None]
Owner = Literal["python", "importer", "library", "rlverdict", "user"]

loaded: dict[str, str | None] = {}
"""The digest of each of the user's source files when this process executed it."""
credited: defaultdict[str, Reads] = defaultdict(dict)
"""What each of those files read as it loaded, or has kept since."""

_NEVER_INPUTS = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/etc/", "/bin/", "/run/", "/usr/bin/", "/usr/lib", "/usr/share/", "/usr/local/bin/")
_KEEP_NOTHING = WELL_KNOWN | {"pandas", "scipy", "yaml", "PIL"}
"""Libraries that read a file again each time that they are asked to."""
_SET_FOR_WORKERS = ("_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "PYGAME_HIDE_SUPPORT_PROMPT")
_WRITING = os.O_WRONLY | os.O_RDWR


class Activity:
    """What happens during one `watching` block."""

    def __init__(self) -> None:
        self.reads: Reads = {}
        self.readers: defaultdict[str, Reads] = defaultdict(dict)
        """The reads again, by the user's file that was running."""
        self.written: set[str] = set()
        self.rewritten: set[str] = set()
        """Files that were read, but whose content the run itself may have made."""
        self.arguments: dict[str, tuple[str | None, int]] = {}
        """Files named to another program, which may be its outputs: their digests and times."""
        self.outer_frames = {frame for frame, _ in traceback.walk_stack(sys._getframe())}
        self.has_started_programs = False
        self.began = time.time_ns()
        self._outlines: dict[int, tuple[Callable[[], list[int]], list[int]]] = {}
        self.variables_seen: set[Any] = set()

    def is_output(self, path: str) -> bool:
        whole = Path(os.path.abspath(path))  # noqa: PTH100
        return any(str(each) in self.written for each in (whole, *whole.parents))

    def has_kept_something(self) -> bool:
        return any(now() != before for now, before in self._outlines.values())

    def note(self, read: Read, value: str | None, frames: list[FrameType]) -> None:
        value = self.reads.setdefault(read, value)
        for frame in frames:
            namespace, file = frame.f_globals, frame.f_code.co_filename
            package = str(namespace.get("__name__")).partition(".")[0]
            if owner_of(file) == "user":
                self.readers[file][read] = value
            elif owner_of(file) != "library" or package in _KEEP_NOTHING:
                continue
            if id(namespace) not in self._outlines and frame.f_code.co_name != "<module>":
                now = partial(outline, namespace, partial(_is_own, package))
                self._outlines[id(namespace)] = now, now()


class _Process(threading.local):
    is_busy = False


_thread = _Process()
_activities: list[Activity] = []
_listed_variables: dict[int, str] = {}
_folders_entered: set[str] = set()


@contextmanager
def watching() -> Iterator[Activity]:
    install()
    activity, plain_import, path = Activity(), builtins.__import__, set(sys.path)

    def watched_import(name: str, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 and not kwargs.get("level"):  # a call; statements are found by parsing
            _guarded(_on_import, name)
        return plain_import(name, *args, **kwargs)

    _activities.append(activity)
    builtins.__import__ = watched_import
    try:
        yield activity
    finally:
        builtins.__import__ = plain_import
        _activities.remove(activity)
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
        _guarded(_on_import, getattr(module, "__name__", ""))
        return module

    bootstrap._gcd_import = watched  # type: ignore[attr-defined]


class _Variables(os._Environ):
    """Reading a variable raises no audit event."""

    def __getitem__(self, name: Any) -> Any:
        # Copying them all, as for a child process, is no use of any one.
        if _listed_variables.get(id(name)) is not name:
            _guarded(_on_variable, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[Any]:
        names = list(super().__iter__())
        _listed_variables.clear()
        _listed_variables.update((id(name), name) for name in names)
        return iter(names)

    def __setitem__(self, name: Any, value: Any) -> None:
        _guarded(_on_setting, name, value)
        super().__setitem__(name, value)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _guarded(_HANDLERS[event], *arguments)


def _guarded(handler: Callable[..., None], *arguments: Any) -> None:
    if not _thread.is_busy:
        with unwatched(), suppress(OSError, ValueError, TypeError):  # the call itself will raise
            handler(*arguments)


@cache
def owner_of(file: str) -> Owner:
    if file.startswith("<frozen"):
        return "importer" if "import" in file else "python"
    path = Path(file)
    if path.is_relative_to(OUR_PACKAGE):
        return "rlverdict"
    return "python" if is_standard(path) else "library" if is_library(path) else "user"


def _is_own(package: str, module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return module_name.partition(".")[0] == package or bool(file and owner_of(file) == "user")


def _callers() -> list[FrameType]:
    """The frames behind an event, innermost first, without Python's own. They end at a module
    that is loading, or where the watching began."""
    frames, frame = [], sys._getframe(1)
    outer = _activities[-1].outer_frames if _activities else ()
    while frame.f_back is not None:
        frame = frame.f_back
        file = frame.f_code.co_filename
        if file == __file__ or owner_of(file) == "python":
            continue
        frames.append(frame)
        if _is_loading(frame) or frame in outer:
            break
    return frames


def _is_loading(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_code.co_filename[:1] != "<"


def _owners(frames: list[FrameType]) -> list[Owner]:
    return [owner_of(frame.f_code.co_filename) for frame in frames]


def _loading_file(frames: list[FrameType]) -> str | None:
    """The user's module whose import these frames are part of."""
    file = frames[-1].f_code.co_filename if frames and _is_loading(frames[-1]) else None
    return file if file in loaded and frames[-1].f_globals.get("__name__") != "__main__" else None


def _may_matter() -> bool:
    """Quick, since most events come from libraries while nothing is watched."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not _activities:
        if frame.f_code.co_name == "<module>":
            return (
                frame.f_code.co_filename in loaded and frame.f_globals.get("__name__") != "__main__"
            )
        frame = frame.f_back
    return bool(_activities)


def _note(kind: str, name: str, frames: list[FrameType]) -> None:
    read, activity = (kind, name), _activities[-1] if _activities else None
    is_known = activity and read in activity.reads
    value = DIGESTS[kind](name) if kind in DIGESTS and not is_known else None
    if activity:
        activity.note(read, value, frames)
    if file := _loading_file(frames):
        credited[file].setdefault(read, activity.reads[read] if activity else value)


def _as_named(path: Any) -> str:
    """Relative as it was given, unless the code has moved to another folder."""
    name = os.path.normpath(os.fsdecode(path))
    return os.path.abspath(name) if os.getcwd() in _folders_entered else name  # noqa: PTH100, PTH109


def _is_data(name: str, frames: list[FrameType]) -> bool:
    """Not for what the import system, rlverdict or a library reads for itself."""
    owners, path = _owners(frames), Path(name).absolute()
    if not owners or owners[0] in ("importer", "rlverdict") or str(path).startswith(_NEVER_INPUTS):
        return False
    if owners[0] == "library":
        is_loading = _is_loading(frames[-1]) and "user" not in owners
        is_cache = "__pycache__" in path.parts or path.suffix in (".nbc", ".nbi", ".py")
        is_private = "user" not in owners and str(path).startswith(f"{Path.home()}{os.sep}.")
        if is_loading or is_cache or is_private or str(path).startswith(_SYSTEM):
            return False
    return owner_of(str(path)) == "user"


def _on_open(path: Any, mode: str | None, flags: int) -> None:
    if isinstance(path, int) or not _may_matter():
        return
    name = _as_named(path)
    if not _is_data(name, frames := _callers()) or Path(name).is_dir():
        return
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
        _on_read(name, frames)
    if flags & _WRITING:
        _on_write(name)


def _on_read(name: str, frames: list[FrameType]) -> None:
    for activity in _activities[-1:]:
        if activity.is_output(name):
            return
        # Compiled code and other programs write unseen.
        is_new = ("file", name) not in activity.reads and Path(name).is_file()
        if is_new and Path(name).stat().st_ctime_ns >= activity.began:
            if not activity.has_started_programs:
                activity.rewritten.add(name)
            return
    _note("file", name, frames)


def _on_write(path: Any, *_: Any) -> None:
    name = _as_named(path)
    if file := _loading_file(_callers()):
        credited[file].pop(("file", name), None)
    for activity in _activities[-1:]:
        activity.written.add(os.path.abspath(name))  # noqa: PTH100


def _on_new_folder(path: Any, *_: Any) -> None:
    if _activities and not Path(os.fsdecode(path)).exists():
        _on_write(path)


def _on_rename(source: Any, target: Any, *_: Any) -> None:
    if _activities:
        _on_write(target)


def _on_listing(path: Any) -> None:
    if isinstance(path, int) or not _may_matter():
        return
    name, frames = _as_named(path or "."), _callers()
    is_output = any(activity.is_output(name) for activity in _activities[-1:])
    if _owners(frames[:1]) == ["user"] and _is_data(name, frames) and not is_output:
        _note("folder", name, frames)


def _on_chdir(path: Any) -> None:
    if not isinstance(path, int) and _may_matter():
        _folders_entered.add(os.path.realpath(path))


def _on_exec(code: Any) -> None:
    file = getattr(code, "co_filename", "<")
    if file[0] != "<" and code.co_name == "<module>" and owner_of(file) == "user":
        if Path(file).is_file() and _may_matter():
            _note("file", file, _callers())
        loaded[file] = file_digest(file)
        credited.pop(file, None)


def _on_import(name: str) -> None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if _may_matter() and not (file and owner_of(file) in ("python", "library")):
        frames = _callers()
        if file := _loading_file(frames):
            credited[file]["import", name] = None
        if _activities and not (
            frames and _is_loading(frames[-1]) and _owners(frames)[-1] != "user"
        ):
            _activities[-1].note(("import", name), None, frames)


def _on_library(name: Any) -> None:
    if (
        name
        and _may_matter()
        and Path(name).is_file()
        and _is_data(str(name), frames := _callers())
    ):
        _note("file", _as_named(name), frames)


def _on_program(executable: Any, arguments: Any, folder: Any = None, *_: Any) -> None:
    if not _may_matter() or "user" not in _owners(frames := _callers()):
        return
    for activity in _activities[-1:]:
        activity.has_started_programs = True
    given = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else list(arguments)
    words = [os.fsdecode(word) for word in given]
    if len(words) == 1 or words[1:2] == ["-c"]:  # through a shell
        with suppress(ValueError):
            words += shlex.split(words[-1], posix=os.name == "posix")
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m":
            stem = word.replace(".", "/")
            names = [f"{stem}.py", f"{stem}/__main__.py"]
        else:
            names = [word.rpartition("=")[2]]
        for path in (Path(os.fsdecode(folder or ""), name) for name in names):
            with suppress(OSError):  # a word that is too long for a path
                _note_argument(_as_named(path), frames)


def _note_argument(name: str, frames: list[FrameType]) -> None:
    path = Path(name).absolute()
    is_tool = str(path).startswith((*_SYSTEM, *_NEVER_INPUTS, str(Path(sys.executable).parent)))
    if is_tool or not path.is_file() or owner_of(str(path)) != "user":
        return
    is_script = path.suffix in (".py", ".sh") or os.access(path, os.X_OK)
    if is_script or not _activities:
        _on_read(name, frames)
    else:
        _activities[-1].arguments.setdefault(name, (file_digest(name), path.stat().st_mtime_ns))


def _on_variable(name: str) -> None:
    if not _may_matter() or name.endswith(_SET_FOR_WORKERS):
        return
    frame = sys._getframe(3)
    while frame.f_back and (
        frame.f_globals.get("__name__") in ("os", "collections.abc", __name__)
        or frame.f_code.co_name == "expandvars"
    ):
        frame = frame.f_back
    if owner_of(frame.f_code.co_filename) != "user":
        return
    for activity in _activities[-1:]:
        if (name, frame.f_code) in activity.variables_seen:  # it may be read at every step
            return
        activity.variables_seen.add((name, frame.f_code))
    _note("variable", name, _callers())


def _on_setting(name: str, value: str) -> None:
    if _may_matter():
        known = json.loads(os.environ.get(SET_BY_CODE, "{}"))
        os.environ[SET_BY_CODE] = json.dumps(
            known | {name: (variable_digest(name), digest(name, value))}
        )


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.mkdir": _on_new_folder,
    "os.rename": _on_rename,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.chdir": _on_chdir,
    "exec": _on_exec,
    "pickle.find_class": lambda module, name: _on_import(module),
    "ctypes.dlopen": _on_library,
    "subprocess.Popen": _on_program,
    "os.system": lambda command: _on_program(None, command),
}
