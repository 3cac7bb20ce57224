"""From a result's folder to its tables and its report, by the pipeline's own nodes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.pipelines.analysis.nodes import compute_statistics
from rlverdict.pipelines.documents import Json
from rlverdict.report import latex_table, markdown_table
from rlverdict.results.folder import FURTHER_TABLES, RESULT

_NAMES = ("agent", "agent_a", "agent_b", "env", "metric")
LONG_TABLES = ("episodes", "evaluations", "scalars")


def read_csv(source: Any) -> pd.DataFrame:
    """As the catalog does."""
    names = dict.fromkeys(_NAMES, str)
    return pd.read_csv(source, dtype=names, keep_default_na=False, na_values=[""])


@dataclass
class StoredResult:
    folder: Path
    earlier: Sequence[Json]

    @cached_property
    def document(self) -> Json:
        record = json.loads((self.folder / RESULT).read_bytes())
        return record | {"statistics": record["experiment"]["statistics"]}

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        """The scores, the episodes, the evaluations and the scalars."""
        try:
            long = (pd.read_parquet(self.folder / f"{name}.parquet") for name in LONG_TABLES)
            return [read_csv(self.folder / "scores.csv"), *long]
        except (OSError, ValueError) as error:
            raise UserError(f"a table of the result is damaged or missing: {error}") from None

    @cached_property
    def judged(self) -> list[Any]:
        """The analysis, and then its tables."""
        scores, _, evaluations, _ = self.tables
        statistics = self.document["statistics"]
        return compute_statistics(scores, self.document, self.earlier, statistics, evaluations)

    def recomputed(self) -> dict[str, str]:
        """The text of each table that follows from the scores, by the name of its file."""
        analysis, *frames = self.judged
        named = zip(("summary", "pairs", *FURTHER_TABLES), frames, strict=True)
        return {
            f"{name}.csv": frame.to_csv(index=False, lineterminator="\n")
            for name, frame in named
            if len(frame) or name not in FURTHER_TABLES
        } | {"table.tex": latex_table(analysis), "table.md": markdown_table(analysis)}
