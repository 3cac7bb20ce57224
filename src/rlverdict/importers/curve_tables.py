"""Tables whose rows are episodes or checkpoints, which are never runs."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.importers import files
from rlverdict.importers.columns import IDENTITY, Table
from rlverdict.importers.notes import offer
from rlverdict.importers.runs import ImportedRun, make_curve, run_of_curves
from rlverdict.importers.vocabulary import TAGS, folded, is_evaluation


def _present(rows: pd.DataFrame, *keys: str) -> list[str]:
    return [key for key in keys if key in rows]


def by_run(rows: pd.DataFrame) -> "pd.api.typing.DataFrameGroupBy":
    return rows.groupby(_present(rows, *IDENTITY) or np.zeros(len(rows)), observed=True)


def holds_curves(rows: pd.DataFrame) -> bool:
    """A step column alone does not make a curve: it may state each run's budget."""
    if not (clock := _present(rows, "step", "episode")):
        return False
    moments = by_run(rows.drop_duplicates(_present(rows, *IDENTITY, *clock))).size()
    return bool(("episode" in rows and rows["episode"].min() <= 1) or (moments > 1).mean() > 0.5)


def curve_runs(table: Table, rows: pd.DataFrame, tag: str) -> Iterator[tuple[dict, ImportedRun]]:
    """Each run, with the first of its rows, in which further scores are averaged as it is."""
    clock, source, steps = _present(rows, "step", "episode"), table.source, table.roles.get("step")
    if (untimed := rows[clock].isna().any(axis=1) & ~rows["empty"]).any():
        where = table.where(rows["line"][untimed.idxmax()])
        raise UserError(f"{where}: this score has no {' or no '.join(clock)}. Fill it in.")
    kind = source.returns or _kind_of_returns(table, rows, tag)
    if "run" not in rows:
        table.notes.add("With no run or seed column, each curve in {} is one run.", table.path.name)
    # Equal steps are common, so the score breaks ties; the order of the rows must not.
    rows = rows.sort_values(clock if "episode" in rows else [*clock, "score"], ignore_index=True)
    groups = [np.asarray(group) for group in by_run(rows).indices.values()]
    files.check_size(table.path, len(groups), files.MOST_RUNS, "runs")
    arrays = {key: rows[key].to_numpy() for key in rows if key not in IDENTITY}
    step, empty = arrays.get("step", np.zeros(len(rows))), arrays["empty"]
    is_listed = "episode" in rows and "score" in table.roles and not source.wide
    is_due = np.isin(step, step[~empty])
    firsts = rows.iloc[[group[0] for group in groups]].to_dict("records")
    for first, at in zip(firsts, groups, strict=True):
        scored = {key: array[at[~empty[at]]] for key, array in arrays.items()}
        run = run_of_curves(source, {kind: make_curve(scored, kind, tag)})
        for key in (key for key in scored if key.startswith("extra ") and run.basis):
            first[key] = scored[key][-run.n_scored :].mean()
        # Sorting by a column of episode lengths would score a run on its longest episodes.
        if kind == "training" and steps and (np.diff(scored.get("episode", [])) < 0).any():
            cure = f"If it is each episode's length, set {offer({'columns.length': steps})}"
            raise UserError(f"{table.path}: '{steps}' does not grow with the episode. {cure}")
        # An empty cell means "not evaluated here", unless it is last and others have a score there.
        lacks_last = empty[at][step[at] == step[at][is_due[at]].max(initial=0)].any()
        if kind == "evaluation" and lacks_last and not source.keep_short_runs:
            run.status, run.basis = "failed", ""
        # That may be padding, or a NaN as pandas saves it.
        if is_listed and run.basis and empty[at[-1]] and kind == "training":
            said = "Runs whose last episodes have no return were scored on earlier ones: {}."
            cure = "If they diverged, write NaN there."
            table.notes.add(
                f"{said} {cure}", " ".join(str(first[k]) for k in _present(rows, *IDENTITY))
            )
        if "status" in rows:
            run.status = min({*arrays["status"][at]} - {"ok"}, default=run.status)
        yield first, run


def _kind_of_returns(table: Table, rows: pd.DataFrame, tag: str) -> str:
    if "spent" in table.headers or is_evaluation(tag):
        return "evaluation"
    if "episode" not in rows:
        is_tagged = "tag" in table.roles and not re.search("mean|avg|average", tag.lower())
        is_named = folded(tag) in ("ys", *TAGS) or "episod" in tag.lower()
        is_training = bool(is_tagged or is_named or table.source.last_episodes)
    elif not (is_training := "step" not in rows):
        moments = rows.drop_duplicates(_present(rows, *IDENTITY, "step", "episode"))
        numbers_restart = moments.duplicated(_present(rows, *IDENTITY, "episode")).any()
        is_training = not numbers_restart and by_run(rows)["step"].nunique().max() > 1
    kind, other = ("training", "evaluation") if is_training else ("evaluation", "training")
    said = f"The rows of {{}} were taken as {kind} returns; if not, set returns={other}."
    table.notes.add(said, table.path.name)
    return kind
