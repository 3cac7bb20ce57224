"""The folder that holds an experiment's latest result, and the earlier ones under `history/`."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlverdict.common.names import folder_name
from rlverdict.results.metadata import ResultMetadata, refuse_newer_format
from rlverdict.results.tables import COLUMNS

RESULT = "result.json"
REPORT = "report.html"
FURTHER_TABLES = (
    *("metric_scores", "metric_summary", "metric_pairs"),
    *("effects", "sensitivity", "reproduction"),
)
"""Those that a result has only if its study uses them."""
_PARTS = (
    "scores.csv",
    "summary.csv",
    "pairs.csv",
    *(f"{name}.csv" for name in FURTHER_TABLES),
    "episodes.parquet",
    "evaluations.parquet",
    "scalars.parquet",
    "figures",
    "videos",
    "table.tex",
    "table.md",
    REPORT,
    RESULT,
)


@dataclass(frozen=True)
class ResultFolder:
    path: Path

    @classmethod
    def of(cls, output_dir: Path, name: str) -> "ResultFolder":
        return cls(output_dir / "08_reporting" / folder_name(name))

    @property
    def lock_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.lock")

    @property
    def partial(self) -> Path:
        """The folder of the report on a study that is not over."""
        return self.path / "partial"

    def files(self) -> list[Path]:
        return [self.path / part for part in _PARTS if (self.path / part).exists()]

    def metadata(self) -> ResultMetadata | None:
        """None if no result was completed here, or its record is damaged."""
        try:
            content: Any = json.loads((self.path / RESULT).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        refuse_newer_format(content, self.path / RESULT)
        try:
            return ResultMetadata.model_validate(content)
        except ValidationError:
            return None

    def history(self) -> list["ResultFolder"]:
        """Oldest first."""
        numbered = [path for path in self.path.glob("history/*") if path.name.isdecimal()]
        return [ResultFolder(path) for path in sorted(numbered, key=lambda path: int(path.name))]

    def make_way_for(self, digest: str, keeps_tables: bool = False) -> None:
        """Move the result to `history/<k>/`, unless it is the one with this digest. With
        `keeps_tables`, those that the statistics are made from are copied instead."""
        moving = self.path / "history" / ".moving"
        previous = self.metadata()
        is_outdated = (self.path / RESULT).exists() and (not previous or previous.digest != digest)
        # `moving` outlives a kill, so that the next command completes the move.
        if is_outdated or moving.exists():
            moving.mkdir(parents=True, exist_ok=True)
            for part in self.files():
                is_kept = keeps_tables and part.stem in COLUMNS
                (shutil.copy2 if is_kept else shutil.move)(part, moving / part.name)
            last = max((int(folder.path.name) for folder in self.history()), default=0)
            moving.rename(moving.with_name(str(last + 1)))
