"""The low and high reference scores with which tasks are normalised."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers.formats import read_grid
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_numbers
from rlverdict.importers.vocabulary import folded, role_of, task_key

References = dict[str, tuple[float, float]]


def holds_references(grid: Grid) -> bool:
    return sorted(str(role_of(header)) for header in grid.headers) == ["env", "high", "low"]


def read_references(path: Path, envs: Collection[str], source: Source, notes: Notes) -> References:
    """The (low, high) of each of `envs`."""
    stated = _stated(path, source, notes)
    stated |= {source.rename[task]: stated[task] for task in source.rename if task in stated}
    references, missing = {}, []
    for env in envs:
        task = _matching_task(env, stated)
        if task is None:
            missing.append(env)
            continue
        if task != env:
            notes.add("References were matched by similar names: {}.", f"{task} for {env}")
        low, high = references[env] = stated[task]
        if not (np.isfinite([low, high]).all() and low < high):
            raise UserError(
                f"{path}: '{task}' needs a finite low below a finite high, not {low:g} and "
                f"{high:g}. Mend its row."
            )
    if missing:
        raise UserError(
            f"{path} has no row for {quoted(missing)}. Add one, match the names with "
            "rename.THEIRS=OURS, or keep only some environments with envs=A+B."
        )
    return references


def _stated(path: Path, source: Source, notes: Notes) -> References:
    # The source's settings describe its own files, so its decimal mark is only a last resort.
    grid = read_grid(path, Source(source=path, wide="env", encoding=source.encoding), notes)
    headers = []
    for role in ("env", "low", "high"):
        fitting = [header for header in grid.headers if role_of(header) == role]
        fitting = [header for header in fitting if folded(header) == role] or fitting
        if len(fitting) != 1:
            raise UserError(
                f"{path} should have one column each for task, low and high (or random and "
                f"human), but has {quoted(grid.headers)}. Rename its columns."
            )
        headers += fitting
    tasks = grid.names(headers[0])
    if (unnamed := tasks == "").any():
        raise UserError(f"{grid.where(unnamed.idxmax())}: the task is empty. Name it.")
    if (repeated := tasks.duplicated()).any():
        line, task = next(iter(tasks[repeated].items()))
        raise UserError(f"{grid.where(line)}: '{task}' has a row already. Keep one.")
    try:
        values, _ = read_numbers(grid, headers[1:], None)
    except UserError:
        values, _ = read_numbers(grid, headers[1:], source.decimal)
    return {task: (low, high) for task, (low, high) in zip(tasks, values.tolist(), strict=True)}


def _matching_task(env: str, tasks: Collection[str]) -> str | None:
    if env in tasks:
        return env
    for spelling in (env, re.sub(r"(NoFrameskip|Deterministic)?-v\d+$", "", env)):
        similar = [task for task in tasks if task_key(task) == task_key(spelling)]
        if len(similar) == 1:
            return similar[0]
    return None
