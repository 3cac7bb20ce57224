"""The user's code and data that a result's runs used."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlverdict.bundles.archive import Member
from rlverdict.bundles.places import Places
from rlverdict.config.models import Experiment
from rlverdict.store.code_digest import Sources
from rlverdict.store.fingerprint import Fingerprint, KeyFingerprint
from rlverdict.store.inputs.declared import declared_digests
from rlverdict.store.inputs.values import Input
from rlverdict.store.runs import Run
from rlverdict.store.user_code import with_packages

_PACKAGES = "packages"


@dataclass
class UsedFiles:
    members: dict[str, Member] = field(default_factory=dict)
    working_folder: str = "project"
    import_path: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def used_files(
    experiment: Experiment, runs: Sequence[Run], inputs: Iterable[Input], places: Places
) -> UsedFiles:
    used, project = UsedFiles(), runs[0].group.project
    modules = _modules(experiment, runs, places)
    files, listed = set(modules) | set(_declared(experiment, runs)), set[Path]()
    files |= {agent.zoo for agent in experiment.agents.values() if agent.zoo}
    for each in (each for each in inputs if each.kind in ("file", "folder") and each.digest):
        path = next(filter(Path.exists, project.paths(each)), None)
        if path and each.name.startswith("./"):
            places.add(Path.cwd(), "working_folder")
            used.working_folder = places.find(Path.cwd()) or "."
        (files if each.kind == "file" else listed).update(filter(None, [path]))
    for path in (path for folder in listed for path in folder.iterdir()):
        # Only the names in a folder that was listed count, so the files themselves stay behind.
        if (name := places.find(path)) and not path.name.startswith((".", "__pycache__")):
            used.members[name + "/" * path.is_dir()] = Member()
    for path in sorted(path for path in files if not places.is_program(path)):
        if name := places.find(path):
            used.members[name] = Member(path.read_bytes(), os.access(path, os.X_OK))
        else:
            used.left_out.append(path.name)
    code = [path for path in files if path.suffix == ".py"]
    entries = (Path(entry).absolute() for entry in sys.path)
    holding = (places.find(e) for e in entries if any(file.is_relative_to(e) for file in code))
    has_packages = any(name.startswith(f"{_PACKAGES}/") for name in used.members)
    used.import_path = [*dict.fromkeys(filter(None, holding)), *[_PACKAGES] * has_packages]
    folders = (used.working_folder, *map(places.find, (*experiment.folders, *listed)))
    used.members |= {f"{folder}/": Member() for folder in folders if folder}
    return used


def _modules(experiment: Experiment, runs: Sequence[Run], places: Places) -> list[Path]:
    """Those in the runs' keys, which their inputs do not repeat, and those that settings name."""
    named = Fingerprint()
    named.of(experiment)
    for group in {run.group for run in runs}:
        named.dotted_names |= group.identity.dotted_names | group.evaluation_identity.dotted_names
    code = Sources(named.dotted_names)
    files = {name: code.source_file(name) for name in sorted(with_packages(code.digests))}
    for top in {name.partition(".")[0] for name, file in files.items() if file}:
        for place in code.users_places(top):
            places.add(place, f"{_PACKAGES}/{place.name}")
    return list(filter(None, files.values()))


def _declared(experiment: Experiment, runs: Sequence[Run]) -> Iterator[Path]:
    settings = KeyFingerprint()
    settings.of([(group.recipe, group.evaluation) for group in {run.group for run in runs}])
    patterns = {pattern for pattern in settings.declared if not pattern.startswith("$")}
    for name in declared_digests(patterns, experiment.folders):
        yield next(p for base in (*experiment.folders, Path.cwd()) if (p := base / name).exists())
