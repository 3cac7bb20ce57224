"""Packing a stored result. It trains nothing, and changes nothing in `output_dir`."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlverdict.bundles.anonymity import Anonymity, leave_out_errors
from rlverdict.bundles.archive import (
    BUNDLE,
    EXPERIMENT,
    RESULT_FOLDER,
    Bundle,
    Member,
    write_archive,
)
from rlverdict.bundles.judging import StoredResult, read_csv
from rlverdict.bundles.places import Places, with_texts
from rlverdict.bundles.used_files import used_files
from rlverdict.common.errors import UserError
from rlverdict.common.names import slug
from rlverdict.config.options import RunOptions
from rlverdict.datasets.figures import FiguresDataset
from rlverdict.engine.jobs.job import RECIPE_PICKLE
from rlverdict.engine.reasons import have_changed
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.documents import Json
from rlverdict.pipelines.reporting.nodes import draw_figures, write_report
from rlverdict.pipelines.training.planner import planner_of, runs_in
from rlverdict.results.folder import REPORT, RESULT, ResultFolder
from rlverdict.results.metadata import ResultMetadata
from rlverdict.results.tables import COLUMNS
from rlverdict.store.hardware import recorded_hardware
from rlverdict.store.inputs.values import Project
from rlverdict.store.records import MANIFEST, sealed
from rlverdict.store.run_store import StoredRun
from rlverdict.store.runs import Run

Stored = list[tuple[Run, StoredRun]]

_OF_A_CHOICE = ("agent", "env", "search", "chosen", "pickled")
_OF_A_LOOK = {
    "experiment": {"statistics", "n_fit"},
    "envs": True,
    "run_folders": True,
    "imported_scores": True,
}
_NOT_ON_AN_INDEX = ("python", "machine", "rlverdict")


def export(
    output_dir: Path, name: str, to: Path, with_policies: bool = False, is_blind: bool = True
) -> tuple[dict[str, Member], Bundle]:
    result = ResultFolder.of(output_dir, name)
    record = result.metadata()
    assert record is not None
    if record.experiment.get("offpolicy"):
        raise UserError(f"{name} is an off-policy study, which cannot be exported.")
    fields: dict[str, Any] = {}
    members: dict[str, Member] = {}
    stored: Stored = []
    places, variables = Places(Path.cwd()), set()
    if record.run_folders:
        with Scheduler(RunOptions(output_dir=output_dir), may_train=False) as scheduler:
            plan, runs, stored = _runs_behind(result, record, scheduler)
            experiment = planner_of(plan["experiment"], scheduler).experiment
        places = Places(Project.around(experiment.folders).root)
        for folder in experiment.folders:
            places.add(folder, f"folders/{len(places.known)}")
        chosen = [{k: study[k] for k in _OF_A_CHOICE if k in study} for study in plan["tuning"]]
        spec = plan["experiment"] | {"statistics": record.experiment["statistics"]}
        spec, chosen = places.relocated([spec, chosen])
        inputs = {each for run in runs for each in run.known_inputs}
        used = used_files(experiment, runs, inputs, places)
        variables = {each.name for each in inputs if each.kind == "variable" and each.digest}
        for source in (name for run in runs for name in run.group.identity.sources.items()):
            if source[0].startswith("the variable ") and source[1]:
                variables.add(source[0].removeprefix("the variable "))
        members = used.members | {EXPERIMENT: _json(spec)}
        fields = {"n_fit": plan["n_fit"], "tuning": chosen, "left_out": used.left_out}
        fields |= {"working_folder": used.working_folder, "import_path": used.import_path}
    anonymity = Anonymity(places, variables, members.get(EXPERIMENT, Member()).data.decode())
    for label in [agent.name for agent in record.agents] + [env.name for env in record.envs]:
        if anonymity.cleaned(label) != label:
            cure = "Rename it, or make the paths in its `grid` relative, and run again."
            raise UserError(f"the name '{label}' could identify you. {cure}")
    looks = (each.metadata() for each in result.history())
    earlier = [each.model_dump(mode="json", include=_OF_A_LOOK) for each in looks if each]  # type: ignore[arg-type]
    bundle = Bundle(
        **fields,
        versions=_values((each.manifest.versions for _, each in stored), record.versions),
        hardware=_values(recorded_hardware(each.path) for _, each in stored),
        variables=sorted(variables),
        earlier_results=with_texts(earlier, anonymity.cleaned),
    )
    members[BUNDLE] = _json(bundle.model_dump(mode="json"))
    members["requirements.txt"] = Member("".join(_requirements(bundle.versions)).encode())
    if with_policies:
        members |= dict(_policies(stored, anonymity))
    if is_blind:
        _refuse_leaks(members, anonymity)
    drawn = dict(_result(result, record, bundle, anonymity, is_blind))
    if is_blind:
        _refuse_leaks(drawn, anonymity, only_paths=True)
    write_archive(to, members | drawn)
    return members | drawn, bundle


def _runs_behind(
    result: ResultFolder, record: ResultMetadata, scheduler: Scheduler
) -> tuple[Json, list[Run], Stored]:
    """Refuses unless the files that are here now are those that the runs used."""
    path = scheduler.options.output_dir / "05_model_input" / result.path.name / "plan.json"
    cure = "Run the experiment again, or undo the change, and then export it."
    try:
        plan = json.loads(path.read_bytes())
        then, now = (
            {**each, "statistics": None} for each in (record.experiment, plan["experiment"])
        )
    except (OSError, ValueError, KeyError):
        raise UserError(f"{path} is damaged or missing. {cure}") from None
    if any(now.get(key) != value for key, value in then.items()):
        raise UserError(f"a later command gave {record.name} other settings. {cure}")
    runs = runs_in(plan, scheduler)
    failed = {(each.agent, each.env, each.run) for each in record.failures}
    used, stored = {folder.rpartition("/")[0] for folder in record.run_folders}, []
    for run in runs:
        found = scheduler.find(run)
        is_scored = (run.group.agent, run.group.env, run.index) in failed or (
            found and found.scores(run)
        )
        if str(run.base_folder) not in used or not is_scored:
            changed = [
                name for each in (run.training, run.scoring) if each for name in each.changed
            ]
            cause = have_changed(changed) if changed else "its code or the store has changed"
            raise UserError(f"{run} is no longer what the result shows: {cause}. {cure}")
        if found:
            stored.append((run, found))
    return plan, runs, stored


def _result(
    result: ResultFolder,
    record: ResultMetadata,
    bundle: Bundle,
    anonymity: Anonymity,
    is_blind: bool,
) -> Iterator[tuple[str, Member]]:
    """The tables as they are. The page and the figures are made anew, from the cleaned record."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for part in result.files():
            if part.suffix in (".csv", ".tex", ".md", ".parquet"):
                shutil.copyfile(part, folder / part.name)
        # A search finds the repository of a commit.
        content = record.model_copy(update={"git_commit": None}).model_dump(mode="json")
        content = with_texts(content, anonymity.cleaned)
        if is_blind:
            leave_out_errors(content)
        (folder / RESULT).write_bytes(_json(content).data)
        # A user may be called `max` or `low`. A table that says no more than the cleaned record
        # does is left alone, since cleaning would only break it.
        scores = read_csv(folder / "scores.csv")
        labels = "\n".join({*scores["agent"], *scores["env"]})
        if {*scores} - {*COLUMNS["scores"], "search"} or anonymity.cleaned(labels) != labels:
            _clean(folder / "scores.csv", anonymity)
        copy = StoredResult(folder, bundle.earlier_results)
        recomputed = copy.recomputed()
        for path in [*folder.glob("*.csv"), *folder.glob("table.*")]:
            if path.stem != "scores" and path.read_bytes().decode() != recomputed.get(path.name):
                _clean(path, anonymity)
        charts, figures = draw_figures(copy.judged[0], copy.document, *copy.tables)
        (drawn := FiguresDataset(str(folder / "figures"))).save(figures)
        page = write_report(copy.judged[0], charts, drawn.load(), copy.document, *copy.tables)[0]
        (folder / REPORT).write_bytes(page.encode())
        for path in filter(Path.is_file, folder.rglob("[!.]*")):
            yield (
                f"{RESULT_FOLDER}/{path.relative_to(folder).as_posix()}",
                Member(path.read_bytes()),
            )


