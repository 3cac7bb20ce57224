"""Kedro's JSON and Parquet datasets, with previews that stay small however many runs there are."""

import json
from itertools import islice
from typing import Any

import pyarrow.parquet as pq
from kedro_datasets._typing import JSONPreview, TablePreview
from kedro_datasets.json import JSONDataset
from kedro_datasets.pandas import ParquetDataset

_MOST_ITEMS = 40


class LongJSONDataset(JSONDataset):
    def preview(self) -> JSONPreview:
        return JSONPreview(json.dumps(_abridged(json.loads(super().preview()))))


class LongParquetDataset(ParquetDataset):
    def preview(self, nrows: int = 20) -> TablePreview:
        """The parent class reads the whole file."""
        with pq.ParquetFile(str(self._get_load_path())) as file:
            first = next(file.iter_batches(nrows), None) or file.schema_arrow.empty_table()
        return TablePreview(first.to_pandas().to_dict(orient="split"))


def _abridged(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    more = [f"{len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
    if isinstance(value, list):
        return [*map(_abridged, value[:_MOST_ITEMS]), *(f"… {note}" for note in more)]
    kept = {key: _abridged(item) for key, item in islice(value.items(), _MOST_ITEMS)}
    return kept | {"…": more[0]} if more else kept
