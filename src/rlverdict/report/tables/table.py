"""A table, and what its cells have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlverdict.report import scope
from rlverdict.report.words import labels, with_interval
from rlverdict.stats import Analysis

LONGEST_NAME = 60


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    """For each column, whether it is aligned as numbers."""
    caption: str = ""
    further_rows: Sequence[list[str]] = ()
    """Those that `first` has left out."""

    def first(self, most: int, file: str) -> "Table":
        """At most that many rows, with a pointer to the file that has the rest."""
        if len(self.rows) <= most:
            return self
        rest = f"These are the first {most:,} of {len(self.rows):,} rows; see {file} for the rest."
        caption = f"{self.caption} {rest}".strip()
        return replace(self, rows=self.rows[:most], caption=caption, further_rows=self.rows[most:])


def agent_labels(analysis: Analysis, longest: int = LONGEST_NAME) -> dict[str, str]:
    return labels(scope.agents(analysis), longest)


def estimate(row: dict[Any, Any], name: str, decimals: int | None = None) -> str:
    """A row's figure `name`, with its interval."""
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals)
