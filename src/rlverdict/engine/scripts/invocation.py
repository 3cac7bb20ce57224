"""From a script's command to the arguments and variables of one run."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.threads import ONE_THREAD
from rlverdict.config.command import filled, placeholders
from rlverdict.store.runs import Run

_STARTUP = Path(__file__).with_name("startup")
_SOURCE_SUFFIXES = (".py", ".sh", ".jl", ".R")


@dataclass(frozen=True)
class Invocation:
    arguments: list[str]
    variables: dict[str, str]
    folder: Path
    """That of the experiment file."""
    named_files: list[Path]


def invocation_of(run: Run, root: Path, out: Path, amount: int) -> Invocation:
    """`root` is the project's folder, and `amount` the part of the budget to spend."""
    group, script = run.group, run.group.recipe.script
    assert script is not None
    folder = Path(os.path.normpath(root / script.folder))
    values: dict[str, Any] = {"env": group.recipe.env.id, "seed": run.seed, "out": out}
    values |= {group.budget.unit: amount} if group.budget else {}
    for unit in {"steps", "episodes"} & placeholders(script.command) - values.keys():
        raise SettingError(
            ("command",), f"{{{unit}}} needs a budget in {unit}: budget: {{{unit}: N}}."
        )
    named: list[Path] = []
    words = [filled(word, values | group.recipe.init_kwargs) for word in script.command]
    arguments = [
        _program(words[0], folder, named),
        *(_located(w, folder, named) for w in words[1:]),
    ]
    # The working directory is the run's, so `python -m` would not find the user's package.
    path = [str(_STARTUP), *[str(folder)] * ("-m" in words), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONUNBUFFERED": "1", **os.environ, **ONE_THREAD}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    return Invocation(arguments, variables, folder, named)


def _program(name: str, folder: Path, named: list[Path]) -> str:
    has_active_environment = os.environ.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}
    if name in ("python", "python3") and not has_active_environment:
        return sys.executable
    own = folder / Path(name).expanduser()
    if not own.is_file():
        if found := Path(name).name == name and shutil.which(name):
            return found
        raise SettingError(("command",), f"there is no program '{name}', in {folder} or on PATH.")
    if not shutil.which(own):
        cure = f"Name its interpreter first, as in `python {name}`, or make it executable."
        raise SettingError(("command",), f"'{name}' cannot be run. {cure}")
    named.append(own)
    return str(own)


def _located(word: str, folder: Path, named: list[Path]) -> str:
    """A path from the experiment's folder, alone or after `--option=`, made absolute. A bare word
    is no path, though a folder may have its name."""
    option, equals, value = word.partition("=") if not _exists(folder / word) else ("", "", word)
    option, value = (option + equals, value) if equals else ("", word)
    if not set(value) & set("./\\"):
        return word
    if _exists(path := folder / value):
        named += [path] if path.is_file() else []
        return option + (value if Path(value).is_absolute() else str(path))
    if value.endswith(_SOURCE_SUFFIXES) and not option and " " not in value:
        hint = did_you_mean(Path(value).name, (each.name for each in path.parent.glob("*.*")))
        raise SettingError(("command",), f"there is no file '{value}' in {folder}. {hint}")
    return word


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path's own raises for text that is too long)
