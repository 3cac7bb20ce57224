"""The user's modules, as one zip file for each top-level module or package."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.common.files import checksum
from rlverdict.store.code_digest import Sources, module_digests

_LARGEST_FILE = 10_000_000
_LARGEST_PACKAGE = 100_000_000


class CodeArchives:
    """Each is made once, so that all the runs of a command get the same."""

    def __init__(self) -> None:
        self._by_names: dict[frozenset[str], dict[str, bytes]] = {}
        self._by_package: dict[str, tuple[dict[str, bytes], set[str]]] = {}

    def behind(self, dotted_names: Iterable[str]) -> dict[str, bytes]:
        """The archives that these names need, each under a name for its content."""
        names = frozenset(dotted_names)
        if names not in self._by_names:
            archives: dict[str, bytes] = {}
            pending, seen = _packages_behind(names), set()
            while pending:
                seen.add(package := pending.pop())
                if package not in self._by_package:
                    self._by_package[package] = _archived(package)
                own, imported = self._by_package[package]
                archives |= own
                pending |= imported - seen
            self._by_names[names] = archives
        return self._by_names[names]


def _packages_behind(dotted_names: Iterable[str]) -> set[str]:
    tops = {name.partition(".")[0] for name in module_digests(dotted_names)}
    return {top for top in tops if Sources().users_places(top)}


def _archived(package: str) -> tuple[dict[str, bytes], set[str]]:
    """Its archive, and the packages that any of its modules import."""
    files = dict(_files(package))
    if sum(path.stat().st_size for path in files.values()) > _LARGEST_PACKAGE:
        raise UserError(
            f"the package {package} is over {_LARGEST_PACKAGE // 10**6} MB, too large to send "
            "to Dask's workers. Install it here and there, and not in editable mode."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    sources = (name.removesuffix(".py") for name in files if name.endswith(".py"))
    modules = [f"{name.removesuffix('/__init__').replace('/', '.')}.__name__" for name in sources]
    data = buffer.getvalue()
    return {f"{checksum(data)[:16]}.zip": data}, _packages_behind(modules)


def _files(package: str) -> Iterator[tuple[str, Path]]:
    for place in Sources().users_places(package):
        if place.is_file():
            yield place.name, place
        for path in sorted(place.rglob("*")):
            parts = path.relative_to(place).parts
            is_litter = any(part.startswith(".") or part == "__pycache__" for part in parts)
            if not is_litter and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                yield "/".join((package, *parts)), path
