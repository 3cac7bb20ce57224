"""The results that later ones have replaced."""

from pathlib import Path
from typing import Any

import pandas as pd
from kedro.io import AbstractDataset, DatasetError
from kedro_datasets._typing import TablePreview

from rlverdict.datasets.previews import readable
from rlverdict.results.folder import ResultFolder


class EarlierResultsDataset(AbstractDataset[None, list[dict[str, Any]]]):
    """Loads the `result.json` of each result under `<path>/history/`, oldest first."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None) -> None:
        self._folder = ResultFolder(Path(path))
        self.metadata = metadata

    def load(self) -> list[dict[str, Any]]:
        found = (each.metadata() for each in self._folder.history())
        return [each.model_dump(mode="json") for each in found if each]

    def save(self, data: None) -> None:
        raise DatasetError("Earlier results can only be read.")

    def preview(self, nrows: int = 20) -> TablePreview:
        found = ((each.path.name, each.metadata()) for each in self._folder.history()[-nrows:])
        rows = [(k, each.created, str(len(each.run_folders))) for k, each in found if each]
        rows_or_none = rows or [("none", "", "")]
        return readable(pd.DataFrame(rows_or_none, columns=["history", "created", "runs"]))

    def _exists(self) -> bool:
        return True

    def _describe(self) -> dict[str, Any]:
        return {"path": self._folder.path}
