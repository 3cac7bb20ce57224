"""What an experiment produced, whether we trained its agents or read them from elsewhere."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rlverdict.common.files import checksum
from rlverdict.results.metadata import ResultMetadata

COLUMNS = {
    # One row per run. status is ok, failed or diverged; score is NaN unless it is ok.
    "scores": {
        "agent": "str",
        "env": "str",
        "run": "int64",
        "status": "str",
        "score": "float64",
        "steps": "Int64",
    },
    # Every training episode; step is the number of environment steps taken when it ended.
    "episodes": {
        "agent": "str",
        "env": "str",
        "run": "int64",
        "episode": "int64",
        "step": "int64",
        "return": "float64",
        "length": "float64",
    },
    # Every evaluation episode, of the policy after `step` training steps. `spent` is the same
    # moment in the budget's unit. An exact expected return is one row, with no length.
    "evaluations": {
        "agent": "str",
        "env": "str",
        "run": "int64",
        "step": "int64",
        "spent": "int64",
        "episode": "int64",
        "return": "float64",
        "length": "float64",
    },
    # What agents logged: losses, entropy, visit counts.
    "scalars": {
        "agent": "str",
        "env": "str",
        "run": "int64",
        "name": "str",
        "step": "int64",
        "value": "float64",
    },
}


def table(name: str, rows: Any = None) -> pd.DataFrame:
    """The result table `name` with its columns and types, from anything `DataFrame` accepts.
    A data frame keeps its further columns, such as `search` and the values from `info`."""
    further = rows.columns if isinstance(rows, pd.DataFrame) else ()
    columns = list(dict.fromkeys([*COLUMNS[name], *further]))
    return pd.DataFrame(rows, columns=columns).astype(COLUMNS[name])


def scores_digest(scores: pd.DataFrame) -> str:
    """The order of the rows plays no part."""
    known = table("scores", scores)[list(COLUMNS["scores"])]
    if "search" in scores and scores["search"].notna().any():
        known = known.assign(search=scores["search"].convert_dtypes())
    rows = known.to_csv(index=False, header=False).splitlines()
    return checksum("\n".join(sorted(rows)).encode())[:16]


@dataclass(frozen=True)
class Tables:
    scores: pd.DataFrame
    episodes: pd.DataFrame = field(default_factory=lambda: table("episodes"))
    evaluations: pd.DataFrame = field(default_factory=lambda: table("evaluations"))
    scalars: pd.DataFrame = field(default_factory=lambda: table("scalars"))


@dataclass(frozen=True)
class Result:
    tables: Tables
    metadata: ResultMetadata
