"""Kedro's datasets, with previews that stay small and readable however many runs there are."""

import json
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from kedro_datasets._typing import JSONPreview, TablePreview
from kedro_datasets.json import JSONDataset
from kedro_datasets.pandas import CSVDataset, ParquetDataset

_MOST_ITEMS = 40


class LongJSONDataset(JSONDataset):
    def preview(self) -> JSONPreview:
        return JSONPreview(json.dumps(_abridged(json.loads(super().preview()))))


class LongParquetDataset(ParquetDataset):
    def preview(self, nrows: int = 20) -> TablePreview:
        """The parent class reads the whole file."""
        with pq.ParquetFile(str(self._get_load_path())) as file:
            first = next(file.iter_batches(nrows), None) or file.schema_arrow.empty_table()
        return readable(first.to_pandas())


class RoundedCSVDataset(CSVDataset):
    """Only its preview is rounded."""

    def preview(self, nrows: int = 20) -> TablePreview:
        return readable(pd.DataFrame(**super().preview(nrows)))


def readable(table: pd.DataFrame) -> TablePreview:
    rows = [list(map(_cell, row)) for row in table.astype(object).to_numpy()]
    return TablePreview({"index": list(table.index), "columns": list(table.columns), "data": rows})


def _cell(value: Any) -> str:
    """As text, since JSON has no NaN and kedro-viz shows no booleans."""
    if isinstance(value, float) and pd.notna(value):
        return f"{value:.0f}" if 1_000 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if pd.isna(value) else str(value)


def _abridged(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    more = [f"{len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
    if isinstance(value, list):
        return [*map(_abridged, value[:_MOST_ITEMS]), *(f"… {note}" for note in more)]
    kept = {key: _abridged(item) for key, item in islice(value.items(), _MOST_ITEMS)}
    return kept | {"…": more[0]} if more else kept
