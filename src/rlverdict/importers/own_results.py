"""Our own result folders, read back."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.formats import read_grid
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.references import References
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.tables import runs_in_table
from rlverdict.results.metadata import FORMAT_VERSION, ResultMetadata

_CURVES = {"episodes": "training", "evaluations": "evaluation"}


def find_own_result(root: Path, found: list[Path]) -> Path | None:
    """The one result folder among the files `found`, its history aside."""
    present = set(found)
    folders = [
        path.parent
        for path in found
        if path.name == "scores.csv"
        and any(path.with_name(name) in present for name in ("result.json", "episodes.parquet"))
    ]
    candidates = set(folders)
    folders = [folder for folder in folders if candidates.isdisjoint(folder.parents)]
    if len(folders) > 1:
        names = quoted(folder.relative_to(root).as_posix() for folder in folders)
        raise UserError(f"{root} holds several results: {names}. Give one of them as the source.")
    return folders[0] if folders else None


def read_own_result(folder: Path, notes: Notes) -> tuple[list[ImportedRun], References]:
    facts = _read_facts(folder / "result.json", notes)

    def read(path: Path, returns: str | None = None) -> list[ImportedRun]:
        source = Source.parse({"source": path, "returns": returns})
        grid = read_grid(path, source, notes)
        if returns and grid.cells.empty:
            return []
        return runs_in_table(grid, source, lambda agent, env: (str(agent), str(env)), notes)

    runs = [replace(run, normalised=facts.normalised) for run in read(folder / "scores.csv")]
    for name, returns in _CURVES.items():
        if (path := folder / f"{name}.parquet").is_file():
            curves = {
                (r.agent, r.env, r.label): getattr(r.outcome, name) for r in read(path, returns)
            }
            for position, run in enumerate(runs):
                curve: dict[str, Any] = {name: curves.get((run.agent, run.env, run.label))}
                runs[position] = replace(run, outcome=replace(run.outcome, **curve))
    if facts.score == "curve_average":
        notes.add("The scores are averages over each run's evaluation curve.")
    for sentence in facts.notes:
        notes.add(sentence)
    return runs, {as_name(env.name): env.normalise for env in facts.envs if env.normalise}


def _read_facts(path: Path, notes: Notes) -> ResultMetadata:
    if not path.is_file():
        return ResultMetadata(name=path.parent.name)
    try:
        facts = ResultMetadata.model_validate_json(files.read_text(path, None, notes))
    except ValidationError:
        raise UserError(
            f"{path} is damaged, or is not rlverdict's. Give scores.csv itself as the source."
        ) from None
    if facts.format_version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a later rlverdict. Upgrade to read it.")
    return facts
