"""The `command` of an agent that is a script, and its placeholders."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rlverdict.common.errors import UserError, did_you_mean

SCRIPT = "script"
"""The `agent_class` of such an agent."""
OURS = ("env", "seed", "steps", "episodes", "out")

# Doubled braces around a name are the name in single ones. Other braces, as of JSON, are text.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\}|[^\W\d][\w.-]*)\}")
_OF_A_SHELL = re.compile(r"\|\|?|&&?|;|\d?[<>]+&?\d?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")


def _as_words(command: Any) -> Any:
    if isinstance(command, list | tuple):
        return [as_text(word) if isinstance(word, int | float) else word for word in command]
    if not isinstance(command, str):
        return command
    is_windows = sys.platform == "win32"  # where a backslash is part of a path
    try:
        words = shlex.split(
            command.replace("\\", "\\\\") if is_windows else command.replace("\\\n", " ")
        )
    except ValueError as error:
        raise ValueError(
            f"{str(error).lower()}. Close it, or write the command as a list."
        ) from None
    for word in (word for word in command.split() if _OF_A_SHELL.fullmatch(word) and word in words):
        raise ValueError(
            f"no shell runs it, so '{word}' would be an argument. Put that in a script."
        )
    if words and _ASSIGNMENT.fullmatch(words[0]):
        raise ValueError(f"no shell runs it. To set a variable, start with: env {words[0]}")
    # YAML folds the line after a backslash, which leaves an escaped space.
    return [word.removeprefix(" ") if f"\\{word}" in command else word for word in words]


Command = Annotated[tuple[str, ...], BeforeValidator(_as_words), Field(min_length=1)]


def placeholders(command: Iterable[str]) -> set[str]:
    return {name for word in command for name in _PLACEHOLDER.findall(word) if name[0] != "{"}


def check_placeholders(command: Iterable[str], settings: Iterable[str]) -> None:
    """Each needs a value, and each setting must reach the program."""
    used, given = placeholders(command), list(settings)
    for name in sorted(used - {*OURS, *given}):
        hint = did_you_mean(name, [*OURS, *given])
        cure = f"Add it to init_kwargs, or write {{{{{name}}}}} for the text itself."
        raise UserError(f"nothing fills {{{name}}}. {hint} {cure}")
    for name in (name for name in given if name in OURS):
        raise UserError(f"{{{name}}} is filled for each run. Give that setting another name.")
    for name in (name for name in given if name not in used):
        raise UserError(f"it has no {{{name}}}, so that setting would not reach the program.")


def filled(word: str, values: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda m: m[1] if m[1][0] == "{" else as_text(values[m[1]]), word)


def as_text(value: Any) -> str:
    if isinstance(value, float) and abs(value) >= 1000 and value.is_integer():
        return str(int(value))  # YAML's 1e6 is a float, which a parser of counts would refuse
    return json.dumps(value) if isinstance(value, list | tuple | dict) else str(value)


def as_line(command: Iterable[str]) -> str:
    """Text that splits into these words, and leaves placeholders unquoted."""
    is_plain = re.compile(r"[\w@%+=:,./{}-]+").fullmatch
    return " ".join(word if is_plain(word) else shlex.quote(word) for word in command)
