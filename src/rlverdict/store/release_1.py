"""The keys that release 1 gave, so that its runs can be found. Nothing here may change a key.

They hashed every module of ours that a run imported. `release_1.json.gz` holds those modules'
digests and imports. Early releases of Python 3.12 and 3.13 unparse some of them with other quotes.
"""

import ast
import gzip
import json
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rlverdict.common.files import checksum
from rlverdict.common.libraries import is_installed
from rlverdict.store.code_digest import Import, Module, Sources, is_ours
from rlverdict.store.fingerprint import Fingerprint, digest


def keys(*settings: Any) -> list[str]:
    """The one or two keys that these settings may have had."""
    fingerprint = Fingerprint()
    reduced = fingerprint.of(settings)
    modules = _Sources(fingerprint.dotted_names).digests
    return list(dict.fromkeys(digest(reduced, each) for each in _in_each_python(modules)))


def keys_of_configuration(*settings: Any) -> list[str]:
    """Those of one configuration of an off-policy study."""
    fingerprint = Fingerprint()
    reduced = fingerprint.of(settings)
    return [digest(reduced, code) for code in keys(*sorted(fingerprint.dotted_names))]


def this_python() -> int:
    """Which of those keys release 1 would give here."""
    nested_quotes = "f\"{a['b']}\""
    return 0 if ast.unparse(ast.parse(nested_quotes)) == nested_quotes else -1


def _in_each_python(modules: dict[str, str]) -> Iterable[dict[str, str]]:
    other = _table()["other_quotes"]
    return modules, {name: other.get(name, digest) for name, digest in modules.items()}


@cache
def _table() -> dict[str, Any]:
    return json.loads(gzip.decompress(Path(__file__).with_suffix(".json.gz").read_bytes()))


class _Sources(Sources):
    def _is_library(self, path: Path) -> bool:
        return is_installed(path)

    def _read(self, name: str) -> Module | None:
        if not is_ours(name):
            module = super()._read(name)
            return module and module._replace(digest=_unparsed(module.path.read_bytes()))
        if name not in _table()["modules"]:
            return None
        released, is_package, imports = _table()["modules"][name]
        path = Path("__init__.py" if is_package else "module.py")
        return Module(name, path, released, tuple(Import(*each) for each in imports))


@lru_cache(maxsize=256)
def _unparsed(source: bytes) -> str:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return checksum(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)] or [ast.Pass()]
    return checksum(ast.unparse(tree).encode())


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
