"""Joining the stores of several output folders.

All is compared before anything is written. Records of inputs are then written before the work that
relies on them, and each run arrives by one rename, so a merge can be killed and repeated.
"""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from rlverdict.common.errors import UserError
from rlverdict.common.files import write_whole
from rlverdict.results.folder import ResultFolder
from rlverdict.store import agreement
from rlverdict.store.contents import Contents, RunCopy
from rlverdict.store.inventory import MERGED, alone_in, remove_whole
from rlverdict.store.records import MANIFEST, write_record
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import FINAL

_ARRIVING = ".arriving"


@dataclass
class Merged:
    added: int = 0
    """Runs, with those of tuning."""
    alike: int = 0
    unusable: int = 0
    conflicts: list[str] = field(default_factory=list)
    other_inputs: set[str] = field(default_factory=set)
    """What had another value for some runs, which are therefore kept beside the others."""
    retrained_in: set[Path] = field(default_factory=set)
    """The folders in which `retrain` has replaced runs that another folder still uses."""


def merge(sources: Sequence[Path], into: Path, keep_first: bool = False) -> Merged:
    """With conflicts nothing is written, unless `keep_first` says that `into`, and then the
    earlier source, wins."""
    for source in (source for source in sources if not RunStore.under(source).root.is_dir()):
        raise UserError(f"{source} holds no runs. Give the output_dir, which has 06_models in it.")
    others = [path for path in dict.fromkeys(map(Path.resolve, sources)) if path != into.resolve()]
    with alone_in(into, "merge"):
        plan = _Plan(RunStore.under(into))
        for source in others:
            plan.add(source)
        if keep_first or not plan.outcome.conflicts:
            plan.write()
            for source in others:
                _add_results(source, into)
    return plan.outcome


class _Plan:
    """The target as it will be."""

    def __init__(self, store: RunStore) -> None:
        self.store, self.outcome = store, Merged()
        self._folders: dict[PurePosixPath, Contents] = {}
        self._records_before: dict[PurePosixPath, dict[str, Any]] = {}
        self._files: dict[Path, bytes] = {}
        self._generations: dict[Path, dict[str, int]] = {store.root: _generations(store.root)}
        self._to_keep: dict[str, set[str]] = defaultdict(set)

    def add(self, output_dir: Path) -> None:
        source, new_names = RunStore.under(output_dir).root, {}
        for folder in _folders_in(source):
            if folder not in self._folders:
                self._folders[folder] = own = Contents.of(self.store.root, folder)
                self._records_before[folder] = dict(own.records)
            here, there = self._folders[folder], Contents.of(source, folder)
            names = here.add_versions(there, self.outcome.other_inputs.update)
            self.outcome.unusable += there.n_unusable
            for base, copies in there.runs.items():
                if ("", base) not in names:
                    self.outcome.unusable += len(copies)
                    continue
                new_names[f"{folder}/{base}"] = f"{folder}/{names['', base]}"
                for name, copy in copies.items():
                    scores = _renamed(copy.evaluations, base, names)
                    self._add_run(
                        here.runs[names["", base]], name, replace(copy, evaluations=scores)
                    )
            for name, journal in there.journals.items():
                if ("", name) in names:
                    self._add_study(here.journals, names["", name], journal)
        self._generations[source] = _generations(source)
        for file in source.glob("adopted/*.json"):
            if not (target := self.store.root / file.relative_to(source)).exists():
                self._files.setdefault(target, file.read_bytes())
        for name, folders in _planned(output_dir):
            bases = (folder.rpartition("/")[0] for folder in folders)
            self._to_keep[name].update(new_names[base] for base in bases if base in new_names)

    def _add_run(self, here: dict[str, RunCopy], name: str, copy: RunCopy) -> None:
        for other in here.values():
            if other.store != copy.store and (why := _difference(other, copy)):
                assert copy.manifest
                run = f"{copy.manifest.agent} on {copy.manifest.env}, run {copy.manifest.run}"
                run += f" of {copy.manifest.purpose}" * (copy.manifest.purpose != FINAL)
                self._conflict(run, other.store, copy.store, why)
                return
        known = here.get(name)
        if known is None or (not known.manifest and (copy.manifest or copy.steps > known.steps)):
            here[name] = copy
            self.outcome.added += known is None or known.store == self.store.root
        else:
            known.evaluations = copy.evaluations | known.evaluations
            self.outcome.alike += 1

    def _add_study(self, here: dict[str, Path], name: str, journal: Path) -> None:
        """The longer of two that agree as far as both go."""
        known = here.setdefault(name, journal)
        ours, theirs = _trials(known), _trials(journal)
        if any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys()):
            study = f"the tuning of {name.rpartition('-')[0]}"
            self._conflict(study, known.parents[1], journal.parents[1], "their trials differ")
        elif len(theirs) > len(ours):
            here[name] = journal

    def _conflict(self, what: str, first: Path, second: Path, why: str) -> None:
        self.outcome.conflicts.append(f"{what}, in {first.parent} and {second.parent}: {why}")

    def write(self) -> None:
        root = self.store.root
        shutil.rmtree(root / _ARRIVING, ignore_errors=True)
        for name, bases in self._to_keep.items():
            file = root / MERGED / f"{name}.json"
            known = json.loads(file.read_bytes())["run_folders"] if file.exists() else []
            write_whole(file, json.dumps({"run_folders": sorted(bases.union(known))}).encode())
        for file, content in (self._files | self._latest_generations()).items():
            write_whole(file, content)
        for folder, contents in self._folders.items():
            for name, record in contents.records.items():
                if record and record != self._records_before[folder].get(name):
                    write_record(root / folder / "inputs" / f"{name}.json", record)
            for base, copies in contents.runs.items():
                for name, copy in copies.items():
                    self._write_run(copy, root / folder / base / name)
            for name, journal in contents.journals.items():
                if journal != (target := root / folder / f"{name}.log"):
                    write_whole(target, journal.read_bytes())

    def _write_run(self, copy: RunCopy, target: Path) -> None:
        if copy.path != target:
            arriving = self.store.root / _ARRIVING

            def left_out(folder: str, names: list[str]) -> list[str]:
                return ["evaluations"] * (Path(folder) == copy.path)

            shutil.copytree(copy.path, arriving, symlinks=True, ignore=left_out)
            if copy.manifest is None:  # what it has finished since may have read more
                (arriving / MANIFEST).unlink(missing_ok=True)
            if target.exists():
                remove_whole(target, self.store)
            target.parent.mkdir(parents=True, exist_ok=True)
            arriving.rename(target)
        for name, file in copy.evaluations.items():
            if file != (own := target / "evaluations" / f"{name}.json"):
                write_whole(own, file.read_bytes())

    def _latest_generations(self) -> dict[Path, bytes]:
        latest: Counter[str] = Counter()
        for own in self._generations.values():
            latest |= Counter(own)
        in_use = {k: own for k, own in self._generations.items() if (k / "runs").is_dir()}
        for store, own in in_use.items():
            if any(n > other.get(key, 0) for other in in_use.values() for key, n in own.items()):
                self.outcome.retrained_in.add(store.parent)
        newer = latest - Counter(self._generations[self.store.root])
        return {self.store.root / "retrained" / key: b"%d" % latest[key] for key in newer}


