"""Telling libraries from the user's own code, wherever either is installed."""

import base64
import csv
import hashlib
import json
import os
import re
import sys
import sysconfig
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

OUR_PACKAGE = Path(__file__).parents[1]
WELL_KNOWN = {"gymnasium", "torch", "numpy", "stable_baselines3", "sb3_contrib", "ale_py"}
"""Libraries even when built from source. No run's key holds their code, so upgrades are free."""

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_SITES = {"site-packages", "dist-packages"}


def is_installed(path: Path) -> bool:
    """Whether `path` lies among the installed packages or in the standard library."""
    return not _SITES.isdisjoint(path.parts) or path.is_relative_to(_STANDARD_LIBRARY)


def is_standard(path: Path) -> bool:
    return _SITES.isdisjoint(path.parts) and path.is_relative_to(_STANDARD_LIBRARY)


def is_library(path: Path) -> bool:
    """False for code that no distribution owns, or that came from a folder or a repository."""
    if is_standard(path):
        return True
    for site in path.parents:
        if site.name in _SITES or str(site) in sys.path:
            top = path.parts[len(site.parts)].partition(".")[0]
            is_metadata = path.parts[len(site.parts)].endswith((".dist-info", ".egg-info"))
            if is_metadata or (site.name in _SITES and top in WELL_KNOWN):
                return True
            if any(map(_is_released, _owners(site).get(top, ()))):
                return True
    return False


def is_users(path: Path) -> bool:
    return not path.is_relative_to(OUR_PACKAGE) and not is_library(path)


def imported_versions() -> dict[str, str]:
    """The version of each distribution that this process has imported from."""
    found = {}
    for site in reversed(sys.path):
        for top, folders in _owners(Path(site)).items():
            for folder in folders if top in sys.modules else ():
                name, _, version = folder.stem.partition("-")
                found[name.lower().replace("_", "-")] = version.partition("-")[0]
    return found


def edited_files(package: str) -> list[Path]:
    """The source files of an installed library that are not as its installer left them."""
    edited = []
    for site in map(Path, sys.path):
        for folder in _owners(site).get(package, ()):
            with suppress(OSError), (folder / "RECORD").open(encoding="utf-8") as record:
                installed_at = os.fstat(record.fileno()).st_mtime_ns
                for name, expected, *_ in csv.reader(row for row in record if ".py,sha256=" in row):
                    with suppress(OSError):
                        is_touched = os.stat(f"{site}/{name}").st_mtime_ns > installed_at  # noqa: PTH116
                        if is_touched and _record_hash(site / name) != expected:
                            edited.append(site / name)
    return edited


def _record_hash(path: Path) -> str:
    raw = hashlib.sha256(path.read_bytes()).digest()
    return "sha256=" + base64.urlsafe_b64encode(raw).decode().rstrip("=")


@lru_cache(maxsize=1024)
def _is_released(metadata: Path) -> bool:
    try:
        origin = json.loads((metadata / "direct_url.json").read_bytes())
        # Conda's packages name the folder in which they were built.
        is_condas = _text(metadata / "INSTALLER").strip() == "conda"
    except (OSError, ValueError):
        return True
    return is_condas or not {"dir_info", "vcs_info"} & origin.keys()


def _owners(site: Path) -> dict[str, list[Path]]:
    try:
        return _owners_at(site, site.stat().st_mtime_ns)
    except OSError:
        return {}


@lru_cache(maxsize=64)
def _owners_at(site: Path, _modified: int) -> dict[str, list[Path]]:
    """The metadata folders behind each top-level name. `importlib.metadata` gives the same, but
    takes a second, and every command needs it."""
    owners = defaultdict(list)
    for folder in site.glob("*.*-info" if site.name in _SITES else "*.dist-info"):
        tops = _text(folder / "top_level.txt").split() or re.findall(
            r"^(\w+)(?:/|\.py,|\.[\w.-]*(?:so|pyd),)", _text(folder / "RECORD"), re.MULTILINE
        )
        for top in set(tops) - {"__pycache__"} or [folder.stem.partition("-")[0].lower()]:
            owners[top].append(folder)
    return dict(owners)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.is_file() else ""
