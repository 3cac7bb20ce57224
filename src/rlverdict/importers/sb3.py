"""Stable-Baselines3's monitor files and evaluations.npz."""

import json
import math
import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.formats import read_delimited
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, brief
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import ImportedCurve

_MONITOR_HEADER = re.compile(r'^"?#\s*\{.*', re.MULTILINE)


def log_grid(path: Path, text: str, columns: Collection[str], notes: Notes) -> Grid | None:
    """A program's CSV log without its torn last line; None if nothing was logged."""
    if text.strip().count("\n") == 0:
        return None
    grid = read_delimited(path, text, lambda h: h.lower() if h.lower() in columns else None)
    cells = grid.cells.rename(columns=str.lower)
    last = cells.index[-1] if len(cells) else None
    broken_off = last == grid.unended_line and re.search(r"[-+eE]$", text.rstrip())
    if last is not None and (last in grid.short_lines or broken_off):
        notes.add("A torn last line was dropped, with whatever it held: {}.", brief(path))
        cells = cells.iloc[:-1]
    if inner := [line for line in grid.short_lines if line != last]:
        raise UserError(f"{grid.where(inner[0])}: the line is cut short. Complete or delete it.")
    return replace(grid, cells=cells) if len(cells) else None


def read_monitors(
    paths: list[Path], source: Source, notes: Notes
) -> tuple[ImportedCurve | None, str | None]:
    """The episodes of parallel environments, merged in the order in which they ended."""
    parts, env = [], None
    for path in paths:
        text = files.read_text(path, source.encoding, notes)
        start, logged_env = _monitor_header(text)
        env = env or logged_env
        grid = log_grid(path, _MONITOR_HEADER.sub("", text), ("r", "l", "t"), notes)
        if grid is None:
            continue
        if not {"r", "l", "t"} <= set(grid.headers):
            raise UserError(
                f"{path} lacks a monitor file's columns r, l and t. "
                "Restore them or, if it is another kind of table, give it another name."
            )
        values, empty = read_numbers(grid, ["r", "t"], source.decimal)
        length = read_counts(grid, "l")
        if (gaps := empty[:, 0] | np.isnan(length)).any():
            line = grid.cells.index[gaps.argmax()]
            raise UserError(f"{grid.where(line)}: r or l is empty. Complete or delete the line.")
        # The clock starts again when training resumes into the same file.
        ticks = np.nan_to_num(np.diff(values[:, 1], prepend=0.0))
        ended = start + np.where(ticks < 0, np.abs(values[:, 1]), ticks).cumsum()
        parts.append(np.column_stack([ended, values[:, 0], length]))
    if not parts:
        return None, env
    merged = np.concatenate(parts)
    _, value, length = merged[np.argsort(merged[:, 0], kind="stable")].T
    return ImportedCurve(length.cumsum(), value, length), env


def _monitor_header(text: str) -> tuple[float, str | None]:
    match = _MONITOR_HEADER.search(text)
    try:
        header = json.loads(match[0].lstrip("#") if match else "")
        env = header.get("env_id")
        return float(header["t_start"]), env if isinstance(env, str) and env != "None" else None
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return 0.0, None


def read_evaluations(path: Path) -> ImportedCurve:
    data = files.read_archive(path, "npz archive")
    with files.as_damage(path, "npz archive"), zipfile.ZipFile(data) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        if not {"timesteps", "results"} <= names:
            raise UserError(
                f"{path} lacks the arrays 'timesteps' and 'results' that EvalCallback writes. "
                "Export its scores as CSV."
            )
        steps, results = (_read_array(path, archive, name) for name in ("timesteps", "results"))
        lengths = _read_array(path, archive, "ep_lengths") if "ep_lengths" in names else None
    is_count = steps.ndim == 1 and bool(((steps >= 0) & (steps < 2**53)).all())
    if not is_count or results.shape[:1] != steps.shape:
        raise UserError(
            f"{path}: 'results' should have a row for each count in 'timesteps'. Export it again."
        )
    step = np.repeat(steps, math.prod(results.shape[1:]))
    order = np.argsort(step, kind="stable")
    has_lengths = lengths is not None and lengths.size == results.size
    length = lengths.ravel()[order] if lengths is not None and has_lengths else None
    return ImportedCurve(step[order], results.ravel()[order], length)


def _read_array(path: Path, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as member:
        is_first = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            member
        )
        if dtype.kind not in "fiu":
            raise UserError(
                f"{path}: '{name}' holds objects instead of numbers, and a pickle is never "
                "opened. Save it again as an array of floats."
            )
        files.check_size(path, math.prod(shape) * 8, files.MOST_BYTES, "bytes")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False).astype(float)
