"""One run's logs: monitor files, evaluations.npz, progress.csv and TensorBoard events."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.notes import Notes, brief, quoted
from rlverdict.importers.runs import ImportedOutcome, outcome_of_curves
from rlverdict.importers.sb3 import read_evaluations, read_monitors
from rlverdict.importers.scalars import Curves, read_events, read_progress

_ZOO_BENCHMARK = re.compile(r"[a-z][a-z0-9_]*-.+-v\d+")


def log_kind(path: Path) -> str | None:
    name = files.plain_name(path)
    if name.endswith("monitor.csv"):
        return "monitor"
    if ".tfevents." in name:
        return "events"
    return {"evaluations.npz": "npz", "progress.csv": "progress"}.get(name)


def read_logs(
    folder: Path, logs: Sequence[Path], source: Source, notes: Notes
) -> tuple[ImportedOutcome, str | None]:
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
    episodes, env = read_monitors(monitors, source, notes)
    evaluations = read_evaluations(by_kind["npz"][0]) if "npz" in by_kind else None
    if episodes and len(logs) == len(monitors) and _is_evaluation(folder, logs, source, notes):
        evaluations = replace(episodes, step=np.zeros(len(episodes.step)))
        episodes = None
    if source.tag is not None or evaluations is None:
        needed = source.tag is not None or not (episodes or evaluations)
        logged: Curves = None, None
        if "progress" in by_kind:
            logged = read_progress(by_kind["progress"][0], source, needed, notes)
        elif "events" in by_kind:
            logged = read_events(by_kind["events"], source, needed, notes)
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
