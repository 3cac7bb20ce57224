"""Which column of a table means what, and which of its rows are results."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, offer, quoted
from rlverdict.importers.paths import PathNames
from rlverdict.importers.vocabulary import STEPS, folded, is_return, is_summary, role_of
from rlverdict.results.tables import COLUMNS

IDENTITY = ("agent", "env", "run")
_PREFERRED = {"run": ("run", "seed"), "step": ("step", "steps", "timesteps", "globalstep")}
# Such a column counts only when the table has no better one.
_VAGUE = {"name", "model", "policy", "variant", "level", "domain", "value", "result", "epoch"}


@dataclass(frozen=True, kw_only=True)
class Table(Grid):
    """A grid, with all that is known about it."""

    source: Source
    notes: Notes
    path_names: PathNames
    roles: dict[str, str]  # Our name for each column that has a meaning, mapped to the table's.
    unread: list[str]  # The other columns, but for further scores.


def as_table(
    grid: Grid, source: Source, names: PathNames, notes: Notes, extra: Collection[str]
) -> Table:
    if grid.cells.empty:
        raise UserError(f"{grid.path} has no rows of results. Export them again.")
    roles = {"score": source.tag} if source.tag in grid.headers else {}
    for role, theirs in source.columns.items():
        if "+" in theirs and theirs not in grid.headers and role in IDENTITY:
            joined = joined_names(grid.path, role, theirs, {h: grid.names(h) for h in grid.headers})
            grid = replace(grid, cells=grid.cells.assign(**{theirs: joined}))
        roles[role] = named(grid.path, role, theirs, grid.headers)
    free = [header for header in grid.headers if header not in roles.values()]
    found = {role: [h for h in free if role_of(h) == role] for role in map(role_of, free) if role}
    if normalised := found.pop("normalised", []):
        found["score"] = (source.references and found.get("score")) or normalised
    found.setdefault("score", list(filter(is_return, free)))
    found.setdefault("step", [header for header in free if folded(header) in STEPS][:1])
    states = [header for header in free if folded(header) == "state"]
    found.setdefault("status", [h for h in states if {"finished"} & {*grid.names(h)}])
    # An experiment's name is the agent's only where it varies.
    titles = [header for header in free if folded(header) in ("expname", "experimentname")]
    found.setdefault("agent", [header for header in titles if grid.names(header).nunique() > 1])
    for role, headers in found.items():
        if headers and role not in (*roles, "low", "high"):
            roles[role] = best = best_column(grid.path, role, headers)
            if len(headers) > 1:
                notes.add(f"Of {quoted(headers)}, the column '{best}' was taken as the {role}.")
    unread = [header for header in grid.headers if header not in ("", *roles.values(), *extra)]
    known: dict[str, Any] = vars(grid) | {"roles": roles, "unread": unread}
    return Table(**known, source=source, notes=notes, path_names=names)


def named(path: Path, ours: str, theirs: str, headers: Collection[str]) -> str:
    matches = [header for header in headers if folded(header) == folded(theirs)]
    if theirs not in headers and len(matches) != 1:
        hint = did_you_mean(theirs, headers)
        raise UserError(f"columns.{ours}: {path} has no column or key '{theirs}'. {hint}".strip())
    return theirs if theirs in headers else matches[0]


def joined_names(path: Path, role: str, keys: str, values: Mapping[str, Any]) -> Any:
    """A name, or a column of names: the keys `algo+lr` give `ppo[lr=0.1]`."""
    first, *others = (named(path, role, key, values) for key in keys.split("+"))
    name = values[first]
    for at, key in enumerate(others):
        name = name + f"{', ' if at else '['}{key}=" + values[key]
    return name + "]" * bool(others)


def best_column(path: Path, role: str, headers: list[str]) -> str:
    for word in _PREFERRED.get(role, (role,)):
        if len(exact := [header for header in headers if folded(header) == word]) == 1:
            return exact[0]
    if len(clear := [header for header in headers if folded(header) not in _VAGUE] or headers) > 1:
        cure = f"Choose one, as in {offer({f'columns.{role}': clear[0]})}"
        raise UserError(f"{path}: any of {quoted(clear)} could be the {role}. {cure}")
    return clear[0]


def likeliest(names: Collection[str]) -> str:
    """The name to offer as the score's."""
    likely = [name for name in names if re.search("(?i)ret|rew|score|succ|win", name)]
    return (likely or [name for name in names if not role_of(name)] or [*names])[0]


def choose_tag(path: Path, tags: Collection[str], wanted: str | None) -> str:
    fitting = [tag for tag in tags if role_of(tag) == "score"] or [*filter(is_return, tags)] or tags
    if (len(fitting) > 1) if wanted is None else wanted not in tags:
        raise no_tag(path, tags if wanted else fitting, wanted)
    return wanted or min(fitting)


def no_tag(path: Path, tags: Collection[str], wanted: str | None) -> UserError:
    problem = f"has no '{wanted}'" if wanted else "does not say which tag holds the returns"
    cure = f"Choose from {quoted(sorted(tags), 24)}, as in {offer(tag=likeliest(sorted(tags)))}"
    return UserError(f"{path} {problem}. {(wanted and did_you_mean(wanted, tags)) or cure}")


def without_totals(table: Table) -> Table:
    """Without rows labelled Total or Mean. An agent may be called Mean if its row is complete."""
    if any(table.headers[: len(ours)] == list(ours) for ours in COLUMNS.values()):
        return table
    roles, first = table.roles, table.headers[0]
    keys = [roles[role] for role in (*IDENTITY, "step") if role in roles]
    labelled, as_agent, has_gap = np.zeros((3, len(table.cells)), dtype=bool)
    for header in {*keys, first} if first in ("", roles.get("score", first)) else keys:
        names = table.names(header)
        words = [name for name in names.unique() if name[:1].isalpha() and is_summary(name)]
        if header == roles.get("agent") and len(keys) > 1:
            as_agent |= names.isin(words).to_numpy()
            words = [word for word in words if "total" in word.lower()]
        labelled |= names.isin(words).to_numpy()
        has_gap |= (names == "").to_numpy()
    if (totals := labelled | (as_agent & has_gap)).all():
        raise UserError(f"{table.path} holds only summaries. Give the score of every run.")
    for line in table.cells.index[totals]:
        case = f"{table.path.name} {table.line_word} {line}"
        table.notes.add("Rows of totals or averages were left out: {}.", case)
    return table.only(~totals)
