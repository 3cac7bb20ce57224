"""One run's logs: monitor files, evaluations.npz, progress.csv and TensorBoard events."""

import json
import math
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.experiment.source import Source
from rlverdict.importers import files
from rlverdict.importers.events import read_scalars
from rlverdict.importers.formats import read_delimited
from rlverdict.importers.grid import Grid
from rlverdict.importers.notes import Notes, brief, quoted
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import Curve, Outcome, outcome_of_curves

_EVALUATION_TAGS = ("eval/mean_reward", "eval/return", "eval/episode_reward", "eval/score")
_EPISODE_TAGS = (
    "charts/episodic_return",
    "train/return",
    "train/episodereward",
    "episode/score",
    "episode_rewards",
    "episode_reward",
    "episode_return",
)
_AVERAGED_TAGS = ("rollout/ep_rew_mean", "episode_reward_mean", "eprewmean", "ep_reward_mean")
_STEP_COLUMNS = (
    "time/total_timesteps",
    "total_timesteps",
    "timesteps_total",
    "misc/total_timesteps",
)
_ZOO_BENCHMARK = re.compile(r"[a-z][a-z0-9_]*-.+-v\d+")
_MONITOR_HEADER = re.compile(r'^"?#.*', re.MULTILINE)

Curves = tuple[Curve | None, Curve | None]
"""Training episodes and evaluations."""


def log_kind(path: Path) -> str | None:
    name = files.plain_name(path)
    if name.endswith("monitor.csv"):
        return "monitor"
    if ".tfevents." in name:
        return "events"
    return {"evaluations.npz": "npz", "progress.csv": "progress"}.get(name)


def read_logs(
    folder: Path, logs: Sequence[Path], source: Source, notes: Notes
) -> tuple[Outcome, str | None]:
    """The outcome of the run in `folder`, and the environment that its logs name."""
    by_kind: dict[str | None, list[Path]] = {}
    for path in logs:
        by_kind.setdefault(log_kind(path) or "npz", []).append(path)
    for kind in ("npz", "progress"):
        if len(by_kind.get(kind, ())) > 1:
            raise UserError(
                f"{folder} is one run but holds {quoted(map(brief, by_kind[kind]))}. "
                "Choose with files=PATTERN."
            )
    monitors = _training_monitors(folder, by_kind.get("monitor", []), notes)
    episodes, env = _read_monitors(monitors, source, notes)
    evaluations = _read_evaluations(by_kind["npz"][0]) if "npz" in by_kind else None
    if episodes and len(logs) == len(monitors) and _is_evaluation(folder, logs, source, notes):
        episodes, evaluations = None, replace(episodes, step=np.zeros(len(episodes.step)))
    if source.tag is not None or evaluations is None:
        needed = source.tag is not None or not (episodes or evaluations)
        logged: Curves = None, None
        if "progress" in by_kind:
            logged = _read_progress(by_kind["progress"][0], source, needed, notes)
        elif "events" in by_kind:
            logged = _read_events(by_kind["events"], source, needed, notes)
        elif source.tag is not None:
            raise UserError(f"tag: {folder} has no event files or progress.csv. Leave tag out.")
        if source.tag is not None:
            episodes, evaluations = logged
        episodes, evaluations = episodes or logged[0], evaluations or logged[1]
    return outcome_of_curves(source, episodes, evaluations), env


def _is_evaluation(folder: Path, logs: Sequence[Path], source: Source, notes: Notes) -> bool:
    """RL Zoo's benchmark monitors a trained agent, in a folder named `<agent>-<env>`."""
    if source.returns is not None:
        return source.returns == "evaluation"
    name = folder.resolve().name
    if not _ZOO_BENCHMARK.fullmatch(name) or [log.name for log in logs] != ["0.monitor.csv"]:
        return False
    notes.add(
        "Folders named like RL Zoo's benchmark were taken to hold evaluation episodes of a "
        "trained agent: {}. If they hold training episodes, set returns=training.",
        name,
    )
    return True


def _training_monitors(folder: Path, monitors: list[Path], notes: Notes) -> list[Path]:
    """An evaluation environment's monitor does not say which checkpoint played each episode."""
    aside = [m for m in monitors if re.search("eval|test", str(m.relative_to(folder)).lower())]
    if aside and len(aside) < len(monitors):
        notes.add("Monitor files of evaluation environments were skipped: {}.", *map(brief, aside))
        return [path for path in monitors if path not in aside]
    return monitors


