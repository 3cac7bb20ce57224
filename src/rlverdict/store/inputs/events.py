"""Which input, if any, each event shows: an opened file, an import, a program or a variable."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from rlverdict.store.fingerprint import digest
from rlverdict.store.inputs.activity import activities, credited, loaded
from rlverdict.store.inputs.frames import callers, is_loading, owner_of, owners_of
from rlverdict.store.inputs.values import DIGESTS, SET_BY_CODE, file_digest, variable_digest

_NEVER_INPUTS = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/etc/", "/bin/", "/run/", "/usr/bin/", "/usr/lib", "/usr/share/", "/usr/local/bin/")
_SET_FOR_WORKERS = (
    "_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PYGAME_HIDE_SUPPORT_PROMPT",
    "CUDA_VISIBLE_DEVICES",
)
_WRITING = os.O_WRONLY | os.O_RDWR
_folders_entered: set[str] = set()


def _callers() -> list[FrameType]:
    return callers(activities[-1].outer_frames if activities else ())


def _loading_file(frames: list[FrameType]) -> str | None:
    """The user's module whose import these frames are part of."""
    file = frames[-1].f_code.co_filename if frames and is_loading(frames[-1]) else None
    return file if file in loaded and frames[-1].f_globals.get("__name__") != "__main__" else None


def _may_matter() -> bool:
    """Quick, since most events come from libraries while nothing is watched."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not activities:
        if frame.f_code.co_name == "<module>":
            return (
                frame.f_code.co_filename in loaded and frame.f_globals.get("__name__") != "__main__"
            )
        frame = frame.f_back
    return bool(activities)


def _note(kind: str, name: str, frames: list[FrameType]) -> None:
    read, activity = (kind, name), activities[-1] if activities else None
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
    owners, path = owners_of(frames), Path(name).absolute()
    if not owners or owners[0] in ("importer", "rlverdict") or str(path).startswith(_NEVER_INPUTS):
        return False
    if owners[0] == "library":
        is_import = is_loading(frames[-1]) and "user" not in owners
        is_cache = "__pycache__" in path.parts or path.suffix in (".nbc", ".nbi", ".py")
        is_private = "user" not in owners and str(path).startswith(f"{Path.home()}{os.sep}.")
        if is_import or is_cache or is_private or str(path).startswith(_SYSTEM):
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
    for activity in activities[-1:]:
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
    for activity in activities[-1:]:
        activity.written.add(os.path.abspath(name))  # noqa: PTH100


def _on_new_folder(path: Any, *_: Any) -> None:
    if activities and not Path(os.fsdecode(path)).exists():
        _on_write(path)


def _on_rename(source: Any, target: Any, *_: Any) -> None:
    if activities:
        _on_write(target)


def _on_listing(path: Any) -> None:
    if isinstance(path, int) or not _may_matter():
        return
    name, frames = _as_named(path or "."), _callers()
    is_output = any(activity.is_output(name) for activity in activities[-1:])
    if owners_of(frames[:1]) == ["user"] and _is_data(name, frames) and not is_output:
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


def on_import(name: str) -> None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if _may_matter() and not (file and owner_of(file) in ("python", "library")):
        frames = _callers()
        if file := _loading_file(frames):
            credited[file]["import", name] = None
        if activities and not (
            frames and is_loading(frames[-1]) and owners_of(frames)[-1] != "user"
        ):
            activities[-1].note(("import", name), None, frames)


def _on_library(name: Any) -> None:
    if (
        name
        and _may_matter()
        and Path(name).is_file()
        and _is_data(str(name), frames := _callers())
    ):
        _note("file", _as_named(name), frames)


def _on_program(executable: Any, arguments: Any, folder: Any = None, *_: Any) -> None:
    if not _may_matter() or "user" not in owners_of(frames := _callers()):
        return
    for activity in activities[-1:]:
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
    if is_script or not activities:
        _on_read(name, frames)
    else:
        activities[-1].arguments.setdefault(name, (file_digest(name), path.stat().st_mtime_ns))


def on_variable(name: str) -> None:
    if not _may_matter() or name.endswith(_SET_FOR_WORKERS):
        return
    frame = sys._getframe(3)
    while frame.f_back and (
        frame.f_globals.get("__name__") in ("os", "collections.abc", f"{__package__}.watching")
        or frame.f_code.co_name == "expandvars"
    ):
        frame = frame.f_back
    if owner_of(frame.f_code.co_filename) != "user":
        return
    for activity in activities[-1:]:
        if (name, frame.f_code) in activity.variables_seen:  # it may be read at every step
            return
        activity.variables_seen.add((name, frame.f_code))
    _note("variable", name, _callers())


def on_setting(name: str, value: str) -> None:
    if _may_matter():
        known = json.loads(os.environ.get(SET_BY_CODE, "{}"))
        os.environ[SET_BY_CODE] = json.dumps(
            known | {name: (variable_digest(name), digest(name, value))}
        )


HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.mkdir": _on_new_folder,
    "os.rename": _on_rename,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.chdir": _on_chdir,
    "exec": _on_exec,
    "pickle.find_class": lambda module, name: on_import(module),
    "ctypes.dlopen": _on_library,
    "subprocess.Popen": _on_program,
    "os.system": lambda command: _on_program(None, command),
}
