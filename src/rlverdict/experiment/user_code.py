"""Making sure that the user's code in memory is the code on disk, which keys are made from."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.experiment.store.code_digest import module_digests, source_file

_folders_added: list[str] = []
_folders_searched: list[str] = []
_checked: set[frozenset[tuple[str, str]]] = set()
_versions_seen: dict[str, tuple[Path, str]] = {}


def search_beside(folders: Iterable[Path]) -> None:
    """Let dotted names be found in `folders`, instead of the previous experiment's."""
    wanted = [str(folder) for folder in folders]
    if not wanted or (wanted == _folders_searched and set(wanted) <= set(sys.path)):
        return
    sys.path[:] = [entry for entry in sys.path if entry not in _folders_added]
    _folders_added[:] = [folder for folder in wanted if folder not in sys.path]
    sys.path.extend(_folders_added)
    _folders_searched[:] = wanted
    importlib.invalidate_caches()


def forget_edited_modules(digests: Mapping[str, str]) -> None:
    """Have the user's modules imported afresh if any of them changed since this process last
    used them, as happens in a notebook."""
    files = {name: source_file(name) for name in digests}
    versions = {name: (file, digests[name]) for name, file in files.items() if file}
    if any(_versions_seen.get(name, version) != version for name, version in versions.items()):
        # All of them, since an unchanged module may hold names from an edited one.
        packages = {name.partition(".")[0] for name in (*_versions_seen, *versions)}
        for name in [name for name in sys.modules if name in _versions_seen or name in packages]:
            del sys.modules[name]
        _versions_seen.clear()
        _checked.clear()
    _versions_seen.update(versions)


def refuse_edited_code(dotted_names: frozenset[str], digests: Mapping[str, str]) -> None:
    """Refuse to load code that was edited after the runs' keys were made from it."""
    expected = frozenset(digests.items())
    if expected in _checked:
        return
    found = module_digests(dotted_names)
    if absent := sorted(digests.keys() - found.keys()):
        raise UserError(f"a worker cannot find the module {absent[0]}. Install it there.")
    if edited := [name for name in digests if found.get(name) != digests[name]]:
        if source_file(edited[0]) is None:
            raise UserError(f"a worker has another version of {edited[0]}. Install the same one.")
        raise UserError(f"{edited[0]} was edited while the experiment ran. Run it again.")
    forget_edited_modules(digests)
    _checked.add(expected)
