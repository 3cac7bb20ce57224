"""The runs in a table, long or wide, of scores or of curves."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import Roles, find_roles, result_rows
from rlverdict.importers.curve_tables import (
    IDENTITY,
    Found,
    curve_outcomes,
    holds_curves,
    with_implied_episodes,
)
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import ImportedOutcome, ImportedRun, status_of
from rlverdict.importers.vocabulary import folded, role_of
from rlverdict.importers.wide import stack_columns

Namer = Callable[[str | None, str | None], tuple[str, str]]
"""Completes an agent and an environment, either of which the table may lack."""

_STATUSES = {
    **dict.fromkeys(("", "ok", "success", "succeeded", "done", "finished"), "ok"),
    **dict.fromkeys(("complete", "completed"), "ok"),
    **dict.fromkeys(("failed", "fail", "failure", "error", "crashed", "killed"), "failed"),
    **dict.fromkeys(("timeout", "running", "cancelled", "stopped"), "failed"),
    **dict.fromkeys(("diverged", "nan"), "diverged"),
}


def runs_in_table(
    grid: Grid, source: Source, name: Namer, notes: Notes, is_one_run: bool = False
) -> list[ImportedRun]:
    """`is_one_run` says that the file is named after a run, so that its rows cannot be runs."""
    roles = find_roles(grid, source, notes)
    grid = result_rows(grid, roles, source, notes)
    rows = _long_rows(grid, roles, source, notes)
    rows = with_implied_episodes(rows, roles, source, is_one_run)
    normalised = role_of(roles.get("score", "")) == "normalised"
    if holds_curves(rows):
        outcomes = curve_outcomes(grid, rows, roles, source, notes)
    else:
        outcomes = _stated_outcomes(grid, rows, roles, notes)
    runs, completed = [], {}
    for first, label, outcome in outcomes:
        given = first.get("agent"), first.get("env")
        if given not in completed:
            completed[given] = name(*given)
        runs.append(
            ImportedRun(*completed[given], label, grid.where(first["line"]), outcome, normalised)
        )
    return runs


def _long_rows(grid: Grid, roles: Roles, source: Source, notes: Notes) -> pd.DataFrame:
    """One row for each score, under our names, with its `line` and whether it is `empty`."""
    is_wide = "score" not in roles or (source.wide is not None and grid.line_word != "record")
    _check_line_ends(grid, roles, is_wide, notes)
    rows = pd.DataFrame({"line": grid.cells.index})
    for role in IDENTITY:
        if role in roles:
            names = grid.names(roles[role])
            if (missing := names == "").any():
                raise UserError(
                    f"{grid.where(missing.idxmax())}: the column '{roles[role]}' is empty. "
                    f"Give every row its {role}, or delete the line if it holds no result."
                )
            if role == "run":
                names = names.map({name: _run_label(name) for name in names.unique()})
            rows[role] = pd.Categorical(names.to_numpy())
    for role in ("step", "episode"):
        if role in roles:
            rows[role] = read_counts(grid, roles[role])
    if "status" in roles:
        rows["status"] = _statuses(grid, roles["status"])
    if is_wide:
        roles = {role: header for role, header in roles.items() if role != "score"}
        keys = rows.astype({role: object for role in IDENTITY if role in rows})
        return stack_columns(grid, roles, keys, source, notes)
    measured = [role for role in ("score", "length") if role in roles]
    values, empty = read_numbers(grid, [roles[role] for role in measured], source.decimal)
    return rows.assign(**dict(zip(measured, values.T, strict=True)), empty=empty[:, 0])


def _run_label(name: str) -> str:
    """Seeds 1, 01 and 1.0 are one seed."""
    match = re.fullmatch(r"0*(\d+?)(?:[.,]0{1,2})?", name)
    return match[1] if match else name


def _check_line_ends(grid: Grid, roles: Roles, is_wide: bool, notes: Notes) -> None:
    for line in set(grid.short_lines) & set(grid.cells.index):
        lost = [header for header in grid.headers if grid.cells.at[line, header] is None]
        if line == grid.unended_line and (is_wide or set(lost) & set(roles.values())):
            raise UserError(
                f"{grid.where(line)}: the last line is cut short, before '{lost[0]}'. "
                "Copy the file again, or complete or delete the line."
            )
        if not is_wide and set(lost) & set(roles.values()):
            raise UserError(
                f"{grid.where(line)}: there are fewer cells than the header has. "
                "Complete the line, or delete it if it holds no result."
            )
    if grid.unended_line and (is_wide or grid.headers[-1] == roles["score"]):
        notes.add(
            "No line end follows the last score of {}: check that it is whole.", grid.path.name
        )


def _statuses(grid: Grid, header: str) -> np.ndarray:
    names = grid.names(header)
    known = {name: _STATUSES.get(folded(name)) for name in names.unique()}
    for name, status in known.items():
        if status is None:
            raise UserError(
                f"{grid.where((names == name).idxmax())}: '{name:.40}' is not a status. "
                f"Write ok, failed or diverged, or rename the column '{header}'."
            )
    return names.map(known).to_numpy()


def _stated_outcomes(grid: Grid, rows: pd.DataFrame, roles: Roles, notes: Notes) -> Found:
    files.check_size(grid.path, len(rows), files.MOST_RUNS, "runs")
    file: tuple[str, ...] = ()
    if "run" not in rows:
        notes.add(
            "With no run or seed column, each row of {} was taken as an independent training "
            "run. The verdict does not hold if rows are episodes or checkpoints.",
            grid.path.name,
        )
        unread = [h for h in grid.headers if h and h not in roles.values() and "score" in roles]
        if unread:
            notes.add(f"Runs were not told apart by {quoted(unread)}, which went unread.")
        # Numbering by score keeps the result independent of the order of the rows.
        order = [key for key in ("position", "score", "empty", "status", "step") if key in rows]
        rows = rows.sort_values(order)
        cell = [rows[key] for key in ("agent", "env") if key in rows] or np.zeros(len(rows))
        rows = rows.assign(run=rows.groupby(cell, observed=True).cumcount().astype(str))
        file = (str(grid.path),)
    for row in rows.to_dict("records"):
        status = row.get("status", "ok")
        if status == "ok":
            status = "failed" if row["empty"] else status_of(row["score"])
        steps = None if np.isnan(row.get("step", np.nan)) else int(row["step"])
        yield row, (*file, row["run"]), ImportedOutcome(status, row["score"], steps)