def _log_grid(path: Path, text: str, columns: Collection[str], notes: Notes) -> Grid | None:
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


def _read_monitors(
    paths: list[Path], source: Source, notes: Notes
) -> tuple[Curve | None, str | None]:
    """The episodes of parallel environments, merged in the order in which they ended."""
    parts, env = [], None
    for path in paths:
        text = files.read_text(path, source.encoding, notes)
        start, logged_env = _monitor_header(text)
        env = env or logged_env
        grid = _log_grid(path, _MONITOR_HEADER.sub("", text), ("r", "l", "t"), notes)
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
    return Curve(length.cumsum(), value, length), env


def _monitor_header(text: str) -> tuple[float, str | None]:
    match = _MONITOR_HEADER.search(text)
    try:
        header = json.loads(match[0].lstrip("#") if match else "")
        env = header.get("env_id")
        return float(header["t_start"]), env if isinstance(env, str) and env != "None" else None
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return 0.0, None


def _read_evaluations(path: Path) -> Curve:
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
    return Curve(step[order], results.ravel()[order], length)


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


def _read_progress(path: Path, source: Source, needed: bool, notes: Notes) -> Curves:
    known = {*_STEP_COLUMNS, *_wanted_tags(source)}
    grid = _log_grid(path, files.read_text(path, source.encoding, notes), known, notes)
    if grid is None:
        return None, None
    clocks = [source.columns["step"].lower()] if "step" in source.columns else _STEP_COLUMNS
    clock = next((name for name in clocks if name in grid.headers), None)
    scalars = {}
    for tag in set(grid.headers) & _wanted_tags(source):
        if clock is None:
            raise UserError(f"{path} has no column {clocks[0]}. Name it with columns.step=HEADER.")
        values, empty = read_numbers(grid, [tag], source.decimal)
        steps = read_counts(grid, clock)
        if (untimed := np.isnan(steps) & ~empty[:, 0]).any():
            line = grid.cells.index[untimed.argmax()]
            raise UserError(f"{grid.where(line)}: {clock} is empty. Complete or delete the line.")
        scalars[tag] = steps[~empty[:, 0]], values[~empty[:, 0], 0]
    return _choose_curves(path, scalars, grid.headers if needed else [], source, notes)


def _read_events(paths: list[Path], source: Source, needed: bool, notes: Notes) -> Curves:
    try:
        scalars, tags = read_scalars(paths, _wanted_tags(source), notes)
    except UserError as error:
        if needed:
            raise
        notes.add("Event files went unread, so evaluations may be missing. {}", str(error))
        return None, None
    return _choose_curves(paths[0].parent, scalars, tags if needed else [], source, notes)


def _wanted_tags(source: Source) -> set[str]:
    if source.tag is not None:
        return {source.tag.lower()}
    return {*_EVALUATION_TAGS, *_EPISODE_TAGS, *_AVERAGED_TAGS}


def _choose_curves(
    path: Path,
    scalars: dict[str, tuple[np.ndarray, np.ndarray]],
    offered: Collection[str],
    source: Source,
    notes: Notes,
) -> Curves:
    def first(tags: Sequence[str]) -> Curve | None:
        tag = next((tag for tag in tags if tag in scalars and len(scalars[tag][0])), None)
        if tag is None:
            return None
        notes.add("Returns were read from {}.", f"'{tag}'")
        step, value = scalars[tag]
        order = np.argsort(step, kind="stable")
        return Curve(step[order], value[order], averaged=tag in _AVERAGED_TAGS)

    if not scalars and offered:
        hint = did_you_mean(source.tag, offered) if source.tag else ""
        raise UserError(
            f"{path} has no scalar {quoted([source.tag]) if source.tag else 'known to hold returns'}"
            f". {hint or f'Choose with tag=NAME from {quoted(sorted(offered), 24)}.'}"
        )
    if source.tag is None:
        return first((*_EPISODE_TAGS, *_AVERAGED_TAGS)), first(_EVALUATION_TAGS)
    tag = source.tag.lower()
    kind = source.returns or ("evaluation" if re.search("eval|test", tag) else "training")
    return (first([tag]), None) if kind == "training" else (None, first([tag]))
