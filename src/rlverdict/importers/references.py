"""The low and high reference scores with which tasks are normalised."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers.columns import best_column
from rlverdict.importers.formats import read_grid
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_numbers
from rlverdict.importers.vocabulary import role_of, task_key

References = dict[str, tuple[float, float]]


def read_references(path: Path, envs: Collection[str], source: Source, notes: Notes) -> References:
    """The (low, high) of each of `envs`."""
    stated = _stated(path, source, notes)
    stated |= {source.rename[task]: stated[task] for task in source.rename if task in stated}
    references = {}
    for env in envs:
        if (task := env if env in stated else _matching_task(env, stated)) is None:
            continue
        if task != env:
            notes.add("References were matched by similar names: {}.", f"{task} for {env}")
        low, high = references[env] = stated[task]
        if not (np.isfinite([low, high]).all() and low < high):
            raise UserError(f"{path}: '{task}' needs a finite low below a finite high. Fix it.")
    if missing := [env for env in envs if env not in references]:
        cure = "Add one, match the names with rename.THEIRS=OURS, or keep only some with envs=A+B."
        raise UserError(f"{path} has no row for {quoted(missing)}. {cure}")
    return references


def _stated(path: Path, source: Source, notes: Notes) -> References:
    # The source's settings describe its own files, so its decimal mark is only a last resort.
    grid = read_grid(path, Source(source=path, wide="env", encoding=source.encoding), notes)
    found = {r: [h for h in grid.headers if role_of(h) == r] for r in ("env", "low", "high")}
    if not all(found.values()):
        raise UserError(f"{path} should have the columns task, low and high, or random and human.")
    headers = [best_column(path, role, fitting) for role, fitting in found.items()]
    tasks = grid.names(headers[0])
    if (wrong := (tasks == "") | tasks.duplicated()).any():
        raise grid.fault(wrong, "the task is empty, or has a row already. Give each task one row.")
    try:
        values, _ = read_numbers(grid, headers[1:], None)
    except UserError:
        values, _ = read_numbers(grid, headers[1:], source.decimal)
    return {task: (low, high) for task, (low, high) in zip(tasks, values.tolist(), strict=True)}


def _matching_task(env: str, tasks: Collection[str]) -> str | None:
    for spelling in (env, re.sub(r"(NoFrameskip|Deterministic)?-v\d+$", "", env)):
        similar = [task for task in tasks if task_key(task) == task_key(spelling)]
        if len(similar) == 1:
            return similar[0]
    return None
