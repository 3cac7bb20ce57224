"""A run's history as Parquet."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rlverdict.agents.history import History
from rlverdict.common.files import write_whole
from rlverdict.store.fingerprint import to_json

EPISODES, SCALARS, STATISTICS = "episodes.parquet", "scalars.parquet", "statistics.json"

UNKNOWN_LENGTH = -1
"""In a history, for an episode whose length a script did not log."""

Columns = dict[str, NDArray[Any]]


def write_history(folder: Path, history: History) -> dict[str, str]:
    """Returns the checksum of each file."""
    lengths = np.frombuffer(history.lengths, np.int64)
    episodes = {
        "step": np.frombuffer(history.end_steps, np.int64),
        "return": np.frombuffer(history.returns, np.float64),
        "length": pa.array(lengths, mask=lengths == UNKNOWN_LENGTH),
    }
    checksums = {EPISODES: write_whole(folder / EPISODES, _parquet(episodes))}
    if history.scalars:
        steps, values = zip(*history.scalars.values(), strict=True)
        codes = np.repeat(np.arange(len(steps), dtype=np.int32), [len(s) for s in steps])
        scalars = {
            "name": pa.DictionaryArray.from_arrays(codes, list(history.scalars)),
            "step": np.concatenate(steps),
            "value": np.concatenate(values),
        }
        checksums[SCALARS] = write_whole(folder / SCALARS, _parquet(scalars))
    return checksums


def write_statistics(
    folder: Path, statistics: Mapping[str, Any], history: History
) -> dict[str, str]:
    """What the agent's `fit` reported, except what the episode table already holds."""
    content = {
        name: to_json(value.tolist() if isinstance(value, np.ndarray) else value)
        for name, value in statistics.items()
        if name != "episode_rewards" or not np.array_equal(value, history.returns)
    }
    return {STATISTICS: write_whole(folder / STATISTICS, json.dumps(content).encode())}


def read_statistics(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / STATISTICS).read_bytes())
    statistics = {name: np.array(v) if _is_series(v) else v for name, v in stored.items()}
    returns = read_columns(folder / EPISODES)["return"]
    return {"episode_rewards": returns, **statistics} if len(returns) else statistics


def read_columns(path: Path) -> Columns:
    table = pq.ParquetFile(path).read(use_threads=False)
    return {name: table[name].to_numpy() for name in table.column_names}


def _is_series(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, int | float) for item in value)


def _parquet(columns: Mapping[str, Any]) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(dict(columns)), buffer, use_dictionary=["name", "length"])
    return buffer.getvalue().to_pybytes()
