"""Finding the results in a file or a folder, whoever wrote it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import as_table
from rlverdict.importers.configs import with_config
from rlverdict.importers.formats import is_table, read_grid
from rlverdict.importers.logs import log_kind, read_logs
from rlverdict.importers.notes import Notes, offer
from rlverdict.importers.paths import UNNAMED_ENV, PathNames, name_run, read_path, spelled
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.tables import runs_in_table
from rlverdict.importers.tools import DOWNLOAD, described
from rlverdict.importers.vocabulary import looks_like_agent, role_of

_PART_OF_A_RUN = (
    "(eval(uations?)?|test|train(ing)?|(monitor|log)s?|tb|tensorboard|summaries)(_logs?)?"
)
_NUMBERED = re.compile(r"(?!(?:env|task|game|level)[-_ ]?\d)(.*?\D)(?<!-v)(\d+)", re.IGNORECASE)
_CRASH = rb'"status":\s*"(FAILED|INTERRUPTED|TIMEOUT)"'  # In Sacred's record of a run.
_RLBERRY = "stats_episode_rewards.csv"


class Finder:
    def __init__(self, source: Source, notes: Notes, extra: Collection[str]) -> None:
        self.source, self.notes, self.extra = source, notes, extra
        self.root = source.source if source.source.is_dir() else source.source.parent

    def runs(self, found: Sequence[Path], folders: Sequence[Path]) -> Iterator[ImportedRun]:
        """The runs in the files `found`: in the logs among them, or else in the tables."""
        source, is_chosen = self.source, self.source.files or not folders
        tables = [p for p in found if is_table(p) and p.name != Path(source.run_config or "").name]
        series = [path for path in tables if path.match("stats_*.csv")]
        if read := [p for p in series if p.parent.name.isdigit() or p.with_name(_RLBERRY).exists()]:
            yield from self._rlberry_runs(read)
        elif read := list(filter(self._is_log, found)):
            yield from (self._logged_run(*run) for run in self._by_run_folder(read).items())
        elif read := tables or [path for path in found if path.suffix == ".npy" or is_chosen]:
            batches = _batches(read) if source.layout is None else {}
            for path in read:
                try:
                    yield from self._table_runs(path, batches.get(path))
                except UserError as error:
                    cure = "\nTo read only some files, set files=PATTERN." * (len(read) > 1)
                    raise UserError(f"{error}{cure}") from None
        else:
            problem = f"{self.root} holds no results that match files={source.files or '*'}."
            raise UserError(f"{problem} Pickles are never opened, and other text needs `files`.")
        used = {*map(self._run_folder, read), *(path.parent for path in read)}
        for path in (path for path in tables if used.isdisjoint(path.parents)):
            self._skip("Tables beside the logs, which files=PATTERN would select,", path)
        fellows = {parent for folder in used for parent in folder.parents} - used
        filled = {parent for path in (*read, *tables) for parent in path.parents}
        beside = {folder.parent for folder in used} - used if is_chosen else fellows
        for folder in {*folders} - filled:
            if folder.parent in beside:
                self._skip("Folders with no results", folder)

    def _skip(self, what: str, path: Path) -> None:
        self.notes.add(f"{what} were skipped: {{}}.", path.relative_to(self.root).as_posix())

    def _is_log(self, path: Path) -> bool:
        if path.name in ("metrics.json", "error.txt"):  # Sacred's or RLlib's, or neither
            return described(Source(source=path), path, Notes()).run_config is not None
        return bool(log_kind(path, is_alone=path == self.source.source))

    def _run_folder(self, log: Path) -> Path:
        name = (spelled(DOWNLOAD, log.name) or {}).get("name", "")  # There / has become _.
        folder = log.parent / re.sub(rf"(?<=\d)_{_PART_OF_A_RUN}$", "", name)
        while folder != self.root and re.fullmatch(_PART_OF_A_RUN, folder.name.lower()):
            folder = folder.parent
        return folder

    def _by_run_folder(self, logs: list[Path]) -> dict[Path, list[Path]]:
        """One folder is one run, however many logs it has and however it files them."""
        runs: dict[Path, list[Path]] = {}
        for path in logs:
            runs.setdefault(self._run_folder(path), []).append(path)
        for folder in [folder for folder in runs if any(map(runs.get, folder.parents))]:
            if any(log_kind(path) != "events" for path in runs.pop(folder)):
                cure = "One folder is one run: move either, or choose with files=PATTERN."
                raise UserError(f"{folder} holds a run's logs, as does a folder above it. {cure}")
            self._skip("Event files within another run's folder", folder)
        return runs

    def _logged_run(self, folder: Path, logs: list[Path]) -> ImportedRun:
        notes, parts = self.notes, folder.relative_to(self.root).parts
        table = next((path for path in logs if log_kind(path) in ("progress", None)), logs[0])
        source = described(self.source, table, notes).model_copy(update={"source": self.root})
        names, source = with_config(folder, read_path(parts, source.layout), source, notes)
        run = read_logs(folder, [path for path in logs if path.name != "error.txt"], source, notes)
        if (record := folder / "run.json").is_file() and re.search(_CRASH, record.read_bytes()):
            run.status, run.basis = "failed", ""
        agent, env = name_run(names, source, run.env or None)
        if run.env not in ("", env):
            said = "The environment that a monitor file names was overruled by the path: {}."
            notes.add(said, f"{folder.resolve().name} ({run.env})")
        if source.layout is None and not names.config:
            said = "Each folder is one run, named after its path: {}. If that is wrong, set layout."
            notes.add(said, f"{agent} on {env}")
        # CleanRL names its seed, and the same seed at another time is not another run.
        seeded = not source.layout and re.fullmatch(r"(.+__.+__\d+)__\d{10}", folder.name)
        run.label = (seeded[1],) if seeded else parts
        return replace(run, agent=agent, env=env, origin=str(folder), config=names.config)

    def _table_runs(self, path: Path, batch: str | None) -> Iterator[ImportedRun]:
        source, notes = described(self.source, path, self.notes), self.notes
        if source.references and path != source.source and path.samefile(source.references):
            return
        if batch:
            said = "Files numbered in sequence were taken as further runs of one experiment: {}."
            notes.add(f"{said} If not, set layout=env or layout=agent.", path.name)
        stem = [] if source.run_config and not source.layout else [batch or files.stem(path)]
        parts = [*path.parent.relative_to(self.root).parts, *stem]
        names = read_path(parts, source.layout, bool(batch) or path.suffix == ".npy")
        names, source = with_config(path.parent, names, source, notes)
        grid = read_grid(path, source, notes)
        if not source.wide and {*map(role_of, grid.headers)} == {"env", "high", "low"}:
            if path != source.source:
                return self._skip("Reference scores, which references=PATH would use,", path)
            raise UserError(f"{path} holds no runs. Give it as {offer(references=str(path))}")
        pairs: dict[tuple[str, str], tuple[str, str]] = {}
        for run in runs_in_table(as_table(grid, source, names, notes, self.extra), self.extra):
            if (given := (run.agent, run.env)) not in pairs:
                pairs[given] = self._completed(*given, names, path)
            (run.agent, run.env), run.config = pairs[given], names.config
            run.label = (str(path), *run.label) if names.config else run.label
            yield run

    def _completed(self, agent: str, env: str, names: PathNames, path: Path) -> tuple[str, str]:
        """An agent and an environment, either of which a table may lack."""
        source = self.source.model_copy(update={"env": env or self.source.env})
        if not agent or names.config:
            found = name_run(names, source)
            return agent or found[0], env or found[1]
        unclaimed = [name for name in names.others if name != agent and not looks_like_agent(name)]
        from_path = names.env or "/".join(unclaimed) or UNNAMED_ENV
        if path != source.source and not (source.env or source.layout):
            self.notes.add("Environments were named after files: {}. For one, set env.", from_path)
        return agent, source.env or from_path

    def _rlberry_runs(self, series: list[Path]) -> Iterator[ImportedRun]:
        """`<experiment>/<agent>/<k>/stats_<series>.csv`, where the largest k is the latest."""
        settings = {"wide": "run", "returns": self.source.returns or "training"}
        source, notes = self.source.model_copy(update=settings), self.notes
        folders = sorted({p.parent.resolve() for p in series}, key=lambda f: (len(f.name), f.name))
        latest = {folder.parent if folder.name.isdigit() else folder: folder for folder in folders}
        for folder in set(folders) - set(latest.values()):
            notes.add("Earlier reruns were skipped: {}.", "/".join(folder.parts[-2:]))
        for home, folder in latest.items():
            path = folder / (f"stats_{source.tag}.csv" if source.tag else _RLBERRY)
            if not (path := source.source if source.source.is_file() else path).is_file():
                offered = ", ".join(sorted(p.stem[6:] for p in folder.glob("stats_*.csv")))
                raise UserError(f"{folder} has no {path.name}. Choose with tag=NAME: {offered}.")
            grid = read_grid(path, source, notes)
            grid.cells["episode"] = range(len(grid.cells))  # So even a single row is a curve.
            agent = (source.agent if len(latest) == 1 else None) or home.name
            for run in runs_in_table(as_table(grid, source, PathNames(), notes, ())):
                yield replace(run, agent=agent, env=source.env or home.parent.name or UNNAMED_ENV)


def _batches(tables: list[Path]) -> dict[Path, str]:
    """The common name of files such as walker1.csv, walker2.csv and walker3.csv."""
    series: dict[tuple[Path, str], dict[int, Path]] = {}
    for path in tables:
        if match := _NUMBERED.fullmatch(files.stem(path)):
            series.setdefault((path.parent, match[1].rstrip("-_ ")), {})[int(match[2])] = path
    whole = {key: s for key, s in series.items() if min(s) <= 1 < len(s) == max(s) - min(s) + 1}
    return {path: f"{name}_{k}" for (_, name), paths in whole.items() for k, path in paths.items()}
