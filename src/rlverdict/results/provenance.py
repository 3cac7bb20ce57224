"""Which software made a result."""

import platform
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from rlverdict.common.libraries import imported_versions
from rlverdict.common.wording import listed

_LIBRARIES = ("rlverdict", "gymnasium", "numpy", "torch", "numba", "scipy", "optuna", "kedro")


@cache
def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), "machine": platform.machine(), **libraries}


def versions_in_use() -> dict[str, str]:
    """Those of every library that this process has imported, too."""
    return _versions_with(len(sys.modules))


@lru_cache(maxsize=1)
def _versions_with(n_modules: int) -> dict[str, str]:
    return imported_versions() | versions()


def version_notes(used: Iterable[Mapping[str, str]]) -> list[str]:
    """A warning if these runs differ in a library. Our own version never changes a result."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for each in used:
        for library, version in each.items():
            found[library][version] = None
    mixed = [
        f"{library} ({listed(own)})"
        for library, own in sorted(found.items())
        if len(own) > 1 and library != "rlverdict"
    ]
    problem = f"These runs were made with different versions of {listed(mixed, None)}."
    return [f"{problem} To train them all with today's, add retrain=all."] if mixed else []


def git_commit(folder: Path) -> str | None:
    """The commit of the repository that holds `folder`, with `-dirty` if it has edits."""
    command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
