"""Values from `--params`, laid over the document that the files gave."""

import copy
from collections.abc import Mapping
from typing import Any

from rlverdict.common.errors import Key, UserError, did_you_mean
from rlverdict.common.numbers import unquote_numbers
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.document import PARAMS, Section
from rlverdict.config.yaml_file import holds_text, parse_yaml


def override(section: Section, overrides: Mapping[str, Any], parent: Key = ()) -> None:
    rejoined = _with_dotted_names_rejoined(section, overrides)
    for name in sorted(rejoined, key="eval_env".__eq__):  # last, as it may copy `train_env`
        value = rejoined[name]
        if name == "eval_env" and _only_adjusts(value) and section.get(name) is None:
            section.put(name, _training_environment(section, parent), PARAMS)
        key, old = (*parent, name), section.get(name)
        if not isinstance(value, Mapping):
            section.put(name, _as_in_a_file(value, key), PARAMS)
            continue
        is_new_agent = parent == ("agents",) and name not in section
        if is_new_agent and not (
            {"agent_class", "base_config", "command"} & {*value} or built_in_name(name)
        ):
            hint = did_you_mean(name, section)
            raise UserError(f"{PARAMS}: agents.{name}: the experiment has no such agent. {hint}")
        if isinstance(old, str) and (name in ("train_env", "eval_env") or parent == ("envs",)):
            section[name] = Section.at(section.origins[name], id=old)
        elif isinstance(old, list) and old:
            dotted = ".".join(map(str, key))
            raise UserError(f"{PARAMS}: {dotted}: this is a list; change it in the file.")
        elif not isinstance(old, Section) or name == "budget":
            section.put(name, Section(), PARAMS)
        override(section[name], value, key)


def _only_adjusts(value: Any) -> bool:
    return isinstance(value, Mapping) and not {"id", "constructor", "base_config"} & {*value}


def _training_environment(section: Section, key: Key) -> Any:
    """A copy of what `eval_env` stands for where it is left out."""
    if key[:-1] != ("envs",):
        return copy.deepcopy(section.get("train_env"))
    own = Section()
    for name in filter(
        section.__contains__, ("id", "constructor", "params", "wrappers", "depends_on")
    ):
        own.put(name, copy.deepcopy(section[name]), section.origins[name])
    return own


def _as_in_a_file(value: Any, key: Key) -> Any:
    """Kedro has typed the value by rules of its own, after splitting the line at every comma."""
    if isinstance(value, list) and len(value) == 1 and ";" in str(value[0]):
        return parse_yaml(f"[{str(value[0]).replace(';', ', ')}]", None)
    if holds_text(key):
        return str(value) if isinstance(value, int | float) else value
    return None if isinstance(value, str) and value == "None" else unquote_numbers(value)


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
