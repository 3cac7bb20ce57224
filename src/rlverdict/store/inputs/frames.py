"""Whose code a file holds, and whose code is running."""

import sys
from collections.abc import Container
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Literal

from rlverdict.common.libraries import OUR_PACKAGE, is_library, is_standard

Owner = Literal["python", "importer", "library", "rlverdict", "user"]
_HOOKS = {str(Path(__file__).with_name(name)) for name in ("watching.py", "events.py")}


@cache
def owner_of(file: str) -> Owner:
    if file.startswith("<frozen"):
        return "importer" if "import" in file else "python"
    path = Path(file)
    if path.is_relative_to(OUR_PACKAGE):
        return "rlverdict"
    return "python" if is_standard(path) else "library" if is_library(path) else "user"


def is_own(package: str, module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return module_name.partition(".")[0] == package or bool(file and owner_of(file) == "user")


def callers(outer: Container[FrameType]) -> list[FrameType]:
    """The frames behind an event, innermost first, without Python's own. They end at a module
    that is loading, or at one of `outer`."""
    frames, frame = [], sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        file = frame.f_code.co_filename
        if file in _HOOKS or owner_of(file) == "python":
            continue
        frames.append(frame)
        if is_loading(frame) or frame in outer:
            break
    return frames


def is_loading(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_code.co_filename[:1] != "<"


def owners_of(frames: list[FrameType]) -> list[Owner]:
    return [owner_of(frame.f_code.co_filename) for frame in frames]
