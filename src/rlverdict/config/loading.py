"""From an experiment file, the files that it names and `--params`, to an `Experiment`."""

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.common.files import typed_path
from rlverdict.common.installation import shipped_baselines
from rlverdict.config import rlberry_files
from rlverdict.config.built_ins import built_in_name, own_spelling
from rlverdict.config.document import KWARG_GROUPS, PARAMS, Origin, Section, located, plain
from rlverdict.config.environment import EnvSpec
from rlverdict.config.models import Experiment
from rlverdict.config.overrides import override
from rlverdict.config.suites import bare_name, suite_named
from rlverdict.config.yaml_file import read_yaml

YAML_SUFFIXES = (".yml", ".yaml")
MOST_PARENTS = 100
_NAME_AN_ENV = {"id", "constructor", "base_config"}
_HOLDS_ONLY_ANCHORS = ("_", "x-", ".")


def load_experiment(path: Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Every fault is a `UserError` that names the file, the line and the key."""
    reader = _Reader()
    document = reader.with_parents(path)
    # An inherited name would put two experiments' results in one folder.
    if "name" not in document or document.origins["name"].file != path:
        document.put("name", path.stem, Origin(path))
    try:
        suite = _SuiteBeneath.named_in(document, overrides or {})
        # Overrides may reach into an included file, or name another file to include.
        for layer in ({}, overrides or {}):
            override(document, layer)
            if suite:
                suite.expand(document)
            reader.include_files(document)
            rlberry_files.translate(document)
        if suite:
            suite.complete(document)
        _settle_arguments(document)
        _find_agents_files(document, path)
        _find_published(document)
        experiment = Experiment.parse(plain(document))
    except SettingError as error:
        raise located(error, document, path) from None
    experiment.remember_files(path, document, tuple(reader.folders))
    return experiment


def find_file(name: Any, origin: Origin) -> Path:
    """A path is relative to the file that names it, then to the current folder."""
    if not isinstance(name, str) or not name.strip():
        raise UserError(f"{origin}: expected the path of one file, but found {name!r}.")
    written = typed_path(name.replace("\\", "/"))
    places = [written]
    if origin.file:
        # rlberry's files give `examples/demo/room.yaml` from inside `examples/demo`.
        above = [
            up.parent for up in origin.file.resolve().parents if (up.name,) == written.parts[:1]
        ]
        places = [folder / written for folder in (origin.file.parent, Path(), *above)]
    alike: list[str] = []
    with suppress(OSError):  # a name that is too long to exist
        if found := next(filter(Path.exists, places), None):
            return found
        suffixes = YAML_SUFFIXES if _names_a_file(name) else (written.suffix,)
        alike = [p.name for at in places for p in at.parent.glob("*") if p.suffix in suffixes]
    hint = did_you_mean(written.name, alike) or "Paths start from the folder of this file."
    raise UserError(f"{origin}: there is no file '{name}'. {hint}")


class _Reader:
    def __init__(self) -> None:
        self.folders: dict[Path, None] = {}

    def with_parents(self, path: Path) -> Section:
        return self._inherit(self._read(path), (path.resolve(),))

    def include_files(self, document: Section) -> None:
        for key in ("agents", "envs"):
            if isinstance(document.get(key), list):
                document[key] = _named(key, document[key], document.origins[key])
        envs, agents = document.child("envs"), document.child("agents")
        for name in envs:
            self._include(envs, name)
        for name in agents:
            self._include(agents, name)
            origin = agents.origins[name]
            if agents[name] is None or isinstance(agents[name], str):
                agents[name] = Section.at(origin, agent_class=agents[name] or name)
            elif not {"agent_class", "command"} & {*agents.child(name)} and built_in_name(name):
                agents.child(name).put("agent_class", name, origin)
        for owner in (document, *envs.children().values(), *agents.children().values()):
            for key in ("train_env", "eval_env"):
                if key in owner:
                    self._include(owner, key)

    def _include(self, section: Section, key: str) -> None:
        value = section[key]
        if _names_a_file(value):
            section[key] = self.with_parents(find_file(value, section.origins[key]))
        elif isinstance(value, Section):
            section[key] = self._inherit(value, ())

    def _inherit(self, child: Section, seen: tuple[Path, ...]) -> Section:
        parent_name = child.pop("base_config", None)
        if parent_name is None:
            return child
        origin = child.origins["base_config"]
        path = find_file(parent_name, origin)
        if path.resolve() in seen:
            raise UserError(f"{origin}: base_config leads back to {path}. Break the circle.")
        if len(seen) > MOST_PARENTS:
            raise UserError(f"{origin}: base_config goes over {MOST_PARENTS} files deep.")
        return _merged(self._inherit(self._read(path), (*seen, path.resolve())), child)

    def _read(self, path: Path) -> Section:
        self.folders[path.resolve().parent] = None
        section = read_yaml(path)
        for key in [key for key in section if str(key).startswith(_HOLDS_ONLY_ANCHORS)]:
            del section[key]
        return section


class _SuiteBeneath:
    """A standard suite, beneath the experiment's own keys."""

    def __init__(self, name: Any, origin: Origin) -> None:
        self.suite, self.origin = suite_named(name), origin
        self.tasks = Section.of({id: self.suite.task(id) for id in self.suite.ids}, origin)
        self.chosen = list(self.tasks)
        self.ids = {bare_name(id).casefold(): id for id in self.tasks}

    @classmethod
    def named_in(cls, document: Section, overrides: Mapping[str, Any]) -> "_SuiteBeneath | None":
        if "suite" in overrides:
            override(document, {"suite": overrides["suite"]})
        name = document.get("suite")
        return None if name is None else cls(name, document.origins["suite"])

    def expand(self, document: Section) -> None:
        """Lay `envs` over the tasks. A list chooses among them, and a mapping changes them."""
        origin, given = document.origins.get("envs", self.origin), document.get("envs") or Section()
        if not isinstance(given, Section):
            given = _named("envs", given if isinstance(given, list) else [given], origin)
            self.chosen = []
        for_all = given.pop("all", None)
        for id in self.suite.ids if for_all else ():
            self._change(id, copy.deepcopy(for_all), origin)
        for key, value in given.items():
            name = self._id_of(key)
            is_incomplete = isinstance(value, Section) and not _NAME_AN_ENV & {*value}
            is_short_name = value == key and str(key).isidentifier()
            if name not in self.tasks and (value is None or is_incomplete or is_short_name):
                names = list(map(bare_name, self.suite.ids))
                hint = did_you_mean(str(key), names) or f"Choose from: {', '.join(names)}."
                raise SettingError(("envs", key), f"the suite has no such task. {hint}")
            if value is None:
                self.chosen = [other for other in self.chosen if other != name]
                continue
            if name not in self.tasks or value != key:
                self._change(name, value, given.origins[key])
            self.chosen += [name] * (name not in self.chosen)
        document.put("envs", Section(), origin)
        for name in self.chosen:
            document["envs"].put(name, self.tasks[name], self.tasks.origins[name])

    def complete(self, document: Section) -> None:
        """Add what depends on all the overrides."""
        if document.get("train_env") is not None:
            problem = "a suite brings its own environments. To choose among them, write envs: […]."
            raise SettingError(("train_env",), problem)
        standard = {"budget": {"steps": self.suite.steps}, "n_sim": self.suite.n_sim}
        for key in standard.keys() - document.keys():
            document.put(key, Section.of(standard[key], self.origin), self.origin)
        for agent in document.child("agents").children().values():
            per_env = agent.child("per_env")
            for key in [key for key in per_env if self._id_of(key) not in per_env]:
                per_env.put(self._id_of(key), per_env.pop(key), per_env.origins[key])
        if self.suite.scoring_wrapper is None or document.get("eval_env"):
            return
        for name, task in document["envs"].children().items():
            wrappers = task.get("wrappers") or []
            if name in self.suite.ids and "eval_env" not in task and isinstance(wrappers, list):
                scored = {k: v for k, v in plain(task).items() if k in EnvSpec.model_fields}
                scored["wrappers"] = [*plain(wrappers), self.suite.scoring_wrapper]
                task.put("eval_env", Section.of(scored, self.origin), self.origin)

    def _id_of(self, key: Any) -> Any:
        return self.ids.get(str(key).casefold(), key)

    def _change(self, name: str, value: Any, origin: Origin) -> None:
        old = self.tasks.get(name)
        if value is old:
            return
        if isinstance(old, Section) and isinstance(value, str) and not _names_a_file(value):
            value = Section.at(origin, id=value)
        is_change = isinstance(value, Section) and not {"constructor", "base_config"} & {*value}
        is_merged = is_change and isinstance(old, Section)
        self.tasks.put(name, _merged(old, value) if is_merged else value, origin)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(YAML_SUFFIXES)


def _named(key: str, entries: list[Any], origin: Origin) -> Section:
    """A list of files, ids or built-in names as a mapping; a file is named after its stem."""
    named = Section()
    for entry in entries:
        if isinstance(entry, Section) and len(entry) == 1 and not {"agent_class", "id"} & {*entry}:
            [(name, value)] = entry.items()
        elif isinstance(entry, str):
            stem = Path(entry.replace("\\", "/")).stem
            name, value = stem if _names_a_file(entry) else entry, entry
        else:
            raise UserError(f"{origin}: {key}: give each entry a name, as in `{key}: {{a: …}}`.")
        if name in named:
            raise UserError(f"{origin}: {key}: two entries are named '{name}'. Rename one.")
        named.put(name, value, entry.origins[name] if isinstance(entry, Section) else origin)
    return named


def _merged(parent: Section, child: Section) -> Section:
    for key, value in child.items():
        # A budget has one unit, so a child's replaces its parent's.
        is_merged = isinstance(parent.get(key), Section) and key != "budget"
        if is_merged and value is None and str(key).endswith("_kwargs"):
            continue  # a heading with nothing under it
        if is_merged and isinstance(value, Section):
            value = _merged(parent[key], value)
        parent.put(key, value, child.origins[key])
    return parent


def _settle_arguments(document: Section) -> None:
    """Of an argument's spellings, keep the one given last; refuse `--params` that do nothing."""
    for name, agent in document.child("agents").children().items():
        cls = agent.get("agent_class")
        for group in KWARG_GROUPS:
            arguments = agent.child(group)
            latest = {own_spelling(cls, key): origin for key, origin in arguments.origins.items()}
            stronger = {f"global_{group}": document.child(f"global_{group}")}
            if group == "init_kwargs":
                stronger[f"agents.{name}.grid"] = agent.child("grid")
            winners = {own_spelling(cls, k): f"{at}.{k}" for at, s in stronger.items() for k in s}
            for key in list(arguments):
                own, origin = own_spelling(cls, key), arguments.origins[key]
                if origin.file != latest[own].file:
                    del arguments[key]
                elif origin == PARAMS and own in winners:
                    problem = f"{winners[own]} overrides it. Set that instead."
                    raise UserError(f"{origin}: agents.{name}.{group}.{key}: {problem}")


def _find_agents_files(document: Section, experiment_file: Path) -> None:
    for agent in document.child("agents").children().values():
        for key in ("zoo", "folder"):
            if agent.get(key) is not None:
                agent[key] = find_file(agent[key], agent.origins[key]).resolve()
        if "command" in agent and agent.get("folder") is None:
            origin = agent.origins["command"]
            agent.put("folder", (origin.file or experiment_file).resolve().parent, origin)


def _find_published(document: Section) -> None:
    published = document.get("published") or []
    entries = published if isinstance(published, list) else [published]
    for index, entry in enumerate(entries):
        if isinstance(entry, str):
            entries[index] = entry = Section.at(document.origins["published"], source=entry)
        for key in ("source", "references"):
            if isinstance(entry, Section) and isinstance(entry.get(key), str):
                find = _find_results if key == "source" else find_file
                entry[key] = find(entry[key], entry.origins[key])
    if entries:
        document["published"] = entries


def _find_results(name: str, origin: Origin) -> Path:
    """A path or, failing that, the name of a baseline that ships with the package."""
    try:
        return find_file(name, origin)
    except UserError:
        if not re.fullmatch(r"(published/)?\w+", name):
            raise
    name, folder = name.removeprefix("published/"), shipped_baselines()
    tables = {path.stem: path for path in folder.glob("*.csv")}
    if name in tables:
        return tables[name]
    if (folder / f"{name}.yml").is_file():
        cure = f"Run experiment=published/{name}, and give the folder of its result."
        raise UserError(f"{origin}: no scores of '{name}' ship with this release. {cure}")
    hint = did_you_mean(name, tables)
    raise UserError(f"{origin}: there is no file or shipped baseline '{name}'. {hint}".strip())
