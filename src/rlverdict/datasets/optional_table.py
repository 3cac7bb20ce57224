"""A table that only some results have."""

import pandas as pd
from kedro_datasets._typing import TablePreview

from rlverdict.datasets.previews import RoundedCSVDataset, readable


class OptionalCSVDataset(RoundedCSVDataset):
    """An empty table has no file, and a missing file is an empty table."""

    def load(self) -> pd.DataFrame:
        return super().load() if super()._exists() else pd.DataFrame()

    def save(self, data: pd.DataFrame) -> None:
        if not data.empty:
            super().save(data)
        elif self._version is None and super()._exists():
            self._fs.rm(str(self._filepath))

    def preview(self, nrows: int = 20) -> TablePreview:
        if super()._exists():
            return super().preview(nrows)
        return readable(pd.DataFrame({"empty": ["This study does not use this table."]}))

    def _exists(self) -> bool:
        return True
