"""Our own result folders, read back."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import as_table
from rlverdict.importers.formats import read_grid
from rlverdict.importers.notes import Notes, offer, quoted
from rlverdict.importers.paths import PathNames
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.tables import runs_in_table
from rlverdict.results.metadata import ResultMetadata, refuse_newer_format

_SIGNS = ("result.json", "episodes.parquet")
_OF_THE_SCORES = {"lower_is_better", "paired", "shared_runs"}
_WORK = re.compile(
    r"(.*)/(05_model_input(/.*)?|06_models(/(fitted|runs|trials|studies|offpolicy)(/.*)?)?"
    r"|07_model_output(/[^/]+)?|08_reporting)"
)


def find_own_result(source: Source, found: Collection[Path]) -> Path | None:
    """The one result among the files `found` or, for a folder of our work, of that work."""
    match = _WORK.fullmatch((root := source.source).resolve().as_posix())
    output = Path(match[1]) if match and not any(root.glob("*.csv")) else root
    reported = [*output.glob("08_reporting/*/scores.csv")]
    is_ours = not source.files and (reported or (output / "06_models" / "runs").is_dir())
    scored = {path.parent for path in (reported if is_ours else found) if path.name == "scores.csv"}
    folders = {f for f in scored if any((f / name).exists() for name in _SIGNS)}
    outer = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    trained = [f for f in outer if any(output.glob(f"05_model_input/{f.name}/[!.]*.json"))]
    outer = [f for f in outer if is_ours and f.name == root.name] or trained or outer
    if len(outer) > 1:
        cure = f"Choose one, as in {offer(source=str(outer[0]))}"
        raise UserError(f"{root} holds several results: {quoted(f.name for f in outer)}. {cure}")
    if is_ours and not outer:
        raise UserError(f"{root} holds runs with no scores yet. Use --pipeline=evaluate first.")
    return outer[0] if outer else None


def own_statistics(source: Source) -> dict[str, Any]:
    """The settings that judged the source, if it is our own result. A part of it keeps only those
    that say what the scores are, since the others may name what is left out."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # reading it will name the fault
        if (path := source.source.expanduser()).is_dir():
            folder = find_own_result(source, files.list_files(path, source.files)[0])
            path = folder / "result.json" if folder else path
        if path.name == "result.json" and path.with_name("scores.csv").is_file():
            experiment = json.loads(files.read_text(path, None, Notes()))["experiment"]
            is_part = any((source.agents, source.envs, source.rename, source.references))
            stated = experiment["statistics"]
            if experiment.get("offpolicy"):  # it names sweeps, where the scores name their members
                is_part, stated["paired"] = True, True
            kept = _OF_THE_SCORES & stated.keys() if is_part else stated.keys() - {"score"}
            return {key: stated[key] for key in kept}
    return {}


def read_own_result(
    folder: Path, notes: Notes, extra: Collection[str]
) -> tuple[list[ImportedRun], ResultMetadata]:
    facts = ResultMetadata(name=folder.name)
    if (path := folder / "result.json").is_file():
        with files.as_damage(path, "result of rlverdict"):
            refuse_newer_format(json.loads(text := files.read_text(path, None, notes)), path)
            facts = ResultMetadata.model_validate_json(text)

    def read(name: str, returns: str | None) -> dict[tuple, ImportedRun]:
        path, columns = folder / name, {"run": "run", "score": "return" if returns else "score"}
        source = Source.parse({"source": path, "returns": returns, "columns": columns})
        if not path.is_file() or (grid := read_grid(path, source, notes)).cells.empty:
            return {}
        runs = runs_in_table(as_table(grid, source, PathNames(), Notes(), extra), extra)
        return {(run.agent, run.env, run.label): run for run in runs}

    runs = read("scores.csv", None)
    for name, kind in (("episodes", "training"), ("evaluations", "evaluation")):
        for key, logged in read(f"{name}.parquet", kind).items():
            if run := runs.get(key):
                further = (logged.extra if kind == "evaluation" else {}) | run.extra
                runs[key] = replace(run, curves=run.curves | logged.curves, extra=further)
    if facts.score == "curve_average":
        notes.add("The scores are averages over each run's evaluation curve.")
    for sentence in facts.notes:
        notes.add(sentence)
    if facts.experiment.get("n_fit") == "auto":
        notes.add("Runs were added until a verdict came, so quote the original verdicts.")
    ranked, normalised = {a.name for a in facts.agents if not a.labelled}, facts.normalised
    kept = [
        replace(r, normalised=normalised, labelled=r.agent not in ranked) for r in runs.values()
    ]
    return kept, facts
