"""Where the folders of this machine lie in a bundle."""

import os
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

ROOT = "$BUNDLE"
"""Stands, in a bundle's experiment, for the folder into which it is unpacked."""

_PATH_OR_OPTION = re.compile(r"((?:-*[\w.-]+=)?)((?:/|~/|[A-Za-z]:[\\/]).+)")


class Places:
    def __init__(self, project: Path) -> None:
        self.project = project
        self.known = {project: PurePosixPath("project")}

    def add(self, path: Path, name: str | None = None) -> None:
        """A place outside the project keeps only its last name: the others may name a user."""
        if self.find(path) is None:
            self.known[path] = PurePosixPath(name or f"outside/{len(self.known)}/{path.name}")

    def find(self, path: Path) -> str | None:
        path = Path(os.path.normpath(path))
        for outer, name in self.known.items():
            if path.is_relative_to(outer):
                return str(name.joinpath(*path.relative_to(outer).parts))
        return None

    def is_program(self, path: Path) -> bool:
        """An interpreter or a tool of this machine, of which the reader has their own."""
        is_installed = (path.parents[1] / "pyvenv.cfg").exists() if path.parents[1:] else False
        is_outside = not Path(os.path.normpath(path)).is_relative_to(self.project)
        return path.parent.name in ("bin", "Scripts") and (is_installed or is_outside)

    def relocated(self, settings: Any) -> Any:
        """With each absolute path leading into the bundle, which learns of the new places."""

        def moved(text: str) -> str:
            found = _PATH_OR_OPTION.fullmatch(text)
            path = Path(found[2]).expanduser() if found else Path()
            is_near = os.path.isdir(path.parent) and path.parent != Path(path.anchor)  # noqa: PTH112
            if not found or found[2].startswith("/dev/"):
                return text
            if not (self.find(path) or is_near or os.path.exists(path)):  # noqa: PTH110
                return text  # such as the name of a topic
            if self.is_program(path):
                return found[1] + path.name
            self.add(path.parent if set("*?[") & set(path.name) else path)
            return f"{found[1]}{ROOT}/{self.find(path)}"

        return with_texts(settings, moved)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """JSON with each text changed, apart from the keys."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
