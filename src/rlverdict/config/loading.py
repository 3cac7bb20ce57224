"""From an experiment file, the files that it names and `--params`, to an `Experiment`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.common.files import typed_path
from rlverdict.config import rlberry_files
from rlverdict.config.built_ins import built_in_name, own_spelling
from rlverdict.config.document import KWARG_GROUPS, PARAMS, Origin, Section, located, plain
from rlverdict.config.models import Experiment
from rlverdict.config.overrides import override
from rlverdict.config.yaml_file import read_yaml

YAML_SUFFIXES = (".yml", ".yaml")
MOST_PARENTS = 100
_HOLDS_ONLY_ANCHORS = ("_", "x-", ".")


def load_experiment(path: Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Every fault is a `UserError` that names the file, the line and the key."""
    reader = _Reader()
    document = reader.with_parents(path)
    # An inherited name would put two experiments' results in one folder.
    if "name" not in document or document.origins["name"].file != path:
        document.put("name", path.stem, Origin(path))
    try:
        # Overrides may reach into an included file, or name another file to include.
        for layer in ({}, overrides or {}):
            override(document, layer)
            reader.include_files(document)
            rlberry_files.translate(document)
        _settle_arguments(document)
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
            elif "agent_class" not in agents.child(name) and built_in_name(name):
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


def _find_published(document: Section) -> None:
    published = document.get("published") or []
    entries = published if isinstance(published, list) else [published]
    for index, entry in enumerate(entries):
        if isinstance(entry, str):
            entries[index] = entry = Section.at(document.origins["published"], source=entry)
        for key in ("source", "references"):
            if isinstance(entry, Section) and isinstance(entry.get(key), str):
                entry[key] = find_file(entry[key], entry.origins[key])
    if entries:
        document["published"] = entries
