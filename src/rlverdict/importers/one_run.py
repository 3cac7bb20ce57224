"""Whatever one run of a script has logged below its folder, so far."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import LogSettings, Source
from rlverdict.importers import files
from rlverdict.importers.formats import is_table, read_grid
from rlverdict.importers.logs import log_kind, read_logs
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.runs import ImportedCurve

_OPTION = re.compile(r"\b(columns\.)?([a-z_]+)=(?:'\"?(.*?)\"?'|(\S*[^\s.,]))")


class RunLog(NamedTuple):
    training: pd.DataFrame  # step, return and length
    evaluations: pd.DataFrame  # step and return
    score: float
    kind: str  # What the score was made from: training or evaluation.
    description: str
    steps: int | None  # The last step with a return; None if the log does not count steps.
    episodes: int
    notes: tuple[str, ...] = ()  # What was assumed or left out.


def read_run(folder: Path, settings: LogSettings) -> RunLog:
    """Raises a `UserError` if no returns are logged yet, or if it is unclear which they are."""
    source, notes = Source.model_construct(source=folder, **dict(settings)), Notes()
    found = [p for p in files.list_files(folder, source.files)[0] if p.name != "output.log"]
    # W&B keeps copies of a run's logs.
    logs = [p for p in found if source.files or "wandb" not in p.relative_to(folder).parts]
    logs = [path for path in logs if log_kind(path) or source.files or _is_log(path, source)]
    try:
        run = read_logs(folder, logs, source, notes) if logs else None
    except UserError as error:
        raise UserError(_OPTION.sub(_as_yaml, str(error))) from None
    if not (run and run.basis):
        names = quoted(path.relative_to(folder).as_posix() for path in found) or "no files"
        raise UserError(
            f"{folder} holds {names}, and no returns in event files, monitor files, CSV or JSON "
            "lines. Have the script log there, or name its log with logs: {files: PATTERN}."
        )
    steps = max(int(curve.step[-1]) * curve.counts_steps for curve in run.curves.values())
    training, evaluations = (_frame(run.curves.get(kind)) for kind in ("training", "evaluation"))
    how, evaluations = (run.kind, f"{run.basis} ({run.tag})"), evaluations[["step", "return"]]
    said = tuple(notes.sentences())
    return RunLog(training, evaluations, run.score, *how, steps or None, len(training), said)


def _is_log(path: Path, source: Source) -> bool:
    """Scripts save other JSON too, of any shape."""
    with suppress(UserError):
        return is_table(path) and (path.suffix != ".json" or bool(read_grid(path, source, Notes())))
    return False


def _as_yaml(option: re.Match[str]) -> str:
    entry = f"{{{option[2]}: '{option[3] or option[4]}'}}"
    return f"logs: {{columns: {entry}}}" if option[1] else f"logs: {entry}"


def _frame(curve: ImportedCurve | None) -> pd.DataFrame:
    c = curve or ImportedCurve(np.empty(0), np.empty(0))
    return pd.DataFrame({"step": c.step.astype(int), "return": c.value, "length": c.length})
