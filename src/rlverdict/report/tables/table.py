"""A table, and what its cells have in common."""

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

    def first(self, most: int, file: str) -> "Table":
        """At most that many rows, with a pointer to the file that has the rest."""
        if len(self.rows) <= most:
            return self
        rest = f"These are the first {most:,} of {len(self.rows):,} rows; see {file} for the rest."
        return replace(self, rows=self.rows[:most], caption=f"{self.caption} {rest}".strip())


def agent_labels(analysis: Analysis, longest: int = LONGEST_NAME) -> dict[str, str]:
    return labels(scope.agents(analysis), longest)


def estimate(row: dict[Any, Any], name: str, decimals: int | None = None) -> str:
    """A row's figure `name`, with its interval."""
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals)
