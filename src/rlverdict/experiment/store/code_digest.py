"""A digest of the source behind dotted names, found without importing any of it.

It covers each name's module and the project modules that those import. Comments, docstrings
and layout are left out, so only an edit that can change behaviour retrains.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from rlverdict.common.bytecode import is_installed
from rlverdict.common.files import checksum

# A library's own imports are its version's business; the manifest records that.
_NEVER_FOLLOWED = {"gymnasium", "torch", "numpy", "stable_baselines3", "sb3_contrib", "ale_py"}
# Whatever comes from these libraries trains through code of ours.
_ADAPTED = ("stable_baselines3", "sb3_contrib")
_ADAPTER = "rlverdict.agents.sb3.adapter"


class _Import(NamedTuple):
    module: str
    name: str | None
    bound_as: str


class _Module(NamedTuple):
    name: str
    path: Path
    digest: str
    imports: tuple[_Import, ...]


def module_digests(dotted_names: Iterable[str]) -> dict[str, str]:
    """The digest of every module that the names depend on. Names of no module are passed over."""
    # Modules are looked up many times over, and the disk may have changed since the last call.
    _locate.cache_clear()
    _read.cache_clear()
    digests: dict[str, str] = {}
    for dotted in dotted_names:
        parent, _, attribute = dotted.replace(":", ".").rpartition(".")
        root = dotted.partition(".")[0]
        if root in sys.stdlib_module_names:
            continue
        pending = list(_defining_modules(_Import(parent, attribute, attribute)))
        if root in _ADAPTED:
            pending += _adapter()
        while pending:
            module = pending.pop()
            if module.name in digests:
                continue
            digests[module.name] = module.digest
            for statement in module.imports:
                if _is_project_code(statement.module, root):
                    pending += _defining_modules(statement)
                if statement.module.partition(".")[0] in _ADAPTED and source_file(module.name):
                    pending += _adapter()
    return digests


def _adapter() -> Iterator[_Module]:
    return _defining_modules(_Import(_ADAPTER, None, _ADAPTER))


def _is_project_code(module_name: str, root: str) -> bool:
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package in _NEVER_FOLLOWED:
        return False
    if package in (root, "rlverdict"):
        return True
    places = _locate(package)
    return bool(places) and not any(map(is_installed, places))


def _defining_modules(statement: _Import, hops: int = 0) -> Iterator[_Module]:
    """The module that holds an imported name. A package that only passes it on is skipped, so
    that using one agent does not tie a run to them all."""
    if statement.name and (submodule := _read(f"{statement.module}.{statement.name}")):
        yield submodule
        return
    module = _read(statement.module)
    if module is None:
        return
    passed_on = [i for i in module.imports if i.name and i.bound_as == statement.name]
    if module.path.name == "__init__.py" and passed_on and hops < 10:
        for source in passed_on:
            yield from _defining_modules(source, hops + 1)
    else:
        yield module


@cache
def _locate(name: str) -> list[Path]:
    """A module's file, or the folders of a package."""
    parent, _, last = name.rpartition(".")
    if not last.isidentifier() or name == "__main__":
        return []
    if parent:
        folders = [place for place in _locate(parent) if place.is_dir()]
        packages = [folder / last for folder in folders if (folder / last).is_dir()]
        files = [folder / f"{last}.py" for folder in folders if (folder / f"{last}.py").is_file()]
        is_regular = any((package / "__init__.py").exists() for package in packages)
        return packages if is_regular else files[:1] or packages
    try:
        # The path is asked first: a module in memory may have come from another experiment.
        spec = PathFinder.find_spec(name)
        if spec is None or spec.origin is None:
            spec = importlib.util.find_spec(name) or spec
    except ValueError:
        return []
    if spec is None:
        return []
    return [
        Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place
    ]


@cache
def _read(name: str) -> _Module | None:
    for place in _locate(name):
        path = place / "__init__.py" if place.is_dir() else place
        if path.suffix == ".py" and path.is_file():
            return _parse(name, path, path.read_bytes())
    return None


@lru_cache(maxsize=1024)
def _parse(name: str, path: Path, source: bytes) -> _Module:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return _Module(name, path, checksum(source), ())  # importing it will say what is wrong
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [_Import(alias.name, None, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            source_module = ".".join(filter(None, (base, node.module)))
            imports += [_Import(source_module, a.name, a.asname or a.name) for a in node.names]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)] or [ast.Pass()]
    return _Module(name, path, checksum(ast.unparse(tree).encode()), tuple(imports))


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def source_file(module_name: str) -> Path | None:
    """The file of a module that the user can edit; None for ours and for installed ones."""
    module = _read(module_name)
    is_ours = module_name.partition(".")[0] == "rlverdict"
    return None if module is None or is_ours or is_installed(module.path) else module.path


def users_places(top_level_name: str) -> list[Path]:
    """The file or the folders of a module or package of the user's; none for an installed one."""
    places = [] if top_level_name == "rlverdict" else _locate(top_level_name)
    return [place for place in places if place.exists() and not is_installed(place)]
