"""Wide tables: one column of scores for each agent, environment or run."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.importers import vocabulary as words
from rlverdict.importers.columns import Table, choose_tag, likeliest
from rlverdict.importers.notes import SUMMARIES, offer, quoted
from rlverdict.importers.numbers import read_numbers
from rlverdict.importers.paths import guess_axis, read_path, spelled

_PLAIN = re.compile(r"[a-z_ /]+$")


def stack_columns(table: Table, keys: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The table in long form, given the `keys` of its rows, and what the scores are of."""
    path, source, roles = table.path, table.source, {*table.roles} - {"score"}
    offered = [h for h in table.headers if h in (*table.unread, table.roles.get("score"))]
    headers = [header for header in offered if not words.is_aside(header)]
    has_means = {"mean", "iqm"} & {*map(words.folded, offered)}
    if has_means and ("agent" in roles or not headers) and not any(map(words.run_number, headers)):
        raise UserError(f"{path} {SUMMARIES} If each row is a run, set columns.score=mean.")
    labels = table.names("") if "" in table.headers else pd.Series(dtype=object)
    if (labels == "").any():
        raise table.fault(labels == "", "the row has no label. Add one, or delete the row.")
    across = set() if labels.str.fullmatch(r"\d+([.,]0+)?").all() else set(labels)
    pattern = source.wide or _guess_pattern(table, headers, across)
    said = {header: found for header in headers if (found := spelled(pattern, header, "."))}
    if not said:
        raise UserError(f"wide: no header of {path} fits '{pattern}': {quoted(table.headers)}.")
    tags = {header: found.pop("tag", "") for header, found in said.items()}
    tag = choose_tag(path, {*tags.values()}, source.tag) if "{tag}" in pattern else ""
    said = {header: _names(table, header, said[header]) for header in said if tags[header] == tag}
    if clash := (axes := {axis for found in said.values() for axis in found}) & roles:
        raise UserError(f"wide: a column of {path} already names the {min(clash)}. Set another.")
    for header in {*offered} - {*said} if not tag else ():
        table.notes.add("These columns were not read as scores: {}.", f"'{header}'")
    if across:
        wanted = ["env", "agent"] if any(map(words.looks_like_env, across)) else ["agent", "env"]
        wanted = ["run"] if all(map(words.run_number, across)) else wanted
        if not (free := [role for role in wanted if role not in axes | roles]):
            raise UserError(f"{path}: a column has no header. Call it agent, env or run.")
        keys[free[0]] = labels.to_numpy()
    elif len(labels) and labels.is_unique and not {"run", "step", "episode"} & roles:
        keys["position"] = labels.str.replace(",", ".").astype(float).to_numpy()
    if "run" in axes and not {"agent", "env", "step", "episode"} & {*keys} and len(keys) > 1:
        if pattern != "run" and (x := table.headers[0]) in offered and x not in tags:
            cure = f"If it counts steps, set {offer({'columns.step': x})} or else delete it."
            raise UserError(f"{path} does not say what '{x}' is. {cure}")
        keys["episode"] = np.arange(len(keys), dtype=float)
    values, empty = read_numbers(table, list(said), source.decimal)
    columns = zip(said.values(), values.T, empty.T, strict=True)
    rows = pd.concat(keys.assign(**names, score=x, empty=e) for names, x, e in columns)
    # Runs that log a tag do so at steps of their own, so an empty cell is no failure.
    rows = rows[~rows["empty"] | (rows.index == 0) | (not tag)].reset_index(drop=True)
    tag = tag or (f"each {pattern}'s column" if pattern in axes else pattern)
    return rows if {"step", "episode"} & {*rows} else _without_padding(table, rows), tag


