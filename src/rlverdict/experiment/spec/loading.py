"""From an experiment file, the files that it names and `--params`, to an `Experiment`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.common.numbers import unquote_numbers
from rlverdict.experiment.spec.models import Experiment, located
from rlverdict.experiment.spec.yaml_file import Origin, Section, read_yaml

YAML_SUFFIXES = (".yml", ".yaml")
_MOST_PARENTS = 100


def load_experiment(path: Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Every fault is a `UserError` that names the file, the line and the key."""
    reader = _Reader()
    document = reader.with_parents(path)
    # Overrides may reach into an included file, or name another file to include.
    reader.include_files(document)
    _override(document, overrides or {})
    reader.include_files(document)
    _tidy(document, path)
    try:
        experiment = Experiment.parse(document)
    except SettingError as error:
        raise located(error, document, path) from None
    experiment.remember_files(path, document, tuple(reader.folders))
    return experiment


def find_file(name: str, origin: Origin) -> Path:
    """A path is relative to the file that names it, then to the current folder."""
    written = Path(name.strip().replace("\\", "/")).expanduser()
    places = [origin.file.parent / written, written] if origin.file else [written]
    for place in places:
        if place.exists():
            return place
    beside = [entry.name for place in places for entry in place.parent.glob("*.*")]
    hint = did_you_mean(written.name, beside)
    raise UserError(f"{origin}: there is no file '{name}'. {hint}".strip())


class _Reader:
    def __init__(self) -> None:
        self.folders: dict[Path, None] = {}

    def with_parents(self, path: Path) -> Section:
        return self._inherit(self._read(path), (path.resolve(),))

    def include_files(self, document: Section) -> None:
        for key in ("agents", "envs"):
            if isinstance(document.get(key), list):
                document[key] = _named(key, document[key], document.origins[key])
        self._include_envs(document)
        for envs in _sections(document, "envs"):
            for name in envs:
                self._include(envs, name)
            for task in _sections(envs, *envs):
                self._include_envs(task)
        for agents in _sections(document, "agents"):
            for name in agents:
                self._include(agents, name)
                if agents[name] is None or isinstance(agents[name], str):
                    agents[name] = _section(agents.origins[name], agent_class=agents[name] or name)
            for agent in _sections(agents, *agents):
                self._include_envs(agent)

    def _include_envs(self, section: Section) -> None:
        for key in ("train_env", "eval_env"):
            if key in section:
                self._include(section, key)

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
        path = find_file(str(parent_name), origin)
        if path.resolve() in seen or len(seen) > _MOST_PARENTS:
            raise UserError(f"{origin}: base_config leads back to {path}. Break the circle.")
        return _merged(self._inherit(self._read(path), (*seen, path.resolve())), child)

    def _read(self, path: Path) -> Section:
        self.folders[path.resolve().parent] = None
        return read_yaml(path)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(YAML_SUFFIXES)


def _section(origin: Origin, **values: Any) -> Section:
    section = Section()
    for key, value in values.items():
        section.put(key, value, origin)
    return section


def _sections(parent: Section, *keys: Any) -> list[Section]:
    return [parent[key] for key in keys if isinstance(parent.get(key), Section)]


def _named(key: str, entries: list[Any], origin: Origin) -> Section:
    """A list of files, ids or built-in names as a mapping; a file is named after its stem."""
    named = Section()
    for entry in entries:
        if isinstance(entry, Section) and len(entry) == 1 and "agent_class" not in entry:
            [(name, value)] = entry.items()
        elif isinstance(entry, str):
            stem = Path(entry.replace("\\", "/")).stem
            name, value = stem if _names_a_file(entry) else entry, entry
        else:
            raise UserError(f"{origin}: {key}: give each entry a name, as in `{key}: {{a: …}}`.")
        if name in named:
            raise UserError(f"{origin}: {key}: two entries are named '{name}'. Rename one.")
        named.put(name, value, origin)
    return named


def _merged(parent: Section, child: Section) -> Section:
    for key, value in child.items():
        # A budget has one unit, so a child's replaces its parent's.
        if isinstance(value, Section) and isinstance(parent.get(key), Section) and key != "budget":
            value = _merged(parent[key], value)
        parent.put(key, value, child.origins[key])
    return parent


def _override(section: Section, overrides: Mapping[str, Any], parent_key: str = "") -> None:
    origin = Origin(None)
    for key, value in _with_dotted_names_rejoined(section, overrides).items():
        if not isinstance(value, Mapping):
            section.put(key, unquote_numbers(value) if key != "name" else str(value), origin)
            continue
        old = section.get(key)
        if parent_key == "agents" and key not in section and "agent_class" not in value:
            hint = did_you_mean(key, section)
            raise UserError(f"{origin}: agents.{key}: the experiment has no such agent. {hint}")
        if isinstance(old, str) and (key.endswith("_env") or parent_key == "envs"):
            section[key] = _section(section.origins[key], id=old)
        elif not isinstance(old, Section) or key == "budget":
            section.put(key, Section(), origin)
        _override(section[key], value, key)


def _with_dotted_names_rejoined(section: Section, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`agents.v1.2.budget` was split at every dot, but the agent may be called `v1.2`."""
    rejoined: dict[str, Any] = {}
    for key, value in overrides.items():
        prefix = f"{key}."
        is_part = key not in section and any(str(name).startswith(prefix) for name in section)
        if is_part and isinstance(value, Mapping):
            longer = {f"{prefix}{inner}": item for inner, item in value.items()}
            rejoined |= _with_dotted_names_rejoined(section, longer)
        else:
            rejoined[str(key)] = value
    return rejoined


def _tidy(document: Section, path: Path) -> None:
    document.setdefault("name", path.stem)
    document.origins.setdefault("name", Origin(path))
    # Keys that start like this only hold anchors for use elsewhere in the file.
    for key in [key for key in document if str(key).startswith(("_", "x-", "."))]:
        del document[key]
    if "n_episodes" in document and "budget" not in document:
        origin = document.origins["n_episodes"]
        document.put("budget", _section(origin, episodes=document.pop("n_episodes")), origin)
    published = document.get("published") or []
    entries = published if isinstance(published, list) else [published]
    for index, entry in enumerate(entries):
        if isinstance(entry, str):
            entries[index] = entry = _section(document.origins["published"], source=entry)
        for key in ("source", "references"):
            if isinstance(entry, Section) and isinstance(entry.get(key), str):
                entry[key] = find_file(entry[key], entry.origins[key])
    if entries:
        document["published"] = entries
