"""`depends_on`: the inputs that the user names, because they cannot be seen."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlverdict.common.errors import SettingError
from rlverdict.common.files import typed_path
from rlverdict.store.inputs.values import file_digest, variable_digest


def declared_digests(patterns: Iterable[str], folders: Sequence[Path]) -> dict[str, str]:
    """The digest of each file or `$VARIABLE` that the patterns name."""
    digests = {}
    for pattern in patterns:
        if pattern.startswith("$"):
            digests[f"the variable {pattern[1:]}"] = variable_digest(pattern[1:]) or ""
        else:
            digests |= _matches(pattern, folders)
    return digests


def _matches(pattern: str, folders: Sequence[Path]) -> dict[str, str]:
    """In the first folder that has any. A folder that matches stands for all the files in it."""
    written = str(typed_path(pattern.replace("\\", "/")))
    for base in (*folders, Path.cwd()):
        is_plain = (base / written).exists()  # though it may hold a [ or a ?
        found = [written] if is_plain else glob.glob(written, root_dir=base, recursive=True)  # noqa: PTH207
        for folder in [name for name in found if (base / name).is_dir()]:
            found += glob.glob(f"{glob.escape(folder)}/**", root_dir=base, recursive=True)  # noqa: PTH207
        files = {
            path.as_posix(): digest
            for path in map(Path, sorted(found))
            if "__pycache__" not in path.parts and (digest := file_digest(base / path))
        }
        if files:
            return files
    cure = "Paths start from the experiment's folder, or from the current one."
    raise SettingError(("depends_on",), f"no file matches '{pattern}'. {cure}")
