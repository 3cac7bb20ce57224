"""What users' code has loaded and read in this process.

A module is imported, and a cache is filled, only once for all the runs of a worker. So such a
read is credited to the module that made it, and every run that reaches the module inherits it.
"""

import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from rlverdict.common.libraries import WELL_KNOWN
from rlverdict.store.inputs.frames import is_own, owner_of
from rlverdict.store.inputs.namespaces import outline

Read = tuple[str, str]
"""A kind of input and its name; or `import` and a module's name."""
Reads = dict[Read, str | None]

loaded: dict[str, str | None] = {}
"""The digest of each of the user's source files when this process executed it."""
credited: defaultdict[str, Reads] = defaultdict(dict)
"""What each of those files read as it loaded, or has kept since."""

_KEEP_NOTHING = WELL_KNOWN | {"pandas", "scipy", "yaml", "PIL"}
"""Libraries that read a file again each time that they are asked to."""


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
                now = partial(outline, namespace, partial(is_own, package))
                self._outlines[id(namespace)] = now, now()


activities: list[Activity] = []
"""The open `watching` blocks, innermost last."""
