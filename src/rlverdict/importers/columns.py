"""Which column of a table means what, and which of its rows are results."""

from dataclasses import replace

import numpy as np

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.vocabulary import folded, is_summary, role_of
from rlverdict.results.tables import COLUMNS

Roles = dict[str, str]

_PREFERRED = {"run": ("run", "seed"), "step": ("step", "steps", "timesteps", "globalstep")}
# Such a column counts only when the table has no better one.
_VAGUE = {"name", "model", "policy", "variant", "level", "domain", "value", "result", "epoch"}


def find_roles(grid: Grid, source: Source, notes: Notes) -> Roles:
    """Our name for each column that has a meaning, mapped to the table's."""
    roles = {ours: _header(grid, ours, theirs) for ours, theirs in source.columns.items()}
    candidates: dict[str, list[str]] = {}
    for header in grid.headers:
        role = role_of(header)
        if role and role not in (*roles, "low", "high") and header not in roles.values():
            candidates.setdefault(role, []).append(header)
    if "normalised" in candidates:
        normalised = candidates.pop("normalised")
        raw_is_wanted = source.references is not None and "score" in candidates
        if "score" not in roles and not raw_is_wanted:
            candidates["score"] = normalised
    for role, headers in candidates.items():
        roles[role] = _best(grid, role, headers)
        if len(headers) > 1:
            notes.add(f"Of {quoted(headers)}, the column '{roles[role]}' was taken as the {role}.")
    return roles


def _header(grid: Grid, ours: str, theirs: str) -> str:
    matches = [header for header in grid.headers if folded(header) == folded(theirs)]
    if theirs not in grid.headers and len(matches) != 1:
        hint = did_you_mean(theirs, grid.headers)
        raise UserError(f"columns.{ours}: {grid.path} has no column '{theirs}'. {hint}".strip())
    return theirs if theirs in grid.headers else matches[0]


def _best(grid: Grid, role: str, headers: list[str]) -> str:
    for word in _PREFERRED.get(role, (role,)):
        if len(exact := [header for header in headers if folded(header) == word]) == 1:
            return exact[0]
    clear = [header for header in headers if folded(header) not in _VAGUE] or headers
    if len(clear) > 1:
        raise UserError(
            f"{grid.path}: any of {quoted(clear)} could be the {role}. "
            f"Choose one, as in columns.{role}={clear[0]}."
        )
    return clear[0]


def result_rows(grid: Grid, roles: Roles, source: Source, notes: Notes) -> Grid:
    """`grid` without rows of totals, or of other quantities than the one wanted."""
    if grid.cells.empty:
        raise UserError(f"{grid.path} has no rows of results. Export them again.")
    keep = np.ones(len(grid.cells), dtype=bool)
    if "tag" in roles and folded(roles.get("score", "")) == "value":
        tags = grid.names(roles["tag"])
        keep &= (tags == _tag(grid, sorted(set(tags)), source.tag)).to_numpy()
    if not any(grid.headers[: len(ours)] == list(ours) for ours in COLUMNS.values()):
        totals = _totals(grid, roles)
        for line in grid.cells.index[totals]:
            case = f"{grid.path.name} {grid.line_word} {line}"
            notes.add("Rows of totals or averages were left out: {}.", case)
        keep &= ~totals
    if not keep.any():
        raise UserError(f"{grid.path} holds only summaries. Give the score of every run.")
    return grid if keep.all() else replace(grid, cells=grid.cells[keep])


def _tag(grid: Grid, tags: list[str], wanted: str | None) -> str:
    if wanted is not None and wanted not in tags:
        raise UserError(f"tag: {grid.path} has no '{wanted}'. {did_you_mean(wanted, tags)}")
    fitting = [wanted] if wanted else [tag for tag in tags if role_of(tag) == "score"] or tags
    if len(fitting) > 1:
        raise UserError(f"{grid.path} holds {quoted(fitting)}. Choose one with tag=NAME.")
    return fitting[0] if fitting else ""


def _totals(grid: Grid, roles: Roles) -> np.ndarray:
    """Rows labelled Total or Mean. An agent may be called Mean if its row is complete."""
    keys = [roles[role] for role in ("agent", "env", "run", "step") if role in roles]
    first = grid.headers[0]
    labelled, as_agent, has_gap = np.zeros((3, len(grid.cells)), dtype=bool)
    for header in {*keys, first} if first in ("", roles.get("score", first)) else keys:
        names = grid.names(header)
        words = [name for name in names.unique() if name[:1].isalpha() and is_summary(name)]
        if header == roles.get("agent") and len(keys) > 1:
            as_agent |= names.isin(words).to_numpy()
            words = [word for word in words if "total" in word.lower()]
        labelled |= names.isin(words).to_numpy()
        has_gap |= (names == "").to_numpy()
    return labelled | (as_agent & has_gap)
