"""Returns among the scalars of progress.csv or of TensorBoard."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.events import read_scalars
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.runs import ImportedCurve
from rlverdict.importers.sb3 import log_grid

_EVALUATION_TAGS = ("eval/mean_reward", "eval/return", "eval/episode_reward", "eval/score")
_TAG_BY_EPISODE = "train/episodereward"
_EPISODE_TAGS = (
    "charts/episodic_return",
    "train/return",
    _TAG_BY_EPISODE,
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

Curves = tuple[ImportedCurve | None, ImportedCurve | None]
"""Training episodes and evaluations."""


def read_progress(path: Path, source: Source, needed: bool, notes: Notes) -> Curves:
    known = {*_STEP_COLUMNS, *_wanted_tags(source)}
    grid = log_grid(path, files.read_text(path, source.encoding, notes), known, notes)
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


def read_events(paths: list[Path], source: Source, needed: bool, notes: Notes) -> Curves:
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
    def first(tags: Sequence[str]) -> ImportedCurve | None:
        tag = next((tag for tag in tags if tag in scalars and len(scalars[tag][0])), None)
        if tag is None:
            return None
        notes.add("Returns were read from {}.", f"'{tag}'")
        step, value = scalars[tag]
        order = np.argsort(step, kind="stable")
        if tag == _TAG_BY_EPISODE:
            notes.add("'{}' is logged by episode, so a step is an episode.", tag)
            return ImportedCurve(step[order] + 1, value[order], counts_steps=False)
        return ImportedCurve(step[order], value[order], averaged=tag in _AVERAGED_TAGS)

    if not scalars and offered:
        wanted = f"'{source.tag}'" if source.tag else "known to hold returns"
        hint = did_you_mean(source.tag, offered) if source.tag else ""
        cure = hint or f"Choose with tag=NAME from {quoted(sorted(offered), 24)}."
        raise UserError(f"{path} has no scalar {wanted}. {cure}")
    if source.tag is None:
        return first((*_EPISODE_TAGS, *_AVERAGED_TAGS)), first(_EVALUATION_TAGS)
    tag = source.tag.lower()
    kind = source.returns or ("evaluation" if re.search("eval|test", tag) else "training")
    return (first([tag]), None) if kind == "training" else (None, first([tag]))
