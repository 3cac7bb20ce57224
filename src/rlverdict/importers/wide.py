"""Wide tables: one column of scores for each agent, environment or run."""

import re

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers.columns import Roles
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_numbers
from rlverdict.importers.paths import guess_axis
from rlverdict.importers.vocabulary import folded, is_summary, looks_like_env, run_number

_NOT_SCORES = re.compile(r"(note|comment|remark)s?|date|time|timestamp|walltime|index|id")
_SPREAD = re.compile(r".*[-_ ](std|sd|sem|stderr|min|max|low|high|ci)", re.IGNORECASE)


def stack_columns(
    grid: Grid, roles: Roles, keys: pd.DataFrame, source: Source, notes: Notes
) -> pd.DataFrame:
    """The table in long form: `keys`, which has a row for each of its rows, with `score`."""
    headers = _score_headers(grid, roles, notes)
    row_names = grid.names("") if "" in grid.headers else None
    if row_names is not None and (row_names == "").any():
        line = (row_names == "").idxmax()
        raise UserError(f"{grid.where(line)}: the row has no label. Add one, or delete the row.")
    is_index = row_names is not None and row_names.str.fullmatch(r"\d+([.,]0+)?").all()
    across = set() if row_names is None or is_index else set(row_names)
    axis = _axis(grid, headers, roles, across, source, notes)
    keys = keys.copy()
    if row_names is not None and across:
        keys[_role_of_rows(grid, across, {axis, *roles})] = row_names.to_numpy()
    elif (
        row_names is not None and row_names.is_unique and not {"run", "step", "episode"} & {*roles}
    ):
        keys["position"] = row_names.str.replace(",", ".").astype(float).to_numpy()
    if axis == "run" and not {"agent", "env", "step", "episode"} & {*keys} and len(keys) > 1:
        keys["episode"] = np.arange(len(keys), dtype=float)
    values, empty = read_numbers(grid, headers, source.decimal)
    parts = [
        keys.assign(**{axis: header}, score=values[:, k], empty=empty[:, k])
        for k, header in enumerate(headers)
    ]
    rows = pd.concat(parts, ignore_index=True)
    if "step" in rows or "episode" in rows:
        return rows
    return _without_padding(grid, rows, notes)


def _score_headers(grid: Grid, roles: Roles, notes: Notes) -> list[str]:
    others = [header for header in grid.headers if header and header not in roles.values()]
    aside = [
        header
        for header in others
        if is_summary(header) or _NOT_SCORES.fullmatch(folded(header)) or _SPREAD.fullmatch(header)
    ]
    headers = [header for header in others if header not in aside]
    has_means = any(folded(header) in ("mean", "iqm") for header in aside)
    if has_means and ("agent" in roles or not headers) and not any(map(run_number, headers)):
        raise UserError(
            f"{grid.path} seems to hold summaries, but a verdict needs the score of every "
            "run. Give those or, if each row is a run, set columns.score=mean."
        )
    if not headers:
        raise _no_score(grid)
    if aside:
        notes.add("These columns were not read as scores: {}.", *(f"'{h}'" for h in aside))
    return headers


def _no_score(grid: Grid) -> UserError:
    return UserError(
        f"{grid.path} has no column known to hold scores, among {quoted(grid.headers)}. Name it "
        "with columns.score=HEADER or, if several hold scores, say what their headers name with "
        "wide=agent, wide=env or wide=run."
    )


def _axis(
    grid: Grid, headers: list[str], roles: Roles, across: set[str], source: Source, notes: Notes
) -> str:
    if source.wide in roles:
        raise UserError(
            f"wide: the column '{roles[source.wide]}' of {grid.path} already names the "
            f"{source.wide}. Set wide to what the other headers name."
        )
    if source.wide is not None:
        return source.wide
    if "run" not in roles and all(map(run_number, headers)):
        return "run"
    if "agent" in roles:
        if "env" in roles or not any(map(looks_like_env, headers)):
            raise _no_score(grid)
        return "env"
    if "env" in roles:
        notes.add("The headings of {} were taken as agents.", grid.path.name)
        return "agent"
    return guess_axis(grid.path, headers, across, source, notes)


def _role_of_rows(grid: Grid, names: set[str], taken: set[str]) -> str:
    """What the text in a column with no header names."""
    if all(map(run_number, names)):
        wanted = ["run"]
    else:
        wanted = ["env", "agent"] if any(map(looks_like_env, names)) else ["agent", "env"]
    free = [role for role in wanted if role not in taken]
    if not free:
        raise UserError(f"{grid.path}: a column has no header. Call it agent, env or run.")
    return free[0]


def _without_padding(grid: Grid, rows: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """Empty cells after an agent's last score mean that it has fewer runs; others, failures."""
    if rows["empty"].all():
        raise UserError(f"{grid.path} has no scores under its header. Export them again.")
    cell = [key for key in ("agent", "env") if key in rows]
    order = rows["position"] if "position" in rows else pd.Series(rows.index)
    if "run" in rows:
        numbers = pd.to_numeric(rows["run"].map(run_number), errors="coerce")
        order = numbers if numbers.notna().all() else order
    groups = [rows[key] for key in cell] or np.zeros(len(rows))
    is_run = order <= order.where(~rows["empty"]).groupby(groups).transform("max")
    for row in rows[~is_run].to_dict("records"):
        notes.add(
            "Empty cells after the last score were taken as runs never made, not as failures: "
            "{}. Write NaN for a run that diverged.",
            " on ".join(row[key] for key in cell) or grid.path.name,
        )
    return rows[is_run]
