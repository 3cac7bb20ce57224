"""Whether a stored output still is what its node would make.

A dataset's stamp is a digest of its node, the node's parameters and its inputs' stamps, and of the
stored runs behind it. Stamps may be coarse: they decide which nodes run, while run keys alone
decide what trains. An edit by hand keeps the stamp.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from kedro.io import CatalogProtocol, MemoryDataset
from kedro.pipeline import Node, Pipeline

from rlverdict.common.files import write_whole
from rlverdict.common.libraries import is_users
from rlverdict.common.names import folder_name
from rlverdict.project.request import Request
from rlverdict.project.stored_work import StoredWork
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import digest, from_json, to_json
from rlverdict.store.inputs.values import file_digest

# These, and the values that evaluation records from `info`, change scores. The other statistics
# only judge scores, and reach their nodes as `params:statistics`.
_STATISTICS_THAT_SHAPE_SCORES = ("score", "lower_is_better")


def is_from_release_1(request: Request) -> bool:
    return _folder(request).parent.is_dir() and not _folder(request).exists()


def _folder(request: Request) -> Path:
    name = request.result_folder.path.name
    return request.options.output_dir / "05_model_input" / name / ".stamps"


class Stamps:
    def __init__(
        self, graph: Pipeline, catalog: CatalogProtocol, request: Request, work: StoredWork
    ) -> None:
        self._catalog, self._work, self._folder = catalog, work, _folder(request)
        self.makers = {name: node for node in graph.nodes for name in node.outputs}
        self._of_settings, self._upstream = cache(self._digest), cache(self._behind)

    @contextmanager
    def saving(self, name: str) -> Iterator[None]:
        """The old stamp goes first, so that a kill cannot leave it on new data."""
        if name not in self.makers or isinstance(self._catalog.get(name), MemoryDataset):
            yield
            return
        self._file(name).unlink(missing_ok=True)
        yield
        self._work.saved(name)
        write_whole(self._file(name), self._stamp(name).encode())

    def is_current(self, name: str) -> bool:
        if name not in self.makers:
            return True
        try:
            is_as_asked = self._file(name).read_text(encoding="ascii").split()[0]
        except (FileNotFoundError, ValueError, IndexError):
            return False
        # Settings first, since what is stored under other settings may not even be readable.
        return (
            is_as_asked == self._of_settings(name)
            and all(map(self.is_current, self._work.needs(name, self._upstream(name))))
            and self._work.is_current(name)
            and self._file(name).read_text(encoding="ascii") == self._stamp(name)
        )

    def is_complete(self, name: str) -> bool:
        """Current, and the store can reuse every run behind it, with none failed."""
        behind = self._upstream(name)
        return self.is_current(name) and all(map(self._work.is_done, behind))

    def _stamp(self, name: str) -> str:
        return f"{self._of_settings(name)} {self._work.digest(self._upstream(name))}"

    def _digest(self, name: str) -> str:
        if node := self.makers.get(name):
            return digest(node.name, _users_source(node), list(map(self._of_settings, node.inputs)))
        if not name.startswith(("params:", "parameters")):
            return name
        value: Any = to_json(self._catalog.load(name))
        if name == "params:spec":
            kept = [value["statistics"][key] for key in _STATISTICS_THAT_SHAPE_SCORES]
            kept += StatisticsSettings.parse(from_json(value["statistics"])).info_values
            value = value | {"statistics": kept, "code_folders": self._work.sources()}
        return digest(repr(value))

    def _behind(self, name: str) -> frozenset[str]:
        """The dataset and all that it is made from."""
        inputs = self.makers[name].inputs if name in self.makers else ()
        return frozenset([name]).union(*map(self._upstream, inputs))

    def _file(self, name: str) -> Path:
        return self._folder / folder_name(name)


def _users_source(node: Node) -> str | None:
    with suppress(TypeError):  # a built-in function, or an object that is called
        file = inspect.getsourcefile(inspect.unwrap(getattr(node.func, "func", node.func)))
        return file_digest(file) if file and is_users(Path(file)) else None
    return None
