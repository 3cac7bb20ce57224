"""From a source to our tables."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.folders import Finder
from rlverdict.importers.naming import named_and_selected
from rlverdict.importers.notes import Notes
from rlverdict.importers.own_results import find_own_result, read_own_result
from rlverdict.importers.references import References, read_references
from rlverdict.importers.runs import ImportedCurve, ImportedRun
from rlverdict.importers.scoring import checked_cells, describe_scores, note_unlike_seeds
from rlverdict.results.metadata import ResultMetadata, Withheld
from rlverdict.results.tables import COLUMNS, Tables, table


@dataclass(frozen=True)
class Imported:
    tables: Tables  # Sorted by agent (in the order of `agents`, if given), environment and run.
    normalised: bool  # The scores are already comparable across environments.
    references: References  # They have not been applied to the scores.
    notes: list[str]  # For the report: what a score is, and what was assumed or left out.
    tags: list[str]  # The columns or scalars that held the scores.
    labelled: bool  # Otherwise some runs are numbered by their scores.
    kinds: dict[tuple[str, str], str]  # Training or evaluation, by agent and task, where known.
    withheld: list[Withheld]  # As our own result states them, under its names.


def read_results(
    source: Source, extra: Collection[str] = (), matched_within: Collection[str] = ()
) -> Imported:
    """Read results made elsewhere, or raise a `UserError` that gives the cause and the cure.

    The scores keep those of the columns `extra` that the source has. `matched_within` holds `env`
    if agents are paired, and `agent` if tasks share their runs.
    """
    paths = {key: _existing(key, path) for key, path in source if isinstance(path, Path)}
    source, notes = source.model_copy(update=paths), Notes()
    try:
        runs, facts = _find_runs(source, notes, extra)
        runs = named_and_selected(runs, source, notes)
        normalised, envs = _is_normalised(runs, source), dict.fromkeys(run.env for run in runs)
        stated = {source.renamed(env.name): env.normalise for env in facts.envs}
        references = {env: pair for env in envs if (pair := stated.get(env)) and not normalised}
        if source.references is not None:
            references = read_references(source.references, envs, source, notes)
    except OSError as error:
        problem = f"{error.filename or source.source} cannot be read: {error.strerror or error}."
        raise UserError(f"{problem} Check the path and its permissions.") from None
    cells = checked_cells(runs, source, notes)
    numbered = [pair for cell in cells for pair in enumerate(cell)]
    for key in matched_within:
        note_unlike_seeds(cells, key, notes)
    numbers: dict[tuple[str, tuple[str, ...]], int] = {}
    for number, run in numbered if "env" in matched_within else ():
        if numbers.setdefault((run.env, run.label), number) != number:
            problem = f"statistics.paired needs the same runs of every agent, but on {run.env}"
            raise UserError(f"{problem} those of {run.agent} differ. Keep only the shared seeds.")
    rows = [vars(run) | run.extra | {"run": number} for number, run in numbered]
    further = dict.fromkeys(name for run in runs for name in run.extra)
    scores = table("scores", pd.DataFrame(rows, columns=[*COLUMNS["scores"] | further]))
    scores.loc[scores["status"] != "ok", "score"] = np.nan
    tables = Tables(scores, *(_curves(name, numbered) for name in ("episodes", "evaluations")))
    sentences = [*describe_scores(runs), *notes.sentences()]
    tags, labelled = sorted({run.tag for run in runs} - {""}), all(run.labelled for run in runs)
    kinds = {(run.agent, run.env): run.kind for run in runs if run.kind}
    return Imported(
        tables, normalised, references, sentences, tags, labelled, kinds, facts.withheld
    )


def _existing(key: str, path: Path) -> Path:
    try:
        if (path := path.expanduser()).is_file() or path.is_dir():
            return path
        beside = [entry.name for entry in path.parent.glob("*")]
    except (OSError, RuntimeError):
        beside = []
    hint = did_you_mean(path.name, beside) or "Check the path."
    raise SettingError((key,), f"there is no file or folder {path}. {hint}")


def _find_runs(
    source: Source, notes: Notes, extra: Collection[str]
) -> tuple[list[ImportedRun], ResultMetadata]:
    path, runs, points = source.source, [], 0
    found, folders = files.list_files(path, source.files) if path.is_dir() else ([path], [])
    if path.name == "result.json" and path.with_name("scores.csv").is_file():
        return read_own_result(path.parent, notes, extra)
    if path.suffix == ".parquet" and path.with_name("result.json").is_file():
        notes.add("Curves alone do not show every failed run; the whole result folder does.")
    if folders and (own := find_own_result(source, found)):
        if own != path:
            notes.add("Only the result in {} was read.", "/".join(own.parts[-2:]))
        return read_own_result(own, notes, extra)
    for run in Finder(source, notes, extra).runs(found, folders):
        runs.append(run)
        points += sum(len(curve.value) for curve in run.curves.values())
        files.check_size(path, len(runs), files.MOST_RUNS, "runs")
        files.check_size(path, points, files.MOST_POINTS, "episodes")
    return runs, ResultMetadata(name=path.name)


def _is_normalised(runs: list[ImportedRun], source: Source) -> bool:
    origins = {run.normalised: run.origin for run in reversed(runs)}
    if len(origins) > 1 and not source.normalised:
        problem = f"{origins[True]} has a normalised score but {origins[False]} has a raw one."
        raise UserError(f"{problem} Give one file as the source, or choose with files=PATTERN.")
    if True in origins and source.references is not None:
        problem = f"the scores in {source.source} are normalised already; leave references out."
        raise SettingError(("references",), problem)
    return source.normalised or True in origins


def _curves(name: str, numbered: list[tuple[int, ImportedRun]]) -> pd.DataFrame:
    """Each column is made once, in its final type, since there may be millions of rows."""
    kind = "training" if name == "episodes" else "evaluation"
    if not (having := [(number, run) for number, run in numbered if kind in run.curves]):
        return table(name)
    curves = [run.curves[kind] for _, run in having]
    sizes, columns = [len(curve.value) for curve in curves], {}
    for key in ("agent", "env"):
        names = [getattr(run, key) for _, run in having]
        longest = {name: size for size, name in sorted(zip(sizes, names, strict=True))}
        shared = {name: pa.array([name] * n, pa.large_string()) for name, n in longest.items()}
        chunks = [shared[name][:size] for name, size in zip(names, sizes, strict=True)]
        columns[key] = pd.array(pa.chunked_array(chunks), dtype="str")
    columns["run"] = np.repeat([number for number, _ in having], sizes)
    columns["step"] = np.concatenate([c.step for c in curves], dtype=np.int64, casting="unsafe")
    columns["spent"] = columns["step"].copy() if kind == "evaluation" else columns["step"]
    columns["episode"] = np.concatenate([_episode_numbers(kind, c).astype(int) for c in curves])
    columns["return"] = np.concatenate([curve.value for curve in curves], dtype=float)
    lengths = [np.broadcast_to(c.length, len(c.value)) for c in curves]
    columns["length"] = np.concatenate(lengths, dtype=float)
    return pd.DataFrame({key: columns[key] for key in COLUMNS[name]}, copy=False)


def _episode_numbers(kind: str, curve: ImportedCurve) -> np.ndarray:
    """Training episodes count through the run, and evaluation episodes within a checkpoint."""
    first = 0 if kind == "training" else np.searchsorted(curve.step, curve.step)
    return np.arange(len(curve.step)) - first if curve.episode is None else curve.episode
