"""Making sure that the user's code in memory is the code on disk, which keys are made from."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from rlverdict.common.errors import UserError
from rlverdict.common.libraries import is_installed
from rlverdict.experiment.inputs import watching
from rlverdict.experiment.inputs.values import DIGESTS
from rlverdict.experiment.store.code_digest import Sources, added_while_loading
from rlverdict.experiment.store.revisions import changes_to_built_ins

used_modules: dict[str, str] = {}
"""The file of each module of the user's that this process has keyed or run."""

_folders_added: list[str] = []
_folders_searched: list[str] = []
_checked: set[frozenset[tuple[str, str]]] = set()


def search_beside(folders: Iterable[Path]) -> None:
    """Let dotted names be found in `folders`, instead of the previous experiment's."""
    watching.install()
    wanted = [str(folder) for folder in folders]
    if not wanted or (wanted == _folders_searched and set(wanted) <= set(sys.path)):
        return
    left = [folder for folder in _folders_added if folder not in wanted]
    if any(Path(file).is_relative_to(f) for file in used_modules.values() for f in left):
        forget_modules()
    sys.path[:] = [entry for entry in sys.path if entry not in _folders_added]
    _folders_added[:] = [folder for folder in wanted if folder not in sys.path]
    sys.path.extend(_folders_added)
    _folders_searched[:] = wanted
    importlib.invalidate_caches()


def forget_edited_modules() -> None:
    """Have the user's modules imported afresh if any of them, or anything that they have kept,
    changed since this process loaded it, as happens in a notebook."""
    for key in [key for key in watching.credited if key not in watching.loaded]:
        del watching.credited[key]  # a script's objects are copied anew for each call
    edited = [file for file in used_modules.values() if _is_edited(file)]
    if edited:
        forget_modules(also_installed=any(is_installed(Path(file)) for file in edited))


def _is_edited(file: str) -> bool:
    reads = watching.credited.get(file, {})
    if file in watching.loaded:
        reads = reads | {("file", file): watching.loaded[file]}
    return any(k in DIGESTS and DIGESTS[k](name) != value for (k, name), value in reads.items())


def forget_replaced_modules(code: Sources) -> None:
    """The same, if a name now leads to another file or to another version of it."""
    files = {name: str(file) for name in code.digests if (file := code.source_file(name))}
    is_replaced = any(
        used_modules.get(name, file) != file
        or (
            name in sys.modules and watching.loaded.get(file) not in (None, code.digests[name][:32])
        )
        for name, file in files.items()
    )
    used_modules.update(files)
    if is_replaced:
        forget_modules(also_installed=any(is_installed(Path(f)) for f in files.values()))
        used_modules.update(files)


def forget_modules(also_installed: bool = False) -> None:
    """All that were used, since an unchanged module may hold names from an edited one."""
    names = {n for n, f in used_modules.items() if also_installed or not is_installed(Path(f))}
    for name in names | {name.partition(".")[0] for name in names}:
        sys.modules.pop(name, None)
        file = used_modules.pop(name, "")
        watching.loaded.pop(file, None)
        watching.credited.pop(file, None)
    sys.path[:] = [entry for entry in sys.path if entry not in added_while_loading]
    added_while_loading.clear()
    importlib.invalidate_caches()
    _checked.clear()


def refuse_edited_code(dotted_names: frozenset[str], digests: Mapping[str, str]) -> None:
    """Refuse to load code that was edited after the runs' keys were made from it."""
    expected = frozenset(digests.items())
    if expected in _checked:
        return
    code = Sources(dotted_names)
    if absent := sorted(digests.keys() - code.digests.keys()):
        raise UserError(f"a worker cannot find the module {absent[0]}. Install it there.")
    if edited := [name for name in digests if code.digests[name] != digests[name]]:
        if code.source_file(edited[0]) is None:
            raise UserError(f"a worker has another version of {edited[0]}. Install the same one.")
        raise UserError(f"{edited[0]} was edited while the experiment ran. Run it again.")
    for name in changes_to_built_ins(code).keys() & sys.modules.keys() & digests.keys():
        edited_at = Path(str(sys.modules[name].__file__)).stat().st_mtime
        if edited_at > psutil.Process().create_time() + 1:  # which is known only to a second
            raise UserError(f"{name} was edited after this process started. Restart it.")
    forget_replaced_modules(code)
    _checked.add(expected)
