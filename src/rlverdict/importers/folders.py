"""Finding the results in a file or a folder, whoever wrote it."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.formats import TABLE_SUFFIXES, read_grid
from rlverdict.importers.grid import as_name
from rlverdict.importers.logs import log_kind, read_logs
from rlverdict.importers.notes import Notes
from rlverdict.importers.paths import UNNAMED_ENV, PathNames, name_run, read_path
from rlverdict.importers.references import holds_references
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.tables import runs_in_table
from rlverdict.importers.vocabulary import looks_like_agent

_PART_OF_A_RUN = re.compile(
    r"(eval|evaluations?|test|train|training|monitors?|logs?|tb|tensorboard|summaries)(_logs?)?"
)
_SETTINGS = re.compile(
    r"(.*[-_])?(config|args|params|hparams|hyperparams|settings|meta|metadata|manifest)\.json"
)
_NUMBERED = re.compile(r"(?!(?:env|task|game|level)[-_ ]?\d)(.*?\D)(?<!-v)(\d+)", re.IGNORECASE)
_RLBERRY_RETURNS = "episode_rewards"


def list_files(source: Source) -> tuple[list[Path], list[Path]]:
    """The visible files that `files` selects below the source, and the folders there."""
    root = source.source
    found, folders, seen, count = [], [], set(), 0
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:  # A link such as `latest` is not another run.
            continue
        seen.add(real)
        folders.append(folder)
        for entry in sorted(os.scandir(folder), key=lambda e: (e.is_symlink(), e.name)):
            count += 1
            files.check_size(root, count, files.MOST_FOLDER_ENTRIES, "files and folders")
            path = folder / entry.name
            if entry.name.startswith((".", "~$", "__MACOSX", "__pycache__")):
                continue
            if entry.is_dir():
                if not (entry.is_symlink() and path.resolve().is_relative_to(root.resolve())):
                    waiting.append(path)
            elif entry.is_file() and fnmatchcase(_below(path, root), source.files or "*"):
                found.append(path)
    return sorted(found), folders


def runs_in_file(source: Source, notes: Notes) -> Iterator[ImportedRun]:
    path = source.source
    if log_kind(path) or path.suffix.lower() == ".npz":
        as_folder = source.model_copy(update={"source": path.parent})
        yield _logged_run(path.parent, [path], as_folder, notes)
    elif _is_rlberry(path):
        yield from _rlberry_runs([path], source, notes)
    else:
        yield from _table_runs(path, read_path([files.stem(path)], source, False), source, notes)


def runs_in_folder(
    source: Source, found: Sequence[Path], folders: Sequence[Path], notes: Notes
) -> Iterator[ImportedRun]:
    root = source.source
    tables = [path for path in found if files.plain_name(path).endswith(TABLE_SUFFIXES)]
    tables = [path for path in tables if not _SETTINGS.fullmatch(files.plain_name(path))]
    if rlberry := [path for path in tables if _is_rlberry(path)]:
        yield from _rlberry_runs(rlberry, source, notes)
        used = {path.parent for path in rlberry}
    elif logs := _by_run_folder([path for path in found if log_kind(path)], root, notes):
        for folder, paths in logs.items():
            yield _logged_run(folder, paths, source, notes)
        used = set(logs)
    elif tables:
        yield from _runs_in_tables(tables, source, notes)
        used = {path.parent for path in tables}
    else:
        matching = f" that match files={source.files}" if source.files else ""
        raise UserError(
            f"{root} holds no results{matching}: no tables, monitor files, evaluations.npz, "
            "progress.csv or TensorBoard event files. Pickles are never opened; export CSV."
        )
    if outside := [path for path in tables if used.isdisjoint(path.parents)]:
        skipped = (_below(path, root) for path in outside)
        notes.add(
            "Tables beside the logs were skipped: {}. Select them with files=PATTERN.", *skipped
        )
    above = {parent for folder in used for parent in (folder, *folder.parents)}
    with_tables = {parent for path in outside for parent in path.parents}
    for folder in folders:
        is_fellow = folder not in above and folder.parent in above and folder.parent not in used
        if is_fellow and source.files is None and folder not in with_tables:
            notes.add("Folders with no results were skipped: {}.", _below(folder, root))


def _below(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _by_run_folder(logs: list[Path], root: Path, notes: Notes) -> dict[Path, list[Path]]:
    """One folder is one run, however many logs it has and however it files them."""
    runs: dict[Path, list[Path]] = {}
    for path in logs:
        folder = path.parent
        while folder != root and _PART_OF_A_RUN.fullmatch(folder.name.lower()):
            folder = folder.parent
        runs.setdefault(folder, []).append(path)
    for folder in list(runs):
        outer = next((parent for parent in folder.parents if parent in runs), None)
        if outer is None:
            continue
        if any(log_kind(path) != "events" for path in runs[folder]):
            raise UserError(
                f"{outer} holds a run's logs, and so does {folder} within it, but one folder is "
                "one run. Move either, or choose with files=PATTERN."
            )
        notes.add("Event files within another run's folder were skipped: {}.", _below(folder, root))
        del runs[folder]
    return runs


def _logged_run(folder: Path, logs: list[Path], source: Source, notes: Notes) -> ImportedRun:
    outcome, logged_env = read_logs(folder, logs, source, notes)
    parts = folder.relative_to(source.source).parts
    agent, env = name_run(read_path(parts, source), source, logged_env)
    if logged_env not in (None, env):
        case = f"{folder.resolve().name} ({logged_env})"
        notes.add(
            "The environment that a monitor file names was overruled by the path: {}.",
            case,
        )
    if source.layout is None:
        notes.add(
            "Each folder is one run, named after its path: {}. If these are wrong, set layout.",
            f"{agent} on {env}",
        )
    return ImportedRun(agent, env, parts, str(folder), outcome)


def _runs_in_tables(tables: list[Path], source: Source, notes: Notes) -> Iterator[ImportedRun]:
    batches = _batches(tables) if source.layout is None else {}
    for path in tables:
        if source.references is not None and path.samefile(source.references):
            continue
        name = batches.get(path, files.stem(path))
        if path in batches:
            notes.add(
                "Files numbered in sequence were taken as further runs of one experiment: {}. If "
                "each is an environment or an agent, set layout=env or layout=agent.",
                path.name,
            )
        parts = [*path.parent.relative_to(source.source).parts, name]
        try:
            yield from _table_runs(path, read_path(parts, source, path in batches), source, notes)
        except UserError as error:
            raise UserError(f"{error} To read only some files, set files=PATTERN.") from None


def _batches(tables: list[Path]) -> dict[Path, str]:
    """The common name of files such as walker1.csv, walker2.csv and walker3.csv."""
    series: dict[tuple[Path, str], dict[int, Path]] = {}
    for path in tables:
        if match := _NUMBERED.fullmatch(files.stem(path)):
            series.setdefault((path.parent, match[1]), {})[int(match[2])] = path
    return {
        path: f"{name.rstrip('-_ ')}_{number}"
        for (_, name), paths in series.items()
        if len(paths) > 1 and min(paths) <= 1 and max(paths) - min(paths) < len(paths)
        for number, path in paths.items()
    }


def _table_runs(path: Path, names: PathNames, source: Source, notes: Notes) -> list[ImportedRun]:
    grid = read_grid(path, source, notes)
    among_others = path != source.source
    if source.wide is None and holds_references(grid):
        if not among_others:
            raise UserError(
                f"{path} holds reference scores, not runs. Give it as references={path}, "
                "beside a source of raw scores."
            )
        notes.add("Reference scores were skipped: {}. Use them with references=PATH.", path.name)
        return []

    def complete(agent: str | None, env: str | None) -> tuple[str, str]:
        if agent is None:
            known = source if env is None else source.model_copy(update={"env": env})
            found_agent, found_env = name_run(names, known)
            return found_agent, env or found_env
        unclaimed = [name for name in names.others if name != agent and not looks_like_agent(name)]
        from_path = names.env or "/".join(unclaimed) or UNNAMED_ENV
        if among_others and not (env or source.env or source.layout):
            notes.add("Environments were named after files: {}. To have one, set env.", from_path)
        return agent, env or source.env or from_path

    return runs_in_table(grid, source, complete, notes, names.names_a_run)


def _is_rlberry(path: Path) -> bool:
    beside = path.with_name(f"stats_{_RLBERRY_RETURNS}.csv")
    is_series = path.name.startswith("stats_") and path.suffix == ".csv"
    return is_series and (path.parent.name.isdigit() or beside.exists())


def _rlberry_runs(series: list[Path], source: Source, notes: Notes) -> Iterator[ImportedRun]:
    """`<experiment>/<agent>/<k>/stats_<series>.csv`, where the largest k is the latest."""
    by_agent: dict[Path, set[Path]] = {}
    for path in series:
        folder = path.parent.resolve()
        by_agent.setdefault(folder.parent if folder.name.isdigit() else folder, set()).add(folder)
    for home, folders in by_agent.items():
        *older, latest = sorted(folders, key=lambda f: int(f.name) if f.name.isdigit() else 0)
        for folder in older:
            notes.add("Earlier reruns were skipped: {}.", f"{home.name}/{folder.name}")
        path = latest / f"stats_{source.tag or _RLBERRY_RETURNS}.csv"
        path = source.source if source.source.is_file() else path
        if not path.is_file():
            offered = ", ".join(sorted(p.stem[6:] for p in latest.glob("stats_*.csv")))
            raise UserError(f"{latest} has no {path.name}. Choose with tag=NAME from: {offered}.")
        agent = (source.agent if len(by_agent) == 1 else None) or as_name(home.name)
        env = source.env or as_name(home.parent.name) or UNNAMED_ENV
        grid = read_grid(path, source, notes)
        # An episode column of our own makes even a single row a curve.
        grid = replace(grid, cells=grid.cells.assign(episode=range(len(grid.cells))))
        settings = source.model_copy(
            update={"wide": "run", "returns": source.returns or "training"}
        )
        yield from runs_in_table(grid, settings, lambda *_, pair=(agent, env): pair, notes)
