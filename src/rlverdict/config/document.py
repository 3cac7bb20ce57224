"""An experiment as it was written: mappings that remember the file and line of each key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rlverdict.common.errors import Key, SettingError, UserError

KWARG_GROUPS = ("init_kwargs", "fit_kwargs", "policy_kwargs")


class Origin(NamedTuple):
    file: Path | None  # None for --params
    line: int = 0

    def __str__(self) -> str:
        if self.file is None:
            return "--params"
        return f"{self.file}, line {self.line}" if self.line else str(self.file)


PARAMS = Origin(None)


class Section(dict[Any, Any]):
    """A mapping that knows the origin of each of its keys."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[Any, Origin] = {}

    @classmethod
    def at(cls, origin: Origin, /, **values: Any) -> "Section":
        section = cls()
        for key, value in values.items():
            section.put(key, value, origin)
        return section

    @classmethod
    def of(cls, value: Any, origin: Origin) -> Any:
        """`value` with each of its dictionaries as a section."""
        if isinstance(value, Mapping):
            return cls.at(origin, **{key: cls.of(item, origin) for key, item in value.items()})
        return [cls.of(item, origin) for item in value] if isinstance(value, list) else value

    def put(self, key: Any, value: Any, origin: Origin) -> None:
        """Keys keep their first place, and `origins` lists them in the order last given."""
        self.origins.pop(key, None)
        self[key], self.origins[key] = value, origin

    def child(self, key: Any) -> "Section":
        """The mapping at `key`, or an empty one. Anything else there is the models' to refuse."""
        return self[key] if isinstance(self.get(key), Section) else Section()

    def children(self) -> "dict[Any, Section]":
        return {key: value for key, value in self.items() if isinstance(value, Section)}

    def origin_of(self, key: Key) -> Origin | None:
        """Where the longest existing prefix of `key` was written."""
        origin, value = None, self
        for part in key:
            if isinstance(value, Section) and part in value:
                origin = value.origins[part]
            elif not (isinstance(value, list) and part in range(len(value))):
                break
            value = value[part]
        return origin


def plain(value: Any) -> Any:
    """`value` with ordinary dictionaries, fit to be handed to a user's class."""
    if isinstance(value, Section):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def located(error: SettingError, document: Section, file: Path) -> UserError:
    key = _as_written(error.key, document)
    origin = document.origin_of(key) or Origin(file)
    whose = f"for agent '{error.key[1]}': " if key[:1] != error.key[:1] else ""
    return UserError(f"{origin}: {SettingError(key, whose + error.problem)}")


def _as_written(key: Key, document: Section) -> Key:
    """An agent's argument may have been written as a global one, or in its grid or search."""
    if len(key) < 4 or key[0] != "agents" or key[2] not in KWARG_GROUPS:
        return key
    agent, (group, argument) = document.child("agents").child(key[1]), key[2:4]
    is_init = group == "init_kwargs"
    if is_init and argument in agent.child("grid"):
        return (*key[:2], "grid", *key[3:])
    if argument in document.child(f"global_{group}"):
        return (f"global_{group}", *key[3:])
    if is_init and argument in agent.child("search"):
        return (*key[:2], "search", *key[3:])
    is_shared_horizon = argument == "horizon" and argument not in agent.child(group)
    return ("horizon",) if is_init and is_shared_horizon and "horizon" in document else key
