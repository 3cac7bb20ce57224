"""One run's logs: monitor files, evaluations.npz, TensorBoard's events and tables of scalars."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files, sb3
from rlverdict.importers.columns import no_tag
from rlverdict.importers.notes import Notes
from rlverdict.importers.runs import ImportedRun, run_of_curves
from rlverdict.importers.scalars import Scalars

_KINDS = re.compile(
    r"(?P<monitor>.*monitor\.csv)|(?P<events>.*\.tfevents\..*)|(?P<npz>.*\.npz)"
    r"|(?P<progress>progress\.(?:csv|txt)|run[-_].+-tag-.+\.(?:csv|json))"
)
_EVALUATIONS = re.compile(r"(eval(uations?)?|test)(_logs?)?")


def log_kind(path: Path, is_alone: bool = False) -> str | None:
    match = _KINDS.fullmatch(name := files.plain_name(path))
    is_other_archive = name.endswith(".npz") and name != "evaluations.npz" and not is_alone
    return None if is_other_archive else match and match.lastgroup


def read_logs(folder: Path, logs: Sequence[Path], source: Source, notes: Notes) -> ImportedRun:
    """The run in `folder`, with the environment that its logs name."""
    paths: dict[str | None, list[Path]] = {"monitor": [], "npz": []}
    for path in sorted(logs, key=lambda path: path.name):
        paths.setdefault(log_kind(path, is_alone=True), []).append(path)
    if len(paths["npz"]) > 1:
        raise UserError(f"{folder} is one run but has several npz files. Set files=PATTERN.")
    episodes, env = sb3.read_monitors(folder, paths["monitor"], source, notes)
    curves = {"evaluation": sb3.read_evaluations(*paths["npz"])} if paths["npz"] else {}
    if "score" in source.columns and not source.wide:
        source = source.model_copy(update={"tag": source.tag or source.columns["score"]})
    if source.tag or not curves:
        curves = _logged(folder, paths, Scalars(source, notes), bool(source.tag or not episodes))
    if episodes and not source.tag:
        steps = max((curve.step.max(initial=0) for curve in curves.values()), default=0)
        episodes = sb3.in_steps(episodes, env or folder.name, steps, source.frame_skip, notes)
        if len(logs) == len(paths["monitor"]) and sb3.hold_evaluations(logs, source, notes):
            curves["evaluation"] = replace(episodes, step=np.zeros(len(episodes.step)))
        else:
            curves["training"] = episodes
    elif skip := source.frame_skip:
        curves = {kind: replace(curve, step=curve.step // skip) for kind, curve in curves.items()}
    return replace(run_of_curves(source, curves), env=env)


def _logged(folder: Path, paths: dict, scalars: Scalars, is_needed: bool) -> dict:
    """The curves in the first kind of log that has returns."""
    kinds, tag = [*filter(paths.get, ("progress", "events", None))], scalars.source.tag
    # A writer's folder says that it holds evaluations only by contrast with another's.
    aside = {p for p in paths.get("events", ()) if _EVALUATIONS.fullmatch(p.parent.name.lower())}
    aside = aside if len(aside) < len(paths.get("events", ())) else set()
    for kind in kinds:
        try:
            for path in paths[kind]:
                scalars.add_events(path, path in aside) if kind == "events" else scalars.add_table(
                    path
                )
            if curves := scalars.curves(folder):
                return curves
        except UserError as error:
            if is_needed or kind == "progress":
                raise
            scalars.notes.add("Evaluations may be missing, as a log went unread. {}", str(error))
    if tag and not kinds:
        raise UserError(f"tag: {folder} has no event files or table of scalars. Leave tag out.")
    if is_needed and scalars.tags and not any(map(scalars.is_wanted, scalars.tags)):
        raise no_tag(folder, scalars.tags, tag)
    return {}
