"""Whether two machines would compute the same thing."""

import hashlib
import sys
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path

Software = dict[str, str]

_SOURCE = "rlverdict's source"
_LIBRARIES = (
    *("rlverdict", "distributed", "cloudpickle", "pydantic", "numpy", "scipy", "numba", "torch"),
    *("gymnasium", "stable-baselines3", "sb3-contrib", "ale-py", "mujoco"),
)


def installed() -> Software:
    """Read from the disk, which is what a new worker process would import."""
    found = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name).partition("+")[0]  # torch's CPU and GPU builds
    source, package = hashlib.sha256(), Path(str(resources.files("rlverdict")))
    for path in sorted(package.rglob("*.py"), key=Path.as_posix):
        source.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return found | {_SOURCE: source.hexdigest()[:8]}


def differences(here: Software, there: Software) -> list[str]:
    """A library that only one of them has may not be needed; a run that needs it says so."""
    differing = [name for name in here if there.get(name, here[name]) != here[name]]
    if "rlverdict" in differing and _SOURCE in differing:
        differing.remove(_SOURCE)
    return [f"{name} is {there[name]} there and {here[name]} here" for name in differing]