def _clean(path: Path, anonymity: Anonymity) -> None:
    path.write_bytes(anonymity.cleaned(path.read_bytes().decode()).encode())


def _policies(stored: Stored, anonymity: Anonymity) -> Iterator[tuple[str, Member]]:
    """Each run's final one, in a folder that `FittedAgents` opens. A script stores none."""
    for run, each in ((run, each) for run, each in stored if each.manifest.policies):
        manifest, group = each.manifest, run.group
        folder = f"policies/{slug(group.agent)}/{slug(group.task)}/{run.index}"
        names = [*manifest.policies[-1].files, *{RECIPE_PICKLE} & manifest.checksums.keys()]
        kept: Json = {"policies": manifest.policies[-1:], "sources": {}, "warnings": []}
        kept["checksums"] = {name: manifest.checksums[name] for name in names}
        content = with_texts(manifest.model_copy(update=kept).model_dump(), anonymity.cleaned)
        yield f"{folder}/{MANIFEST}", Member(sealed(type(manifest)(**content)))
        yield from ((f"{folder}/{name}", Member((each.path / name).read_bytes())) for name in names)


def _values(found: Iterable[Mapping[str, str]], others: Mapping[str, str] = {}) -> dict[str, Any]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for name, value in (item for each in found for item in each.items()):
        values[name][value] = None
    known = {name: [value] for name, value in others.items()} | {k: [*v] for k, v in values.items()}
    return {name: known[name] for name in sorted(known) if not _is_users_package(name)}


def _is_users_package(name: str) -> bool:
    """Its code is in the bundle, and its name would be another's on an index."""
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "{}")
        return name != "rlverdict" and bool({"dir_info", "vcs_info"} & origin.keys())
    return False


def _requirements(versions: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A build's label, as in `2.6.0+cpu`, is known only to the index that it came from."""
    for name, (version, *others) in versions.items():
        public, _, build = version.partition("+")
        notes = [f"the {build} build"] * bool(build) + [f"some runs had {each}" for each in others]
        line = f"# {name} {version}" if name in _NOT_ON_AN_INDEX else f"{name}=={public}"
        yield line + f"  # {'; '.join(notes)}" * bool(notes) + "\n"


def _refuse_leaks(
    members: Mapping[str, Member], anonymity: Anonymity, only_paths: bool = False
) -> None:
    leaks = [
        f"\n  {name} holds {leak}"
        for name, member in members.items()
        if (leak := anonymity.leak_in(name.encode() + b"\n" + member.data, only_paths))
    ]
    if leaks:
        raise UserError(
            f"nothing was written, since the bundle could identify you:{''.join(leaks[:20])}\n"
            "Remove these and run the experiment again, or add --not-blind."
        )


def _json(content: Any) -> Member:
    return Member(json.dumps(content, indent=1, ensure_ascii=False).encode())