def _folders_in(store: Path) -> Iterator[PurePosixPath]:
    for pattern in ("runs/*/*/", "trials/*/*/", "studies/"):
        for path in sorted(store.glob(pattern)):
            yield PurePosixPath(path.relative_to(store).as_posix())


def _renamed(
    evaluations: dict[str, Path], base: str, names: dict[tuple[str, str], str]
) -> dict[str, Path]:
    """Scores whose record is lost are left behind. Release 1's have none, and no `-` either."""
    return {
        names.get((base, name), name): file
        for name, file in evaluations.items()
        if (base, name) in names or "-" not in name
    }


def _difference(a: RunCopy, b: RunCopy) -> str | None:
    """Between two finished runs of which either could stand for the other."""
    first, second = a.manifest, b.manifest
    if not (first and second) or (first.until, first.budget) != (second.until, second.budget):
        return None
    shared = sorted(a.evaluations.keys() & b.evaluations.keys())
    scoring = (agreement.scoring_difference(a.evaluations[k], b.evaluations[k]) for k in shared)
    return next(filter(None, scoring), None) or agreement.training_difference(
        a.path, first, b.path, second
    )


def _trials(journal: Path) -> dict[object, object]:
    try:
        return agreement.trials_in(journal)
    except ValueError:
        raise UserError(f"the study {journal} is damaged. Delete it, and merge again.") from None


def _generations(store: Path) -> dict[str, int]:
    return {file.name: int(file.read_bytes()) for file in store.glob("retrained/*.json")}


def _planned(output_dir: Path) -> Iterator[tuple[str, list[str]]]:
    """Each experiment's runs, which `prune` must keep until a command has used them."""
    for path in output_dir.glob("05_model_input/*/plan.json"):
        try:
            yield path.parent.name, json.loads(path.read_bytes())["run_folders"]
        except (ValueError, KeyError):
            raise UserError(f"{path} is damaged. Delete it, and merge again.") from None
    for path in (RunStore.under(output_dir).root / MERGED).glob("*.json"):
        yield path.stem, [f"{base}/" for base in json.loads(path.read_bytes())["run_folders"]]


def _add_results(source: Path, into: Path) -> None:
    """As earlier results, since a verdict that someone has seen was a look at the data."""
    for path in sorted(source.glob("08_reporting/[!.]*/")):
        theirs, ours = ResultFolder(path), ResultFolder(into / "08_reporting" / path.name)
        known = {found.digest for each in (ours, *ours.history()) if (found := each.metadata())}
        for result in (*theirs.history(), theirs):
            if (metadata := result.metadata()) and metadata.digest not in known:
                known.add(metadata.digest)
                arriving = ours.path / "history" / _ARRIVING
                shutil.rmtree(arriving, ignore_errors=True)
                arriving.mkdir(parents=True)
                for part in result.files():
                    (shutil.copytree if part.is_dir() else shutil.copy2)(part, arriving / part.name)
                last = max((int(each.path.name) for each in ours.history()), default=0)
                arriving.rename(arriving.with_name(str(last + 1)))
