"""Checks on the data frames that callers hand in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean

UNNAMED_ENV = "task"
STATUSES = ("ok", "failed", "diverged")

# A score beyond this has diverged in all but name, and its variance would overflow.
_LARGEST_SCORE = 1e100


def clean_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """`agent, env, run, status, score` and any `search`, in the given order. A run that is not ok
    has no score."""
    require_columns(scores, ["agent", "score"])
    if scores.empty:
        raise UserError("the table of scores is empty. It needs one row for each run.")
    scores = scores.reset_index(drop=True)
    table = pd.DataFrame({"agent": names(scores, "agent"), "env": names(scores, "env")})
    if "run" in scores:
        table["run"] = _complete(scores, "run")
    else:
        table["run"] = table.groupby(["agent", "env"]).cumcount()
    if (repeated := table.duplicated()).any():
        agent, env, run = table[repeated].iloc[0]
        raise UserError(
            f"run {run} of '{agent}' on '{env}' appears twice. Keep one row for each run: "
            "episodes and checkpoints are not runs."
            + " Number the runs through all the searches."
            * ("search" in scores)
        )
    values, status = numbers(scores, "score"), _statuses(scores)
    table["status"] = np.where((status == "ok") & np.isnan(values), "diverged", status)
    table["score"] = np.where(status == "ok", values, np.nan)
    if "search" in scores:
        table["search"] = scores["search"].mask(scores["search"].astype(object) == "")
    return table


def require_columns(table: pd.DataFrame, columns: Iterable[str]) -> None:
    for column in columns:
        if column not in table:
            hint = did_you_mean(column, map(str, table.columns))
            raise UserError(f"the table needs a column '{column}'. {hint}".strip())


def names(table: pd.DataFrame, column: str) -> pd.Series:
    """The `agent` or `env` column as text."""
    if column == "env" and column not in table:
        return pd.Series(UNNAMED_ENV, index=table.index)
    return _complete(table, column).astype(str)


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column as floats, with NaN for whatever is missing or has run off to infinity."""
    try:
        values = table[column].to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        cells = table[column].dropna()
        found = cells[pd.to_numeric(cells, errors="coerce").isna()].head(1).tolist()
        example = f", but found {found[0]!r}" if found else ""
        raise UserError(f"the column '{column}' should hold numbers{example}.") from None
    return np.where(np.abs(values) <= _LARGEST_SCORE, values, np.nan)


def run_order(label: Any) -> tuple[bool, Any]:
    """A sort key for run labels, which may be numbers, text or both."""
    is_number = isinstance(label, int | float | np.number)
    return (False, label) if is_number else (True, str(label))


def _complete(table: pd.DataFrame, column: str) -> pd.Series:
    if (missing := table[column].isna().to_numpy()).any():
        raise UserError(f"row {missing.argmax() + 1} has no {column}. Fill it in or remove it.")
    return table[column]


def _statuses(scores: pd.DataFrame) -> np.ndarray:
    if "status" not in scores:
        return np.full(len(scores), "ok")
    status = scores["status"].astype(object).fillna("ok").astype(str).str.strip().str.lower()
    if unknown := sorted(set(status) - set(STATUSES)):
        raise UserError(f"unknown status '{unknown[0]}'. {did_you_mean(unknown[0], STATUSES)}")
    return status.to_numpy(dtype=str)
