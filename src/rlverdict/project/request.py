"""What the parameters of one Kedro command ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key, unknown_key
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel
from rlverdict.config.agent import Name
from rlverdict.config.common_mistakes import COMMON_MISTAKES, refuse_experiment_mistakes
from rlverdict.config.document import Section
from rlverdict.config.loading import YAML_SUFFIXES, load_experiment
from rlverdict.config.models import Experiment
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.config.options import RunOptions
from rlverdict.config.overrides import override
from rlverdict.config.source import Source
from rlverdict.results.folder import ResultFolder
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import from_json

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_NOT_IN_A_MODEL = ("experiment", "n_episodes", "retrain", "spec", "fit", "tune")
_LAYERS_BY_EXPERIMENT = ("05_model_input", "06_models/fitted", "07_model_output", "08_reporting")
# Users' own nodes may have parameters of these names.
_ONLY_WITH_A_SOURCE = ("frame_skip", "run_config", "runs_in_sequence")


class Rescoring(FrozenModel):
    """The parameters of the `evaluate` pipeline."""

    at: int | None = Field(None, ge=1)
    """Score the policy or checkpoint stored after this many steps or episodes."""
    gif: bool = False
    """Save an episode of each agent under `videos/`."""


class Outside(FrozenModel):
    """The parameters of the `analyse` pipeline, beside those of its source."""

    name: Name
    description: str = ""
    statistics: StatisticsSettings = StatisticsSettings()


@dataclass(frozen=True)
class Request:
    options: RunOptions
    subject: Experiment | Outside
    source: Source | None = None
    rescoring: Rescoring = Rescoring()  # noqa: RUF009  (frozen)
    retrain: tuple[str, ...] = ()
    """The agents and environments, or `all`, whose stored runs are not to be reused."""

    @property
    def offpolicy(self) -> OffPolicySpec | None:
        return self.subject.offpolicy if isinstance(self.subject, Experiment) else None

    @property
    def result_folder(self) -> ResultFolder:
        return ResultFolder.of(self.options.output_dir, self.subject.name)


def read_request(
    parameters: Mapping[str, Any], experiment_folders: Sequence[Path], project: Path
) -> Request:
    rest = {str(key): value for key, value in parameters.items()}
    try:
        options = _in_project(RunOptions.parse(_take(rest, RunOptions)), project)
        named = rest.pop("experiment", None)
        if "source" in rest:
            return _outside_request(rest, options)
        rescoring = Rescoring.parse(_take(rest, Rescoring))
        retrain = _names(rest.pop("retrain", None))
        refuse_experiment_mistakes(rest)
        _refuse_unknown(rest, Experiment, Rescoring, also=("n_episodes", "source", "retrain"))
        file = _experiment_file(named, experiment_folders)
    except SettingError as error:
        raise UserError(f"--params: {error}") from None
    return Request(options, load_experiment(file, rest), rescoring=rescoring, retrain=retrain)


def is_foreign(key: str, has_source: bool) -> bool:
    """Whether a parameter is none of ours, nor a likely mistake for one."""
    models = (Experiment, RunOptions, Rescoring, Source, StatisticsSettings)
    ours = [*_NOT_IN_A_MODEL, *COMMON_MISTAKES, *(key for m in models for key in _keys(m))]
    ours = [name for name in ours if has_source or name not in _ONLY_WITH_A_SOURCE]
    return not get_close_matches(str(key), ours, cutoff=0.85)


def _names(given: Any) -> tuple[str, ...]:
    """One name, or a list of them: `[a;b]` on the command line, where commas part the keys."""
    if isinstance(given, bool | Mapping):
        raise SettingError(("retrain",), "give the name of an agent or an environment, or all.")
    if isinstance(given, list):
        return tuple(name.strip() for each in given for name in str(each).split(";"))
    return () if given is None else (str(given),)


def _outside_request(parameters: dict[str, Any], options: RunOptions) -> Request:
    from rlverdict.importers.own_results import own_statistics

    _refuse_unknown(parameters, Source, Outside)
    if parameters["source"] in (None, ""):
        raise SettingError(("source",), "give the path of a table or of a folder of logs.")
    source = Source.parse(_take(parameters, Source))
    stem = Path(source.source.resolve().name.removesuffix(".gz"))
    name = stem.name if source.source.is_dir() else stem.stem
    # The analysis of one of our results must not take that result's place.
    folder = ResultFolder.of(options.output_dir, name).path
    work = (options.output_dir / layer / folder.name for layer in _LAYERS_BY_EXPERIMENT)
    name += "_analysed" * any(map(source.source.resolve().is_relative_to, work))
    name = parameters.pop("name", name)
    about = Section()
    override(about, {"name": name, **parameters})
    outside = Outside.parse(about)
    given = outside.statistics.model_dump(exclude_unset=True)
    with under_key("statistics"):
        statistics = StatisticsSettings.parse(from_json(own_statistics(source)) | given)
    return Request(options, outside.model_copy(update={"statistics": statistics}), source)


def _keys(model: type[FrozenModel]) -> list[str]:
    return [*model.model_fields, *model.other_spellings]


def _take(parameters: dict[str, Any], model: type[FrozenModel]) -> dict[str, Any]:
    return {key: parameters.pop(key) for key in _keys(model) if key in parameters}


def _refuse_unknown(
    parameters: Mapping[str, Any], *models: type[FrozenModel], also: Sequence[str] = ()
) -> None:
    known = [*also, "experiment", *_keys(RunOptions), *(key for m in models for key in _keys(m))]
    for key in (key for key in parameters if key not in known):
        if key in StatisticsSettings.model_fields:
            raise SettingError((key,), f"unknown key. Did you mean 'statistics.{key}'?")
        if key in _keys(Source):
            raise SettingError((key,), "belongs to the analyse pipeline, with source=PATH.")
        if key in (*_keys(Experiment), *_keys(Rescoring), "retrain"):
            raise SettingError((key,), "has no meaning beside `source`, which trains nothing.")
        raise unknown_key(key, known)


def _in_project(options: RunOptions, project: Path) -> RunOptions:
    folder = (project / options.output_dir).resolve()
    if set("{}") & set(str(folder)):
        raise SettingError(("output_dir",), "Kedro's catalog cannot use a path with { or }.")
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise SettingError(("output_dir",), f"{blocker} is a file; choose a folder.")
    return options.model_copy(update={"output_dir": folder})


def _experiment_file(name: Any, folders: Sequence[Path]) -> Path:
    """A path, or the name of a file in an `experiments` folder of the configuration."""
    if isinstance(name, Mapping):
        raise SettingError(("experiment",), "its keys need no prefix: write n_fit=20.")
    written = typed_path("" if name is None else str(name))
    if written.suffix.lower() in _TABLE_SUFFIXES:
        cure = f"To analyse it: --pipeline=analyse --params source={name}"
        raise SettingError(("experiment",), f"this is a table, not a YAML file. {cure}")
    spellings = [*(f"{written}{suffix}" for suffix in YAML_SUFFIXES), str(written)]
    for spelling, folder in product(spellings, [Path(), *folders]):
        if (folder / spelling).is_file():
            return folder / spelling
    is_path = bool(written.suffix) or len(written.parts) > 1
    nearby = written.parent.glob("*") if is_path else ()
    inside = [] if written.is_absolute() else [folder / written.parent for folder in folders]
    named = (p for folder in inside for p in folder.glob("*"))
    names = [str(p) for p in nearby if p.suffix in YAML_SUFFIXES]
    names += [(written.parent / p.stem).as_posix() for p in named if p.suffix in YAML_SUFFIXES]
    problem = f"there is no experiment '{name or ''}'. {did_you_mean(str(written), names)}"
    raise SettingError(("experiment",), problem.strip())
