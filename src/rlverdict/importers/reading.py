"""From a source to our tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.folders import list_files, runs_in_file, runs_in_folder
from rlverdict.importers.naming import named_and_selected
from rlverdict.importers.notes import Notes
from rlverdict.importers.own_results import find_own_result, read_own_result
from rlverdict.importers.references import References, read_references
from rlverdict.importers.runs import ImportedCurve, ImportedRun
from rlverdict.importers.scoring import checked_cells, describe_scores
from rlverdict.results.tables import Tables, table


@dataclass(frozen=True)
class Imported:
    tables: Tables
    """Sorted by agent (in the order of `agents`, if given), environment and run."""
    normalised: bool
    """The scores are already comparable across environments."""
    references: References
    """The (low, high) of environments. They have not been applied to the scores."""
    notes: list[str]
    """Sentences for the report: what a score is, and what was assumed or left out."""


def read_results(source: Source) -> Imported:
    """Read results made elsewhere, or raise a `UserError` that gives the cause and the cure."""
    source = source.model_copy(
        update={
            "source": _existing("source", source.source),
            "references": source.references and _existing("references", source.references),
        }
    )
    try:
        return _read(source)
    except OSError as error:
        raise UserError(
            f"{error.filename or source.source} cannot be read: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from None


def _existing(key: str, path: Path) -> Path:
    try:
        path = path.expanduser()
        if path.is_file() or path.is_dir():
            return path
        beside = [entry.name for entry in path.parent.glob("*")]
    except (OSError, RuntimeError):
        beside = []
    hint = did_you_mean(path.name, beside) or "Check the path."
    raise SettingError((key,), f"there is no file or folder {path}. {hint}")


def _read(source: Source) -> Imported:
    notes = Notes()
    runs, references = _find_runs(source, notes)
    if not runs:
        raise UserError(f"{source.source} holds no runs. Give a source of scores or logs.")
    runs = named_and_selected(runs, source, notes)
    normalised = _is_normalised(runs, source)
    cells = checked_cells(runs, source, notes)
    envs = list(dict.fromkeys(run.env for run in runs))
    if source.references is not None:
        references = read_references(source.references, envs, source, notes)
    else:
        references = {source.rename.get(env, env): pair for env, pair in references.items()}
        references = {env: references[env] for env in envs if env in references and not normalised}
    numbered = [(number, run) for cell in cells for number, run in enumerate(cell)]
    tables = Tables(
        _scores(numbered), _curves("episodes", numbered), _curves("evaluations", numbered)
    )
    sentences = [*describe_scores([run for _, run in numbered]), *notes.sentences()]
    return Imported(tables, normalised, references, sentences)


def _find_runs(source: Source, notes: Notes) -> tuple[list[ImportedRun], References]:
    path = source.source
    if path.is_file():
        if path.name == "result.json" and path.with_name("scores.csv").is_file():
            return read_own_result(path.parent, notes)
        if path.suffix == ".parquet" and path.with_name("result.json").is_file():
            notes.add("Curves alone do not show every failed run; the whole result folder does.")
        return _within_limits(path, runs_in_file(source, notes)), {}
    found, folders = list_files(source)
    if own := find_own_result(path, found):
        if own != path:
            notes.add("Only the result in {} was read.", own.relative_to(path).as_posix())
        return read_own_result(own, notes)
    return _within_limits(path, runs_in_folder(source, found, folders, notes)), {}


def _within_limits(path: Path, found: Iterable[ImportedRun]) -> list[ImportedRun]:
    runs, points = [], 0
    for run in found:
        runs.append(run)
        points += sum(len(c.value) for c in (run.outcome.episodes, run.outcome.evaluations) if c)
        files.check_size(path, len(runs), files.MOST_RUNS, "runs")
        files.check_size(path, points, files.MOST_POINTS, "episodes")
    return runs


def _is_normalised(runs: list[ImportedRun], source: Source) -> bool:
    normalised = next((run for run in runs if run.normalised), None)
    raw = next((run for run in runs if not run.normalised), None)
    if normalised and raw and not source.normalised:
        raise UserError(
            f"{normalised.origin} has a normalised score but {raw.origin} has a raw one. "
            "Give one file as the source, or choose files with a pattern, as in files=*.csv."
        )
    if normalised and source.references is not None:
        problem = f"the scores in {source.source} are normalised already; leave references out."
        raise SettingError(("references",), problem)
    return source.normalised or normalised is not None


def _scores(numbered: list[tuple[int, ImportedRun]]) -> pd.DataFrame:
    rows = []
    for number, run in numbered:
        outcome = run.outcome
        score = outcome.score if outcome.status == "ok" else np.nan
        rows.append((run.agent, run.env, number, outcome.status, score, outcome.steps))
    return table("scores", rows)


def _curves(name: str, numbered: list[tuple[int, ImportedRun]]) -> pd.DataFrame:
    having = [(number, run) for number, run in numbered if getattr(run.outcome, name)]
    if not having:
        return table(name)
    curves: list[ImportedCurve] = [getattr(run.outcome, name) for _, run in having]
    owners = pd.DataFrame(
        [(run.agent, run.env, number) for number, run in having], columns=["agent", "env", "run"]
    )
    rows = owners.loc[owners.index.repeat([len(c.value) for c in curves])].reset_index(drop=True)
    rows["step"] = rows["spent"] = np.concatenate([curve.step for curve in curves])
    rows["episode"] = np.concatenate([_episode_numbers(name, curve) for curve in curves])
    rows["return"] = np.concatenate([curve.value for curve in curves])
    rows["length"] = np.concatenate(
        [np.full(len(c.value), np.nan) if c.length is None else c.length for c in curves]
    )
    return table(name, rows)


def _episode_numbers(name: str, curve: ImportedCurve) -> np.ndarray:
    """Training episodes count through the run, and evaluation episodes within a checkpoint."""
    if curve.episode is not None:
        return curve.episode
    numbers = np.arange(len(curve.step))
    return numbers if name == "episodes" else numbers - np.searchsorted(curve.step, curve.step)
