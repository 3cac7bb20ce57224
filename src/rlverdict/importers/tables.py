"""The runs in a table, long or wide, of scores or of curves.

`rows` is the table in long form under our column names, with each row's `line` and whether its
score is `empty`.
"""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.importers import files
from rlverdict.importers.columns import IDENTITY, Table, choose_tag, no_tag, without_totals
from rlverdict.importers.curve_tables import by_run, curve_runs, holds_curves
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.unread import refuse_counters, refuse_pooling, refuse_repeats
from rlverdict.importers.vocabulary import STATUSES, folded, is_spread, role_of
from rlverdict.importers.wide import stack_columns

_SEED = re.compile(r"^0*(\d+?)([.,]00?)?$")


def runs_in_table(table: Table, extra: Collection[str] = ()) -> Iterator[ImportedRun]:
    """Their agent or environment is empty where the table has none."""
    roles, source, tag = table.roles, table.source, table.roles.get("score", "")
    if "tag" in roles and folded(tag) in ("value", "values"):
        tag = choose_tag(table.path, {*table.names(roles["tag"])}, source.tag)
        table = table.only(table.names(roles["tag"]) == tag)
    is_wide = "score" not in roles or (source.wide is not None and table.line_word != "record")
    if source.tag not in (None, tag, *table.headers) and folded(tag) not in ("", "value", "ys"):
        raise no_tag(table.path, [tag, *table.unread], source.tag)
    rows, is_one_run = _keys(table := without_totals(table), is_wide), table.path_names.names_a_run
    unread = [] if is_wide else table.unread
    extra = [header for header in extra if header in table.headers and not is_wide]
    if is_wide:
        rows, tag = stack_columns(table, rows)
    else:
        measured = [role for role in ("score", "length") if role in roles]
        values, empty = read_numbers(table, [roles[role] for role in measured], source.decimal)
        rows = rows.assign(**dict(zip(measured, values.T, strict=True)), empty=empty[:, 0])
        for header in extra:
            rows[f"extra {header}"] = read_numbers(table, [header], source.decimal, True)[0][:, 0]
    if (clock := {"step", "episode"} & {*rows}) and source.runs_in_sequence and "run" not in rows:
        restarts = rows.assign(restart=by_run(rows)[max(clock)].diff() <= 0)
        rows["run"] = by_run(restarts)["restart"].cumsum().astype(str)
    are_episodes = source.returns or ("run" not in rows and (is_one_run or "episod" in tag.lower()))
    if are_episodes and not (clock or is_wide) and (numbers := by_run(rows).cumcount()).any():
        rows["episode"] = numbers.astype(float)
    has_curves = holds_curves(rows)
    may_repeat = has_curves and "episode" not in rows and (source.returns or "xs" in table.headers)
    if (has_curves or "run" in rows) and not may_repeat:
        refuse_repeats(table, rows, unread)
    if not {"run", "step", "episode"} & {*rows} and not source.wide:
        refuse_counters(table, is_wide)
    refuse_pooling(table, rows, unread)
    spread = "" if "run" in rows or is_one_run else next(filter(is_spread, table.unread), "")
    for row, run in (curve_runs if has_curves else _stated_runs)(table, rows, tag):
        run.agent, run.env, run.spread = row.get("agent", ""), row.get("env", ""), spread
        run.label = run.label or (row.get("run", str(table.path)),)
        run.origin, run.normalised = table.where(row["line"]), role_of(tag) == "normalised"
        run.extra = {header: row[f"extra {header}"] for header in extra}
        yield run


def _keys(table: Table, is_wide: bool) -> pd.DataFrame:
    """The columns that say whose each row is."""
    roles, rows = table.roles, pd.DataFrame({"line": table.cells.index})
    for line in sorted({*table.short_lines} & {*table.cells.index}):
        lost = {header for header, cell in table.cells.loc[line].items() if cell is None}
        is_last = line == table.unended_line
        if is_last if is_wide else lost & {*roles.values()}:
            problem = "the last line is cut short" if is_last else "there are fewer cells"
            raise UserError(f"{table.where(line)}: {problem}. Complete or delete the line.")
    if table.unended_line and (is_wide or table.headers[-1] == roles["score"]):
        table.notes.add("No line end follows the last score of {}: is it whole?", table.path.name)
    for role in (role for role in IDENTITY if role in roles):
        if (missing := (names := table.names(roles[role])) == "").any():
            raise table.fault(missing, f"the column '{roles[role]}' is empty. Name the {role}.")
        if role == "run":  # Seeds 1, 01 and 1.0 are one seed.
            names = names.map({n: _SEED.sub(r"\1", n) for n in names.unique()})
        rows[role] = names.to_numpy() if is_wide else pd.Categorical(names.to_numpy())
    for role, unit in (("step", table.source.frame_skip or 1), ("episode", 1)):
        if role in roles:
            rows[role] = read_counts(table, roles[role]) // unit
    if header := roles.get("status"):
        # A symbol, such as a cross, folds to nothing, but only a dash is as good as no status.
        rows["status"] = table.converted(
            header, lambda c: STATUSES.get(folded(str(c)) or str(c).strip(" -–—"))
        )
        if (odd := rows["status"].isna()).any():
            problem = f"'{table.names(header).iloc[odd.argmax()]:.40}' is not a status."
            raise table.fault(odd, f"{problem} Write ok, failed or diverged, or rename '{header}'.")
    return rows


def _stated_runs(table: Table, rows: pd.DataFrame, tag: str) -> Iterator[tuple[dict, ImportedRun]]:
    files.check_size(table.path, len(rows), files.MOST_RUNS, "runs")
    if "run" not in rows:
        said = "With no run or seed column, each row of {} was taken as an independent run."
        table.notes.add(f"{said} The verdict does not hold if rows are episodes.", table.path.name)
        # Numbering by score keeps the result independent of the order of the rows.
        order = [key for key in ("position", "score", "empty", "status", "step") if key in rows]
        rows = rows.sort_values(order).assign(rank=lambda rows: by_run(rows).cumcount().astype(str))
    for row in rows.to_dict("records"):
        if (status := row.get("status", "ok")) == "ok":
            status = "failed" if row["empty"] else "ok" if np.isfinite(row["score"]) else "diverged"
        steps = None if np.isnan(row.get("step", np.nan)) else int(row["step"])
        label = () if "run" in row else (str(table.path), row["rank"])
        yield row, ImportedRun(status, row["score"], steps, tag, label=label, labelled=not label)
