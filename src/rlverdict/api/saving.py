"""The files of an `AgentStats`."""

import json
import os
import pickle
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from rlverdict.api.arguments import Arguments
from rlverdict.api.state import State
from rlverdict.common.errors import UserError
from rlverdict.common.files import write_whole
from rlverdict.common.model import FrozenModel
from rlverdict.common.names import folder_name
from rlverdict.results.metadata import FORMAT_VERSION, refuse_newer_format
from rlverdict.store.detaching import load_detached
from rlverdict.store.fingerprint import digest, to_json
from rlverdict.store.run_store import RunStore

SUFFIX = ".pickle"


def save(stats: Arguments, path: Path) -> Path:
    """Plain containers and the user's own objects only, with paths relative to the file, so that
    it opens after a move and in later releases."""
    path, state = _with_suffix(path).resolve(), stats._state

    def relative(target: Path | None) -> str | None:
        return Path(os.path.relpath(target, path.parent)).as_posix() if target else None

    content = {
        "format_version": FORMAT_VERSION,
        "arguments": _plain(_fields_of(stats)) | {"output_dir": relative(stats.output_dir)},
        "state": _plain(_fields_of(state))
        | {
            "store": relative(state.store),
            "study": relative(state.study),
            "run_folders": list(map(relative, state.run_folders)),
            "names_files_from": state.names_files_from.is_absolute(),
            "code_folders": list(map(str, state.code_folders)),
        },
    }
    write_whole(path, cloudpickle.dumps(content))
    root = RunStore.under(state.store).root
    in_use = {"run_folders": [run.relative_to(root).as_posix() for run in state.run_folders]}
    # Where `rlverdict prune` looks for the runs that it must keep.
    name = f"{state.identifier}-{digest(Path(os.path.relpath(path, state.store)).as_posix())[:8]}"
    plan = state.store / "05_model_input" / name / "plan.json"
    write_whole(plan, json.dumps(in_use).encode())
    return path


def load(path: Path) -> tuple[dict[str, Any], State]:
    """The arguments and the state."""
    path = _with_suffix(path).resolve()
    try:
        content = load_detached(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"there is no file {path}. Use the path that save() returns.") from None
    except (pickle.UnpicklingError, EOFError):
        raise UserError(f"{path} is damaged. Fit and save again; stored runs are reused.") from None
    if not isinstance(content, dict) or "arguments" not in content:
        raise UserError(f"{path} was not written by AgentStats.save.")
    refuse_newer_format(content, path)

    def absolute(target: str) -> Path:
        return (path.parent / target).resolve()

    arguments, state = content["arguments"], content["state"]
    arguments["output_dir"] = absolute(arguments["output_dir"])
    state |= {
        "store": absolute(state["store"]),
        "study": state["study"] and absolute(state["study"]),
        "run_folders": list(map(absolute, state["run_folders"])),
        "names_files_from": arguments["output_dir"] if state["names_files_from"] else Path(),
        "code_folders": tuple(map(Path, state["code_folders"])),
    }
    return arguments, State(**state)


def save_results(
    folder: Path, statistics: Mapping[str, list[Any]], best: Mapping[str, Any] | None
) -> None:
    if best is not None:
        write_whole(folder / "best_hyperparams.json", json.dumps(to_json(best), indent=2).encode())
    for name, frame in statistics_tables(statistics).items():
        write_whole(folder / f"{name}.csv", frame.to_csv(index=False).encode())


def statistics_tables(statistics: Mapping[str, list[Any]]) -> dict[str, pd.DataFrame]:
    """A column for each run. A single value is one row, and a shorter series ends in blanks."""
    return {
        folder_name(f"stats_{key}"): pd.DataFrame(
            {
                f"run_{k}": pd.Series(v if isinstance(v, np.ndarray) else [v])
                for k, v in enumerate(values)
            }
        )
        for key, values in statistics.items()
    }


def _with_suffix(path: Path) -> Path:
    return path if path.suffix == SUFFIX else path.with_name(path.name + SUFFIX)


def _fields_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _plain(value: Any) -> Any:
    if isinstance(value, FrozenModel):
        value = dict(value)
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value
