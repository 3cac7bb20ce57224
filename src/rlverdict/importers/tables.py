"""The runs in a table, long or wide, of scores or of curves."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.experiment.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import Roles, find_roles, result_rows
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import Curve, Outcome, Run, outcome_of_curves, status_of
from rlverdict.importers.vocabulary import folded, role_of, run_number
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
_IDENTITY = ["agent", "env", "run"]


def runs_in_table(grid: Grid, source: Source, name: Namer, notes: Notes) -> list[Run]:
    roles = find_roles(grid, source, notes)
    grid = result_rows(grid, roles, source, notes)
    rows = _long_rows(grid, roles, source, notes)
    normalised = role_of(roles.get("score", "")) == "normalised"
    if _holds_curves(rows):
        outcomes = _curves(grid, rows, roles, source, notes)
    else:
        outcomes = _scores(grid, rows, roles, notes)
    runs, completed = [], {}
    for first, label, outcome in outcomes:
        given = first.get("agent"), first.get("env")
        if given not in completed:
            completed[given] = name(*given)
        runs.append(Run(*completed[given], label, grid.where(first["line"]), outcome, normalised))
    return runs


def _long_rows(grid: Grid, roles: Roles, source: Source, notes: Notes) -> pd.DataFrame:
    """One row for each score, under our names, with its `line` and whether it is `empty`."""
    is_wide = "score" not in roles or (source.wide is not None and grid.line_word != "record")
    _check_line_ends(grid, roles, is_wide, notes)
    rows = pd.DataFrame({"line": grid.cells.index})
    for role in _IDENTITY:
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
        keys = rows.astype({role: object for role in _IDENTITY if role in rows})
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


def _groups(rows: pd.DataFrame, keys: list[str]) -> list[np.ndarray]:
    """The positions of the rows that agree on each of `keys` that the table has."""
    present = [key for key in keys if key in rows]
    if not present:
        return [np.arange(len(rows))]
    return [np.asarray(group) for group in rows.groupby(present, observed=True).indices.values()]


def _holds_curves(rows: pd.DataFrame) -> bool:
    """A step column alone does not make a curve: it may state each run's budget."""
    if "episode" not in rows and "step" not in rows:
        return False
    if "episode" in rows and rows["episode"].min() <= 1:
        return True
    moments = rows[[key for key in (*_IDENTITY, "step", "episode") if key in rows]]
    return len(moments.drop_duplicates()) > len(_groups(rows, _IDENTITY))


Found = Iterator[tuple[dict, tuple[str, ...], Outcome]]


def _scores(grid: Grid, rows: pd.DataFrame, roles: Roles, notes: Notes) -> Found:
    files.check_size(grid.path, len(rows), files.MOST_RUNS, "runs")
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
        rows = rows.sort_values(
            [key for key in ("position", "score", "empty", "step") if key in rows]
        )
        rows = rows.assign(run=np.arange(len(rows)).astype(str))
        prefix: tuple[str, ...] = (str(grid.path),)
    else:
        prefix = ()
    for row in rows.to_dict("records"):
        status = row.get("status", "ok")
        if status == "ok":
            status = "failed" if row["empty"] else status_of(row["score"])
        steps = None if np.isnan(row.get("step", np.nan)) else int(row["step"])
        yield row, (*prefix, row["run"]), Outcome(status, row["score"], steps)


def _curves(grid: Grid, rows: pd.DataFrame, roles: Roles, source: Source, notes: Notes) -> Found:
    clock = [key for key in ("step", "episode") if key in rows]
    untimed = rows[clock].isna().any(axis=1) & ~rows["empty"]
    if untimed.any():
        raise UserError(
            f"{grid.where(rows['line'][untimed.idxmax()])}: this score has no "
            f"{' or no '.join(clock)}. Fill it in, or delete the line."
        )
    rows = rows.sort_values([*clock, "score"], ignore_index=True)
    groups = _groups(rows, _IDENTITY)
    files.check_size(grid.path, len(groups), files.MOST_RUNS, "runs")
    kind = source.returns or _kind_of_returns(grid, rows, roles, source)
    if source.returns is None and "spent" not in grid.headers:
        other = "training" if kind == "evaluation" else "evaluation"
        notes.add(
            f"The curves in {{}} were taken as {kind} returns; if not, set returns={other}.",
            grid.path.name,
        )
    if "episode" in rows or (source.returns is None and "xs" not in grid.headers):
        _refuse_repeats(grid, rows, clock)
    if "step" not in rows and "length" not in rows and kind == "training":
        notes.add(
            "There are no step counts in {}, so a step stands for an episode.", grid.path.name
        )
    arrays = {key: rows[key].to_numpy() for key in rows if key not in _IDENTITY}
    firsts = rows.iloc[[group[0] for group in groups]].to_dict("records")
    for first, group in zip(firsts, groups, strict=True):
        curve = _curve(arrays, group[~arrays["empty"][group]], kind)
        outcome = outcome_of_curves(
            source, *((curve, None) if kind == "training" else (None, curve))
        )
        stated = set(arrays["status"][group]) - {"ok"} if "status" in arrays else set()
        if stated:
            outcome = replace(outcome, status=min(stated))
        run = first.get("run")
        yield first, (str(grid.path),) if run is None else (run_number(run) or run,), outcome


def _kind_of_returns(grid: Grid, rows: pd.DataFrame, roles: Roles, source: Source) -> str:
    score = folded(roles.get("score", ""))
    if "spent" in grid.headers or "eval" in score or "test" in score:
        return "evaluation"
    if "episode" not in rows:
        named_so = score == "ys" or "episod" in score or "tag" in roles
        return "training" if named_so or source.last_episodes else "evaluation"
    if "step" not in rows:
        return "training"
    identity = [key for key in _IDENTITY if key in rows]
    numbers_restart = rows.duplicated([*identity, "episode"]).sum() > (
        rows.duplicated([*identity, "step", "episode"]).sum()
    )
    one_checkpoint = len(rows[[*identity, "step"]].drop_duplicates()) == len(
        _groups(rows, identity)
    )
    return "evaluation" if numbers_restart or one_checkpoint else "training"


def _refuse_repeats(grid: Grid, rows: pd.DataFrame, clock: list[str]) -> None:
    rows = rows[~rows["empty"]]
    repeated = rows.duplicated([key for key in (*_IDENTITY, *clock) if key in rows])
    if repeated.any():
        cure = "Delete it" if "run" in rows else "Name the column of runs with columns.run=HEADER"
        if "episode" not in rows:
            cure += " or, if such rows are episodes of one evaluation, set returns=evaluation"
        raise UserError(
            f"{grid.where(rows['line'][repeated.idxmax()])}: this duplicates another row's agent, "
            f"env, run and {' and '.join(clock)}. {cure}."
        )


def _curve(arrays: dict[str, np.ndarray], at: np.ndarray, kind: str) -> Curve:
    length, episode = (arrays[key][at] if key in arrays else None for key in ("length", "episode"))
    if "step" in arrays:
        step = arrays["step"][at]
    elif kind == "evaluation":
        step = np.zeros(len(at))
    elif length is not None and np.isfinite(length).all():
        step = length.cumsum()
    else:
        step = arrays["episode"][at] + (arrays["episode"][at[:1]] == 0).sum()
    return Curve(step, arrays["score"][at], length, episode)
