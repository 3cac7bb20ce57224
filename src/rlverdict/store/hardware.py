"""What a run was trained on, since another processor may give the same seed other numbers."""

import platform
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlverdict.store.records import MANIFEST, Manifest, read_record


def hardware() -> dict[str, str]:
    """It names no machine and no user. A GPU counts once this process has used one."""
    found = {"system": platform.system(), "processor": _processor()}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        found["GPU"] = torch.cuda.get_device_name()
    return found


def recorded_hardware(run_folder: Path) -> dict[str, str]:
    manifest = read_record(Manifest, run_folder / MANIFEST)
    return manifest.hardware if manifest else {}


@cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
