"""Digests of the source behind dotted names, found without importing any of it.

They cover each name's module and the project modules that those import. Comments, docstrings
and layout are left out, so only an edit that can change behaviour retrains.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from rlverdict.common.files import checksum, write_whole
from rlverdict.common.libraries import WELL_KNOWN, is_library, is_users
from rlverdict.common.source import Imports, tree_digest
from rlverdict.fast.choice import FAST_PATHS

added_while_loading: set[str] = set()
"""Entries of `sys.path` that users' code added. A key must not depend on whether it has run."""

# Whatever comes from these libraries trains through code of ours.
_ADAPTED = ("stable_baselines3", "sb3_contrib")
_ADAPTER = "rlverdict.agents.sb3.adapter"


class Import(NamedTuple):
    module: str
    name: str | None
    bound_as: str


class Module(NamedTuple):
    name: str
    path: Path
    digest: str
    imports: tuple[Import, ...]


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "rlverdict"


class Sources:
    """The modules that some dotted names depend on, as they are on disk now. Names of no module
    are passed over."""

    def __init__(self, dotted_names: Iterable[str] = ()) -> None:
        self.locate, self.read = cache(self._locate), cache(self._read)
        self.digests: dict[str, str] = {}
        self.built_ins: set[str] = set()
        """Those of our modules that are named, or imported by others' code."""
        for dotted in dotted_names:
            self._add(dotted)

    def _add(self, dotted: str) -> None:
        parent, _, attribute = dotted.replace(":", ".").rpartition(".")
        root = dotted.partition(".")[0]
        if root in sys.stdlib_module_names:
            return
        pending = list(self._defining_modules(Import(parent, attribute, attribute)))
        if root in _ADAPTED:
            pending += self._adapter()
        self.built_ins.update(module.name for module in pending if is_ours(module.name))
        while pending:
            module = pending.pop()
            if module.name in self.digests:
                continue
            self.digests[module.name] = module.digest
            if fast := FAST_PATHS.get(module.name):  # imported by name, so no statement shows it
                pending += self._defining_modules(Import(fast, None, fast))
            for statement in module.imports:
                found: list[Module] = []
                if self._is_followed(statement.module, root):
                    found += self._defining_modules(statement)
                if statement.module.partition(".")[0] in _ADAPTED and self._is_users(module):
                    found += self._adapter()
                if not is_ours(module.name):
                    self.built_ins.update(each.name for each in found if is_ours(each.name))
                pending += found

    def source_file(self, module_name: str) -> Path | None:
        """The file of a module that is the user's; None for ours and for a library's."""
        module = self.read(module_name)
        return module.path if module and self._is_users(module) else None

    def users_places(self, top_level_name: str) -> list[Path]:
        """The file or the folders of a module or package of the user's."""
        return [p for p in self.locate(top_level_name) if p.exists() and is_users(p)]

    def _is_library(self, path: Path) -> bool:
        return is_library(path)

    def _is_users(self, module: Module) -> bool:
        return not is_ours(module.name) and not self._is_library(module.path)

    def _adapter(self) -> Iterator[Module]:
        return self._defining_modules(Import(_ADAPTER, None, _ADAPTER))

    def _is_followed(self, module_name: str, root: str) -> bool:
        package = module_name.partition(".")[0]
        if package in sys.stdlib_module_names or package in WELL_KNOWN:
            return False
        if package in (root, "rlverdict"):
            return True
        places = self.locate(package)
        return bool(places) and not any(map(self._is_library, places))

    def _defining_modules(self, statement: Import, hops: int = 0) -> Iterator[Module]:
        """The module that holds an imported name. A package that only passes it on is skipped, so
        that using one agent does not tie a run to them all."""
        if statement.name and (submodule := self.read(f"{statement.module}.{statement.name}")):
            yield submodule
            return
        module = self.read(statement.module)
        if module is None:
            return
        passed_on = [i for i in module.imports if i.name and i.bound_as == statement.name]
        if module.path.name == "__init__.py" and passed_on and hops < 10:
            for source in passed_on:
                yield from self._defining_modules(source, hops + 1)
        else:
            yield module

    def _locate(self, name: str) -> list[Path]:
        """A module's file, or the folders of a package."""
        parent, _, last = name.rpartition(".")
        if not last.isidentifier() or name == "__main__":
            return []
        if parent:
            folders = [place for place in self.locate(parent) if place.is_dir()]
            packages = [folder / last for folder in folders if (folder / last).is_dir()]
            files = [f / f"{last}.py" for f in folders if (f / f"{last}.py").is_file()]
            is_regular = any((package / "__init__.py").exists() for package in packages)
            return packages if is_regular else files[:1] or packages
        # The path is asked first: a module in memory may have come from another experiment.
        spec = PathFinder.find_spec(name, [p for p in sys.path if p not in added_while_loading])
        if spec is None or spec.origin is None:
            spec = _spec_off_the_path(name) or spec
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        added = set(map(Path, added_while_loading))
        return [Path(place) for place in places if place and Path(place).parent not in added]

    def _read(self, name: str) -> Module | None:
        for place in self.locate(name):
            path = place / "__init__.py" if place.is_dir() else place
            if path.suffix == ".py" and path.is_file():
                return parse(name, path, path.read_bytes())
        return None


def _spec_off_the_path(name: str) -> ModuleSpec | None:
    """That of a module which is loaded already, or installed in editable mode."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    finders = (f for f in sys.meta_path if f is not PathFinder and hasattr(f, "find_spec"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def module_digests(dotted_names: Iterable[str]) -> dict[str, str]:
    return Sources(dotted_names).digests


@lru_cache(maxsize=2048)
def parse(name: str, path: Path, source: bytes) -> Module:
    """Ours are kept beside their bytecode, since parsing them takes half a second in all."""
    if not is_ours(name):
        return _parse(name, path, source)
    kept, version = (
        path.parent / "__pycache__" / f"{path.stem}.digest",
        checksum(source + _parser()),
    )
    with suppress(OSError, ValueError):
        was, digest, imports = json.loads(kept.read_bytes())
        if was == version:
            return Module(name, path, digest, tuple(Import(*each) for each in imports))
    module = _parse(name, path, source)
    with suppress(OSError):
        write_whole(kept, json.dumps([version, module.digest, module.imports]).encode())
    return module


@cache
def _parser() -> bytes:
    return b"".join(Path(file).read_bytes() for file in (__file__, inspect.getfile(tree_digest)))


def _parse(name: str, path: Path, source: bytes) -> Module:
    digest, statements = _parsed(source)
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    imports = []
    for node in statements:
        if isinstance(node, ast.Import):
            imports += [Import(alias.name, None, alias.name) for alias in node.names]
        else:
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            source_module = ".".join(filter(None, (base, node.module)))
            imports += [Import(source_module, a.name, a.asname or a.name) for a in node.names]
    return Module(name, path, digest, tuple(imports))


def source_digest(source: bytes) -> str:
    return _parsed(source)[0]


@lru_cache(maxsize=2048)
def _parsed(source: bytes) -> tuple[str, Imports]:
    try:
        return tree_digest(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return checksum(source), []  # importing it will say what is wrong
