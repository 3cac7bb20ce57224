"""Returns among the named scalars of one run, in event files or in tables."""

import re
from itertools import product
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import named, no_tag
from rlverdict.importers.events import read_scalars
from rlverdict.importers.formats import read_grid
from rlverdict.importers.notes import Notes, brief, offer
from rlverdict.importers.numbers import read_counts, read_numbers
from rlverdict.importers.paths import spelled
from rlverdict.importers.runs import ImportedCurve, make_curve
from rlverdict.importers.tools import DOWNLOAD
from rlverdict.importers.vocabulary import STEPS, TAGS, folded, is_evaluation, is_return, role_of


class Scalars:
    """The tags that a run's logs have, and the arrays of those that may hold its returns."""

    def __init__(self, source: Source, notes: Notes) -> None:
        self.source, self.notes, self.tags = source, notes, set[str]()
        self.arrays: dict[str, dict[str, np.ndarray]] = {}
        self._folders: dict[str, Path] = {}

    def is_wanted(self, tag: str) -> bool:
        return folded(tag) == folded(self.source.tag) if self.source.tag else is_return(tag)

    def add_events(self, path: Path, is_aside: bool) -> None:
        """A later file takes over from its first step, as after a restart from a checkpoint."""

        def placed(tag: str) -> str:
            return f"eval/{tag}" if is_aside and not is_evaluation(tag) else tag

        read = read_scalars(path, lambda t: any(map(self.is_wanted, {t, placed(t)})), self.notes)
        found = {placed(tag): points for tag, points in read.items()}
        self.tags.update(found)
        for tag, (step, value) in ((tag, points) for tag, points in found.items() if points.size):
            is_by_episode = folded(tag) == "trainepisodereward"
            is_final = tag == "eval/episodic_return" and step.tolist() == [*range(10)]  # CleanRL's
            clock = "episode" if is_by_episode or is_final else "step"
            arrays = {clock: step + is_by_episode, "score": value}
            if old := self.arrays.get(tag):
                if not (is_earlier := old[clock] < arrays[clock][0]).any():
                    raise _twice(path, f"start '{tag}' afresh")
                if not is_earlier.all():
                    if self._folders.get(tag) != path.parent:
                        raise _twice(path, f"hold '{tag}'")
                    self.notes.add("Steps repeated after a restart count once: {}.", brief(path))
                arrays = {key: np.append(old[key][is_earlier], arrays[key]) for key in old}
            self.arrays[tag], self._folders[tag] = arrays, path.parent

    def add_table(self, path: Path) -> None:
        """A column for each scalar, or a column of tags and one of values."""
        source, grid = self.source, read_grid(path, self.source, self.notes, is_log=True)
        by_name = {folded(header): header for header in grid.headers}
        roles = {role_of(header): header for header in grid.headers if role_of(header) != "step"}
        roles |= [("step", by_name[name]) for name in reversed(STEPS) if name in by_name]
        for ours, theirs in source.columns.items():
            if grid.headers and (ours != "score" or source.wide):
                header = named(path, ours, theirs, grid.headers)
                roles = {role: h for role, h in roles.items() if h != header} | {ours: header}
        if "run" in roles and grid.names(roles["run"]).nunique() > 1:
            raise UserError(f"{path} should be the log of one run, but '{roles['run']}' varies.")
        columns = {header: (header, grid) for header in grid.headers if header and len(grid.cells)}
        if "score" in roles and (download := spelled(DOWNLOAD, files.stem(path))):
            columns = {download["tag"]: (roles["score"], grid)}
        elif "tag" in roles and "score" in roles:
            tags = grid.names(roles["tag"])
            columns = {tag: (roles["score"], grid.only(tags == tag)) for tag in tags.unique()}
        is_aside = bool(re.match(r"(run.*\d_(?=\w+-tag-))?(eval|test)", path.name.lower()))
        sides = {*grid.evaluated(grid.headers) | is_aside}
        for (name, (header, part)), side in product(columns.items(), sides):
            self.tags.add(tag := f"eval/{name}" if side and not is_evaluation(name) else name)
            if not (self.is_wanted(tag) or self.is_wanted(name)):
                continue
            part = part.only((part.evaluated(grid.headers) | is_aside) == side)
            values, empty = read_numbers(part, [header], source.decimal)
            part, arrays = part.only(~empty[:, 0]), {"score": values[~empty]}
            for role in {"step", "episode", "length"} & roles.keys():
                arrays[role] = read_counts(part, roles[role], may_be_empty=role != "step")
            if "episode" in roles and (np.diff(arrays.get("step", [])) < 0).sum() > len(values) / 5:
                cure = f"If it is a length, set {offer({'columns.length': roles['step']})}"
                raise UserError(f"{path}: '{roles['step']}' does not grow. {cure}")
            arrays = self._after_restarts(path, arrays) if "step" in arrays else arrays
            if not empty.all() and self.arrays.setdefault(tag, arrays) is not arrays:
                raise _twice(path, f"hold '{tag}'")

    def _after_restarts(self, path: Path, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A step that falls back to an earlier one is a restart, unless rows are in no order."""
        step, is_kept = arrays["step"], np.ones(len(arrays["step"]), bool)
        falls = np.flatnonzero(np.diff(step) < 0) + 1
        for row in falls if len(falls) <= max(1, np.count_nonzero(np.diff(step)) / 5) else ():
            if step[row] not in step[:row]:
                continue
            if (is_repeated := step[:row] >= step[row]).all():
                problem = f"{path} starts again at step {step[row]:,.0f}, as another attempt would."
                raise UserError(f"{problem} Keep the rows of one attempt, or sort them by step.")
            is_kept[:row] &= ~is_repeated
            self.notes.add("Steps repeated after a restart count once: {}.", brief(path))
        return {key: array[is_kept] for key, array in arrays.items()}

    def curves(self, folder: Path) -> dict[str, ImportedCurve]:
        """The training and the evaluation returns, as far as there are any."""
        known = [tag for name in TAGS[::-1] for tag in self.arrays if folded(tag) == name]
        known[:0] = [tag for tag in self.arrays if f"eval/{tag}" in known]
        tags = known if known and not self.source.tag else [*self.arrays]
        stated = self.source.tag and len(tags) == 1 and self.source.returns
        chosen = {stated or ("evaluation" if is_evaluation(t) else "training"): t for t in tags}
        if len(chosen) < len(tags) and tags is not known:
            raise no_tag(folder, tags, None)
        return {kind: make_curve(self.arrays[tag], kind, tag) for kind, tag in chosen.items()}


def _twice(path: Path, what: str) -> UserError:
    cure = f"Give each run a folder, or choose one file, as in {offer(files='*' + path.name)}"
    return UserError(f"{path} and another log of its run both {what}. {cure}")
