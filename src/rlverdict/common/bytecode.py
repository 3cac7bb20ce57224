"""Importing the user's modules without cached bytecode.

The cache is matched to its source by size and whole seconds, so after a quick edit it could run
the old code under the new source's key. Libraries keep theirs: compiling torch takes seconds.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from rlverdict.common.libraries import is_users


@contextmanager
def users_code_from_source() -> Iterator[None]:
    finder = _Finder()
    # New lists, since an import in another thread may be walking the old one.
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if hasattr(f, "find_spec") and type(f) is not _Finder)
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and type(spec.loader) is SourceFileLoader:
            file = spec.loader.path
            if is_users(Path(file)):
                spec.loader = _Loader(name, file)
        return spec


class _Loader(SourceFileLoader):
    def path_stats(self, path: str) -> dict[str, Any]:
        raise OSError("importlib then neither reads nor writes bytecode")
