"""How often runs failed, and which failures to show."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from rlverdict.common.wording import rate
from rlverdict.report import scope
from rlverdict.report.tables.table import LONGEST_NAME, Table, agent_labels
from rlverdict.report.words import (
    shorten,
)
from rlverdict.stats import Analysis

Item = TypeVar("Item")


def failure_rates(analysis: Analysis) -> Table:
    cells, names = scope.cells(analysis), agent_labels(analysis)
    rows = [
        [
            names[row["agent"]],
            shorten(row["env"], LONGEST_NAME),
            f"{row['failed']:,} of {row['runs']:,}",
            f"{row['diverged']:,}",
            "{} [{}, {}]".format(*(rate(row[f"failure_{end}"]) for end in ("rate", "low", "high"))),
        ]
        for row in cells[cells["failed"] > 0].to_dict("records")
    ]
    return Table(
        "Failure rates",
        ["Agent", "Environment", "Failed", "Of which diverged", "Rate"],
        rows,
        [False, False, True, True, True],
        f"Brackets hold {scope.level(analysis)} Clopper-Pearson intervals.",
    )


def examples(
    failures: Sequence[Item], message: Callable[[Item], str], most: int
) -> list[tuple[Item, int]]:
    """Failures to show, each with the number of others that it stands for.

    Where there are more than `most`, messages that differ only in their numbers count as one,
    so that a rare cause is not buried under thousands of a common one.
    """
    if len(failures) <= most:
        return [(failure, 0) for failure in failures]
    kinds: dict[str, list[Item]] = {}
    for failure in failures:
        kinds.setdefault(re.sub(r"0x[0-9a-f]+|\d+", "0", message(failure)), []).append(failure)
    return [(first, len(others)) for first, *others in kinds.values()]