def _names(table: Table, header: str, said: dict[str, str]) -> dict[str, str]:
    """What a header says, where `name` is a run's name such as ppo_seed1."""
    if (name := said.pop("name", None)) is None or table.source.renamed(name) != name:
        return said if name is None else {"agent": name, "env": "", "run": name} | said
    names = read_path(name.split("/"), None)
    low, high = (table.cells.get(f"{header}__{end}") for end in ("MIN", "MAX"))
    if ": " in name or not (names.names_a_run or low is None or low.equals(high)):
        raise UserError(f"{table.path} {SUMMARIES} Export the chart again without grouping.")
    if not names.names_a_run:
        cures = offer({f"rename.{name}": "AGENT"}), offer(wide="{agent}-{run} - {tag}")
        raise UserError(f"{table.path}: whose run is '{name}'? Say so, as in {' or '.join(cures)}")
    agent = names.agent or "/".join(names.others)
    return {"agent": agent, "env": names.env or "", "run": name} | said


def _guess_pattern(table: Table, headers: list[str], across: set[str]) -> str:
    """What the headers name, unless they could as well be different measurements of one run."""
    path, roles, names = table.path, table.roles, table.path_names
    are_runs = all(read_path([header], None, False).names_a_run for header in headers)
    if headers and "run" not in roles and are_runs and not any(map(words.measures_in, headers)):
        return "run" if all(map(words.run_number, headers)) else "{name}"
    axis = "env" if "agent" in roles else "agent"
    if not {"agent", "env"} & {*roles}:
        axis = guess_axis(path, headers, across, table.source, table.notes)
    known = [*filter(words.looks_like_env if axis == "env" else words.looks_like_agent, headers)]
    measures = {h: words.measures_in(h, h in known) for h in headers if not words.looks_like_env(h)}
    are_names = not any(measures.values()) or (len(known) > 1 and len({*measures.values()}) == 1)
    has_agent = axis == "agent" and (names.agent or any(map(words.is_algorithm, names.others)))
    is_log = "step" in roles and path != table.source.source and _PLAIN.match("".join(headers))
    is_lone = len(headers) == 1 and roles and headers[0] not in path.name
    is_doubtful = not known and ("agent" in roles or has_agent or is_log or is_lone)
    if headers and axis not in roles and are_names and not is_doubtful:
        return axis
    if "run" not in roles and not names.names_a_run and any(map(words.is_spread, table.headers)):
        raise UserError(f"{path} {SUMMARIES} If it has them, name columns.score=HEADER.")
    cures = [f"{offer({'columns.score': likeliest(headers or ['HEADER'])})} if that is the score"]
    starts = Counter(match[0] for header in headers if (match := re.match(r".*[-_/ ]", header)))
    if (start := max(starts, key=starts.__getitem__, default="")) and starts[start] > 1:
        runs = offer(wide=start + ("{run}" if re.search("agent|env|run", start) else "run"))
        cures[:0] = [f"{runs} if each such column is a run"] * ("run" not in roles)
    if len(headers) > 1 and axis not in roles:
        only = {f"{axis}s": "+".join(h for h in headers if not measures.get(h))} if known else {}
        cures.append(f"{offer({'wide': axis, **only})} if the headers name {axis}s")
    problem = f"{path} has no column known to hold the score, among {quoted(table.headers)}."
    raise UserError(f"{problem} Set {', or '.join(cures)}.")


def _without_padding(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Empty cells after an agent's last score mean that it has fewer runs; others, failures."""
    if rows["empty"].all():
        raise UserError(f"{table.path} has no scores under its header. Export them again.")
    cell = [key for key in ("agent", "env") if key in rows]
    order = rows["position"] if "position" in rows else pd.Series(rows.index)
    if "run" in rows and (numbers := rows["run"].map(words.run_number)).notna().all():
        order = numbers.astype(float)
    groups = [rows[key] for key in cell] or np.zeros(len(rows))
    is_run = order <= order.where(~rows["empty"]).groupby(groups).transform("max")
    said = "Empty cells after the last score were taken as runs never made, not as failures: {}."
    for names in rows.loc[~is_run, cell].to_numpy():
        table.notes.add(f"{said} Write NaN if one diverged.", " on ".join(names) or table.path.name)
    return rows[is_run]
