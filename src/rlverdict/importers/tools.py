"""What known tools write, in the settings with which a user describes any other folder."""

import re
from pathlib import Path
from typing import Any

from rlverdict.config.source import Source
from rlverdict.importers.notes import Notes

DOWNLOAD = "run?{name}-tag-{tag}"
RUN_NAMES = ("{env}__{agent}__#__#", "{agent}_{env}_?????_#_#_*")  # CleanRL's and RLlib's

# A tool is known by a sign in the file's path or, after a line end, in its first bytes.
_TOOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "RLlib": (r"_\d{5}_\d+_[^/]*/(progress\.csv|error\.txt)\n", {"run_config": "params.json"}),
    "Spinning Up": (
        r"/progress\.txt\nEpoch\t",
        {"run_config": "config.json", "columns": {"agent": "exp_name"}},
    ),
    "Sacred": (
        r'/metrics\.json\n\{(\}|\s*"[^"]+":\s*\{\s*"(steps|timestamps|values)":)',
        {"run_config": "config.json", "wide": "{tag}", "columns": {"score": "values"}},
    ),
    "W&B": (r"\n.* - .*__MIN", {"wide": "{name} - {tag}"}),
    "marl-eval": (
        r'\n(\s*\{\s*"[^"]+":){4}\s*\{\s*"(step_\d+|absolute_metrics)":',
        {"wide": "*/env/agent/run/step_*", "returns": "evaluation"},
    ),
    "NumPy": (r"[-_/](seed|run|s)?\d+\.npy\n.*'shape': \(\d+,\)", {"wide": "step"}),
}


def described(source: Source, path: Path, notes: Notes) -> Source:
    """`source`, with the settings of the tool that wrote `path` where the user gave none."""
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    for tool, (sign, settings) in _TOOLS.items():
        is_whole = path.with_name(settings.get("run_config", path.name)).is_file()
        if is_whole and re.search(sign, f"{path.absolute().as_posix()}\n{start}"):
            notes.add("Files were read as they are written by {}.", tool)
            update = {key: getattr(source, key) or value for key, value in settings.items()}
            columns = settings.get("columns", {}) | source.columns
            return source.model_copy(update=update | {"columns": columns})
    return source
