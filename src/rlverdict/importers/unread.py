"""Columns that a table lacks, or that we would pass over although they tell its rows apart."""

import re

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.importers.columns import IDENTITY, Table
from rlverdict.importers.notes import offer, quoted
from rlverdict.importers.vocabulary import PHASE, is_bookkeeping, looks_like_agent, measures_in


def refuse_repeats(table: Table, rows: pd.DataFrame, unread: list[str]) -> None:
    """A few repeated rows are duplicates. Many mean that a column is missing."""
    keys = [key for key in (*IDENTITY, "step", "episode") if key in rows]
    repeated, is_timed = rows.duplicated(keys) & ~rows["empty"], keys[-1] not in IDENTITY
    is_slip = repeated.mean() < 0.4 and "run" in rows
    if not repeated.any() or (is_slip and not is_timed):
        return
    missing = [key for key in IDENTITY + ("step",) * (not is_timed) if key not in rows]
    cure = "Delete the line" if is_slip or not missing else "Add it"
    cure += ", or set runs_in_sequence=true if each restart is a new run" * ("run" not in rows)
    cure += ", or set returns=evaluation if such rows are episodes" * ("episode" not in rows)
    for header in sorted(unread, key=lambda header: -table.cells[header].astype(str).nunique()):
        column = table.cells[header].astype(str).to_numpy()
        if not rows[keys].assign(other=column).duplicated().any() and len({*column}) < len(rows):
            options = [offer({f"columns.{key}": header}) for key in missing]
            if agent := table.roles.get("agent"):
                options.append(offer({"columns.agent": f"{agent}+{header}"}))
            cure = f"Say what the column '{header}' is, with {' or '.join(options)}"
    problem = f"this duplicates another row's {', '.join(keys)}"
    if missing and not is_slip:
        problem = f"rows repeat, so a column is missing, for the {' or '.join(missing)}"
    raise UserError(f"{table.where(rows['line'][repeated.idxmax()])}: {problem}. {cure}")


def refuse_counters(table: Table, is_wide: bool) -> None:
    """Rows would be taken for runs, but a column that grows evenly may count their steps."""
    cell = [table.names(table.roles[key]) for key in ("agent", "env") if key in table.roles]
    for header in (h for h in table.unread if not re.fullmatch("(?i)id|idx|index|no.?|#", h)):
        numbers = pd.to_numeric(table.names(header), errors="coerce")
        gaps = numbers.groupby(cell or numbers * 0).diff().dropna()
        least = 2 if not (is_wide or measures_in(header)) or header in ("x", "t") else 8
        is_even = len(gaps) >= least and gaps.nunique() == 1 and gaps.min() >= 1
        if is_even and not looks_like_agent(header):
            options = " or ".join(offer({f"columns.{key}": header}) for key in ("step", "run"))
            raise UserError(f"{table.path}: '{header}' counts steps or runs. Say which: {options}")


def refuse_pooling(table: Table, rows: pd.DataFrame, unread: list[str]) -> None:
    """Look for a column that puts one agent's runs into groups."""
    path, source = table.path_names, table.source
    if 0 < table.evaluated(unread).mean() < 1:
        cure = f"Keep one kind, or part them with columns.env={min(filter(PHASE.match, unread))}"
        raise UserError(f"{table.path} mixes rows of training and of evaluation. {cure}")
    has_agent = path.agent or source.agent or any(map(looks_like_agent, path.others))
    known = {"agent": has_agent or "agent" in rows, "env": path.env or source.env or "env" in rows}
    cell = rows[[key for key in known if key in rows]].assign(one=0)
    runs = cell.assign(run=rows.get("run", 0 if {"step", "episode"} & {*rows} else rows["line"]))
    chosen = [h for h in unread if re.search("(?i)learning|decay|dropout|replay|clip|utd", h)]
    for header in chosen + [h for h in unread if not (is_bookkeeping(h) or measures_in(h, True))]:
        column = table.cells[header].astype(str).fillna("").to_numpy()
        frames = cell, cell.assign(other=column), runs, runs.assign(other=column)
        n_cells, n_groups, n_runs, n_parts = (len(frame.drop_duplicates()) for frame in frames)
        if n_cells < n_groups < n_runs == n_parts:
            found = f"Runs differ in '{header}' ({quoted(sorted({*column}), 4)})"
            unnamed = [role for role in known if not known[role]]
            if "agent" in unnamed or (unnamed and any(value[:1].isalpha() for value in column)):
                options = " or ".join(offer({f"columns.{role}": header}) for role in unnamed)
                cure = f"Set {options} or, if it plays no part, {'=NAME,'.join(unnamed)}=NAME."
                raise UserError(f"{table.path} has no column for the {unnamed[0]}. {found}. {cure}")
            table.notes.add(f"{found}, which went unread. If it matters, name it in `columns`.")
