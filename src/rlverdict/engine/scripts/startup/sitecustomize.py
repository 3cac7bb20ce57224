"""Python runs this as it starts, inside a script's own interpreter, whatever its version.

It lists the files that the script reads and writes, so that an edit to one of them retrains it.
"""

import importlib
import json
import os
import sys
from typing import Any


def _list_files(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    libraries = tuple(
        {sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib", "/proc/", "/sys/", "/dev/"}
    )
    seen = set()

    def hear(event: str, arguments: Any) -> None:
        name: Any
        if event == "exec":
            name, use = getattr(arguments[0], "co_filename", None), "code"
        elif event == "open":
            name, use = (
                arguments[0],
                "write" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read",
            )
        else:
            return
        try:
            name = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if (name, use) not in seen and not name.startswith(libraries):
                seen.add((name, use))
                changed = 0 if use == "write" else os.stat(name).st_mtime_ns  # noqa: PTH116
                os.write(descriptor, (json.dumps([use, name, changed]) + "\n").encode())
        except (OSError, TypeError):  # no such file, or a descriptor
            pass

    sys.addaudithook(hear)


def _load_the_real_one() -> None:
    here, this = os.path.dirname(__file__), sys.modules.pop(__name__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _load_the_real_one()
    if "RLVERDICT_FILES" in os.environ and hasattr(sys, "addaudithook"):
        _list_files(os.environ["RLVERDICT_FILES"])
