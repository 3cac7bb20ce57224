"""Tables whose rows are episodes or checkpoints, which are never runs.

`rows` is a table in long form under our column names, with each row's `line` and whether its
score is `empty`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import Roles
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes
from rlverdict.importers.runs import ImportedCurve, ImportedOutcome, outcome_of_curves
from rlverdict.importers.vocabulary import folded

IDENTITY = ("agent", "env", "run")

Found = Iterator[tuple[dict, tuple[str, ...], ImportedOutcome]]
"""For each run: one of its rows, its label and its outcome."""


def _present(rows: pd.DataFrame, *keys: str) -> list[str]:
    return [key for key in keys if key in rows]


def _by_run(rows: pd.DataFrame) -> "pd.api.typing.DataFrameGroupBy":
    return rows.groupby(_present(rows, *IDENTITY) or np.zeros(len(rows)), observed=True)


def with_implied_episodes(
    rows: pd.DataFrame, roles: Roles, source: Source, is_one_run: bool
) -> pd.DataFrame:
    """Number the rows as episodes where, though no column counts them, they cannot be runs."""
    if _present(rows, "step", "episode") or "score" not in roles:
        return rows
    named_so = "run" not in rows and (is_one_run or "episod" in folded(roles["score"]))
    if not (named_so or source.returns):
        return rows
    numbers = _by_run(rows).cumcount()
    return rows.assign(episode=numbers.astype(float)) if numbers.any() else rows


def holds_curves(rows: pd.DataFrame) -> bool:
    """A step column alone does not make a curve: it may state each run's budget."""
    clock = _present(rows, "step", "episode")
    if not clock:
        return False
    if "episode" in rows and rows["episode"].min() <= 1:
        return True
    moments = _by_run(rows.drop_duplicates(_present(rows, *IDENTITY, *clock))).size()
    return bool((moments > 1).mean() > 0.5)


def curve_outcomes(
    grid: Grid, rows: pd.DataFrame, roles: Roles, source: Source, notes: Notes
) -> Found:
    clock = _present(rows, "step", "episode")
    untimed = rows[clock].isna().any(axis=1) & ~rows["empty"]
    if untimed.any():
        raise UserError(
            f"{grid.where(rows['line'][untimed.idxmax()])}: this score has no "
            f"{' or no '.join(clock)}. Fill it in, or delete the line."
        )
    kind = source.returns or _kind_of_returns(grid, rows, roles, source, notes)
    if "episode" in rows or (source.returns is None and "xs" not in grid.headers):
        _refuse_repeats(grid, rows[~rows["empty"]], clock)
    if "run" not in rows:
        notes.add("With no run or seed column, each curve in {} is one run.", grid.path.name)
    # Equal steps are common, so the score breaks ties; the order of the rows must not.
    rows = rows.sort_values(clock if "episode" in rows else [*clock, "score"], ignore_index=True)
    groups = [np.asarray(group) for group in _by_run(rows).indices.values()]
    files.check_size(grid.path, len(groups), files.MOST_RUNS, "runs")
    arrays = {key: rows[key].to_numpy() for key in rows if key not in IDENTITY}
    evaluated = set(rows["step"][~rows["empty"]].unique()) if "step" in rows else set()
    firsts = rows.iloc[[group[0] for group in groups]].to_dict("records")
    for first, group in zip(firsts, groups, strict=True):
        curve = _curve(arrays, group[~arrays["empty"][group]], kind)
        if kind == "training":
            _check_training_steps(grid, roles, curve, notes)
            outcome = outcome_of_curves(source, episodes=curve)
        else:
            outcome = outcome_of_curves(source, evaluations=curve)
            if not source.keep_short_runs and _lacks_last_evaluation(arrays, group, evaluated):
                outcome = replace(outcome, status="failed", basis="")
        if "status" in arrays and (stated := set(arrays["status"][group]) - {"ok"}):
            outcome = replace(outcome, status=min(stated))
        yield first, (first.get("run", str(grid.path)),), outcome


def _kind_of_returns(
    grid: Grid, rows: pd.DataFrame, roles: Roles, source: Source, notes: Notes
) -> str:
    score = folded(roles.get("score", ""))
    if "spent" in grid.headers or "eval" in score or "test" in score:
        return "evaluation"
    if "episode" not in rows:
        is_training = bool(score == "ys" or "episod" in score or source.last_episodes)
        is_training |= score == "value" and "tag" in roles and "eval" not in (source.tag or "")
    elif "step" not in rows:
        is_training = True
    else:
        moments = rows.drop_duplicates(_present(rows, *IDENTITY, "step", "episode"))
        numbers_restart = moments.duplicated(_present(rows, *IDENTITY, "episode")).any()
        is_training = not numbers_restart and _by_run(rows)["step"].nunique().max() > 1
    kind, other = ("training", "evaluation") if is_training else ("evaluation", "training")
    notes.add(
        f"The rows of {{}} were taken as {kind} returns; if not, set returns={other}.",
        grid.path.name,
    )
    return kind


def _refuse_repeats(grid: Grid, rows: pd.DataFrame, clock: list[str]) -> None:
    repeated = rows.duplicated(_present(rows, *IDENTITY, *clock))
    if repeated.any():
        cure = "Delete it" if "run" in rows else "Name the column of runs with columns.run=HEADER"
        if "episode" not in rows:
            cure += " or, if such rows are episodes of one evaluation, set returns=evaluation"
        raise UserError(
            f"{grid.where(rows['line'][repeated.idxmax()])}: this duplicates another row's agent, "
            f"env, run and {' and '.join(clock)}. {cure}."
        )


def _curve(arrays: dict[str, np.ndarray], at: np.ndarray, kind: str) -> ImportedCurve:
    value = arrays["score"][at]
    length, episode = (arrays[key][at] if key in arrays else None for key in ("length", "episode"))
    if episode is None or "step" in arrays:
        return ImportedCurve(arrays["step"][at], value, length, episode)
    if kind == "evaluation":
        if (np.diff(episode) > 1).all() and len(at) > 1:  # Evaluated every so many episodes.
            return ImportedCurve(episode, value, length, counts_steps=False)
        return ImportedCurve(np.zeros(len(at)), value, length, episode)
    if length is not None and (length >= 0).all() and length.sum() < 2**53:
        return ImportedCurve(length.cumsum(), value, length, episode)
    return ImportedCurve(
        episode + (episode[:1] == 0).sum(), value, length, episode, counts_steps=False
    )


def _check_training_steps(grid: Grid, roles: Roles, curve: ImportedCurve, notes: Notes) -> None:
    # Sorting by a column of episode lengths would score a run on its longest episodes.
    if curve.episode is not None and (np.diff(curve.episode) < 0).any() and "step" in roles:
        raise UserError(
            f"{grid.path}: '{roles['step']}' does not grow with the episode. If it is each "
            f"episode's length, set columns.length={roles['step']}."
        )
    if not curve.counts_steps:
        notes.add("There are no step counts in {}, so a step is an episode.", grid.path.name)


def _lacks_last_evaluation(
    arrays: dict[str, np.ndarray], group: np.ndarray, evaluated: set[float]
) -> bool:
    """An empty cell means "not evaluated here", unless it is last and others have a score there."""
    if "step" not in arrays:
        return bool(arrays["empty"][group].any())
    due = [step for step in np.unique(arrays["step"][group]) if step in evaluated]
    return bool(due and arrays["empty"][group][arrays["step"][group] == due[-1]].any())
