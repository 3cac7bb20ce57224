"""Making sure that the user's code in memory is the code on disk, which keys are made from."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import psutil

from rlverdict.common.errors import NotStarted
from rlverdict.store.code_digest import Sources, added_while_loading, parse
from rlverdict.store.inputs import activity, watching
from rlverdict.store.inputs.values import DIGESTS
from rlverdict.store.revisions import changes_to_built_ins

used_modules: dict[str, str] = {}
"""The file of each module of the user's that this process has keyed or run."""

_folders_added: set[str] = set()
_folders_searched: list[str] = []
_checked: set[frozenset[tuple[str, str]]] = set()


def search_beside(folders: Iterable[Path]) -> None:
    """Let dotted names be found in `folders`, instead of the previous experiment's."""
    watching.install()
    wanted = [str(folder) for folder in folders]
    if not wanted or (wanted == _folders_searched and set(wanted) <= set(sys.path)):
        return
    left = [folder for folder in _folders_added if folder not in wanted]
    forget_modules(name for name, file in used_modules.items() if _is_under(file, left))
    gone = _folders_added | {entry for entry in added_while_loading if _is_under(entry, left)}
    sys.path[:] = [entry for entry in sys.path if entry not in gone]
    _folders_added.update(new := [folder for folder in wanted if folder not in sys.path])
    sys.path.extend(new)
    _folders_searched[:] = wanted
    importlib.invalidate_caches()


def _is_under(path: str, folders: list[str]) -> bool:
    return path.startswith(tuple(folder + os.sep for folder in folders))


def forget_edited_modules() -> None:
    """Have a module of the user's imported afresh if it, or anything that it has kept, changed
    since this process loaded it, as happens in a notebook."""
    for key in [key for key in activity.credited if key not in activity.loaded]:
        del activity.credited[key]  # a script's objects are copied anew for each call
    forget_modules(name for name, file in used_modules.items() if _is_edited(file))


def _is_edited(file: str) -> bool:
    reads = activity.credited.get(file, {})
    if file in activity.loaded:
        reads = reads | {("file", file): activity.loaded[file]}
    return any(k in DIGESTS and DIGESTS[k](name) != value for (k, name), value in reads.items())


def forget_replaced_modules(code: Sources) -> None:
    """The same, if a name now leads to another file or to another version of it."""
    files = {name: str(file) for name in code.digests if (file := code.source_file(name))}
    in_memory = {name: loaded for name in files if (loaded := file_of(name))}
    used_modules.update(in_memory)
    forget_modules(
        name
        for name, file in in_memory.items()
        if Path(file).resolve() != Path(files[name]).resolve()
        or activity.loaded.get(file) not in (None, code.digests[name][:32])
    )
    used_modules.update(files)


def forget_modules(names: Iterable[str]) -> None:
    """Unload these, with their submodules and the used modules that may hold names from them."""
    gone, pending = set(), set(names)
    while pending:
        gone |= pending
        pending = {
            name
            for name, file in used_modules.items()
            if name not in gone
            and not gone.isdisjoint(with_packages([name, *imports_of(name, file)]))
        }
    for name in gone:
        parent, _, last = name.rpartition(".")
        if sys.modules.pop(name, None) and parent in sys.modules:
            vars(sys.modules[parent]).pop(last, None)
        file = used_modules.pop(name, "")
        activity.loaded.pop(file, None)
        activity.credited.pop(file, None)
    if gone:
        importlib.invalidate_caches()
        _checked.clear()


def with_packages(names: Iterable[str]) -> set[str]:
    return {name.rsplit(".", k)[0] for name in names for k in range(name.count(".") + 1)}


def file_of(module_name: str) -> str | None:
    """Of a module that is loaded."""
    module = None if module_name == "__main__" else sys.modules.get(module_name)
    file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
    return file if isinstance(file, str) else None


def imports_of(name: str, file: str) -> set[str]:
    """What a module's statements import, and what it was seen to import by a computed name."""
    seen = {imported for kind, imported in activity.credited.get(file, ()) if kind == "import"}
    return seen | _statements(name, file, activity.loaded.get(file))


@cache
def _statements(name: str, file: str, _digest: str | None) -> set[str]:
    path = Path(file)
    is_source = path.suffix == ".py" and path.is_file()
    found = parse(name, path, path.read_bytes()).imports if is_source else ()
    return {f"{each.module}.{each.name}" if each.name else each.module for each in found}


def refuse_edited_code(dotted_names: frozenset[str], digests: Mapping[str, str]) -> None:
    """Refuse to load code that was edited after the runs' keys were made from it."""
    expected = frozenset(digests.items())
    if expected in _checked:
        return
    code = Sources(dotted_names)
    if absent := sorted(digests.keys() - code.digests.keys()):
        raise NotStarted(f"a worker cannot find the module {absent[0]}. Install it there.")
    if edited := [name for name in digests if code.digests[name] != digests[name]]:
        if code.source_file(edited[0]) is None:
            raise NotStarted(f"a worker has another version of {edited[0]}. Install the same one.")
        raise NotStarted(f"{edited[0]} was edited while the experiment ran. Run it again.")
    for name in changes_to_built_ins(code).keys() & sys.modules.keys() & digests.keys():
        edited_at = Path(str(sys.modules[name].__file__)).stat().st_mtime
        if edited_at > psutil.Process().create_time() + 1:  # which is known only to a second
            raise NotStarted(f"{name} was edited after this process started. Restart it.")
    forget_replaced_modules(code)
    _checked.add(expected)
