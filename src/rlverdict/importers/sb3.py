"""Stable-Baselines3's monitor files and evaluations.npz."""

import math
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.formats import read_array, read_log
from rlverdict.importers.notes import Notes, brief
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import ImportedCurve, make_curve
from rlverdict.importers.vocabulary import is_evaluation

_MONITOR_HEADER = re.compile(r'^"?#\s*\{.*', re.MULTILINE)
_BENCHMARK = re.compile(r"[a-z][a-z0-9_]*-.+-v\d+/0\.monitor\.csv")
_ATARI = re.compile(r"NoFrameskip-v|Deterministic-v|^ALE/")


def read_monitors(
    folder: Path, paths: list[Path], source: Source, notes: Notes
) -> tuple[ImportedCurve | None, str]:
    """The episodes of parallel environments, merged in the order in which they ended."""
    # An evaluation environment's monitor does not say which checkpoint played each episode.
    aside = [path for path in paths if is_evaluation(str(path.relative_to(folder)))]
    if 0 < len(aside) < len(paths):
        notes.add("Monitor files of evaluation environments were skipped: {}.", *map(brief, aside))
        paths = [path for path in paths if path not in aside]
    parts, env = [], ""
    for path in paths:
        text = files.read_text(path, source.encoding, notes)
        start = re.search(r'"t_start": ?(\d+\.?\d*)', text)
        if named := re.search(r'"env_id": ?"(?!None")([^"]+)"', text):
            env = env or named[1]
        text = _MONITOR_HEADER.sub("", text)
        grid = read_log(path, text, lambda h: h if h.lower() in ("r", "l", "t") else None, notes)
        grid = replace(grid, cells=grid.cells.rename(columns=str.lower))
        if grid.cells.empty:
            continue
        if not {"r", "l", "t"} <= set(grid.headers):
            raise UserError(f"{path} lacks a monitor file's columns r, l and t. Rename the file.")
        values, empty = read_numbers(grid, ["r", "t"], source.decimal)
        if empty[:, 0].any():
            raise grid.fault(empty[:, 0], "r is empty. Complete or delete the line.")
        # The clock starts again when training resumes into the same file.
        ticks = np.nan_to_num(np.diff(values[:, 1], prepend=0.0))
        ended = np.where(ticks < 0, np.abs(values[:, 1]), ticks).cumsum()
        length = read_counts(grid, "l", may_be_empty=False)
        parts.append([ended + float(start[1] if start else 0), values[:, 0], length])
    if not parts:
        return None, env
    _, value, length = (merged := np.hstack(parts))[:, np.argsort(merged[0], kind="stable")]
    return ImportedCurve(length.cumsum(), value, length, tag="monitor.csv"), env


def in_steps(
    episodes: ImportedCurve, env: str, steps: float, skip: int | None, notes: Notes
) -> ImportedCurve:
    """Monitor lies below the frame skip, so counts frames. Other logs of the run reach `steps`."""
    if skip is None and _ATARI.search(env):
        skip = 4 if (episodes.step[-1] > 3 * steps if steps else "NoFrameskip" in env) else 1
        unit = "frames, 4 to a step" if skip > 1 else "steps"
        why = "as the run's other logs show" if steps else "as is usual for these environments"
        said = f"The monitor files of {{}} were taken to count {unit}, {why}."
        notes.add(f"{said} If not, set frame_skip to the frames in a step.", env)
    length = np.diff(episodes.step, prepend=0) / (skip or 1)
    return replace(episodes, step=episodes.step // (skip or 1), length=length)


def hold_evaluations(monitors: Sequence[Path], source: Source, notes: Notes) -> bool:
    """RL Zoo's benchmark monitors a trained agent, in a folder named `<agent>-<env>`."""
    name, is_open = monitors[0].resolve().parent.name, not source.returns and len(monitors) == 1
    if is_open and _BENCHMARK.fullmatch(f"{name}/{monitors[0].name}"):
        said = "Folders named like RL Zoo's benchmark were taken to hold evaluation episodes: {}."
        notes.add(f"{said} If they hold training episodes, set returns=training.", name)
        return True
    return source.returns == "evaluation"


def read_evaluations(path: Path) -> ImportedCurve:
    with files.as_damage(path, "archive"), zipfile.ZipFile(files.read_archive(path)) as archive:
        names = {"timesteps.npy", "results.npy", "ep_lengths.npy"} & {*archive.namelist()}
        found = {name[:-4]: read_array(path, archive.read(name)) for name in names}
    steps, results = (found.get(name, np.array(-1)) for name in ("timesteps", "results"))
    if results.shape[:1] != steps.shape or not ((steps >= 0) & (steps < 2**53)).all():
        raise UserError(f"{path} lacks 'results' for each of its 'timesteps'. Export it as CSV.")
    arrays = {"step": np.repeat(steps, math.prod(results.shape[1:])), "score": results.ravel()}
    if "ep_lengths" in found and found["ep_lengths"].size == results.size:
        arrays["length"] = found["ep_lengths"].ravel()
    return make_curve(arrays, "evaluation", path.name)
