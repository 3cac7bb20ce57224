"""Listing the stored runs, and removing those that no result uses."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlverdict.common.errors import UserError
from rlverdict.results.metadata import refuse_newer_format
from rlverdict.results.status import read_status
from rlverdict.store.checkpoints import steps_saved
from rlverdict.store.records import (
    FAILURE,
    MANIFEST,
    Manifest,
    read_record,
)
from rlverdict.store.run_store import RunStore, damaged

MERGED = "merged"
"""The folder, in the store, of the lists of runs that `merge` has brought in."""
_REMOVING = ".removing"


@dataclass(frozen=True)
class Entry:
    path: Path
    agent: str
    env: str
    run: int
    state: str
    """finished, unfinished, failed or damaged; a tuning trial's run is marked as such."""
    steps: int | None
    size: int
    used_by: list[str]


def stored_runs(output_dir: Path) -> list[Entry]:
    store = RunStore.under(output_dir)
    users = _users(output_dir)
    entries = []
    for path in sorted(store.root.glob("*/*/*/[0-9]*-*/[0-9]*-*-*")):
        group, agent, env, base_folder, _ = path.relative_to(store.root).parts
        if group not in ("runs", "trials"):
            continue
        manifest = read_record(Manifest, path / MANIFEST)
        if manifest is not None:
            state = "damaged" if damaged(path, manifest) else "finished"
        elif (path / MANIFEST).exists():
            state = "damaged"
        else:
            state = "failed" if (path / FAILURE).exists() else "unfinished"
        folder = path.relative_to(store.root)
        names = [
            n for each in (folder, *folder.parents[:2]) for n in users.get(each.as_posix(), [])
        ]
        entry = Entry(
            path=path,
            agent=manifest.agent if manifest else agent,
            env=manifest.env if manifest else env,
            run=int(base_folder.partition("-")[0]),
            state=state if group == "runs" else f"{state} trial",
            steps=manifest.steps if manifest else steps_saved(path),
            size=_size(path),
            used_by=list(dict.fromkeys(names)),
        )
        entries.append(entry)
    return sorted(entries, key=lambda entry: (entry.path.parents[1], entry.run))


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # it may be training now
            total += path.stat().st_size if path.is_file() else 0
    return total


def unused_runs(output_dir: Path) -> list[Entry]:
    return [entry for entry in stored_runs(output_dir) if not entry.used_by]


def prune(output_dir: Path) -> list[Entry]:
    """Remove the runs that no result, earlier result or plan uses, and return them."""
    removed, store = [], RunStore.under(output_dir)
    with alone_in(output_dir, "prune"):
        shutil.rmtree(store.root / _REMOVING, ignore_errors=True)
        for entry in unused_runs(output_dir):
            with suppress(Timeout), FileLock(entry.path.with_name(".lock"), timeout=0):
                remove_whole(entry.path, store)
                removed.append(entry)
    return removed


@contextmanager
def alone_in(output_dir: Path, command: str) -> Iterator[None]:
    """Refuses while any other command is at work there. Meanwhile it keeps out commands on
    the experiments that have run there before, though not on a new one."""
    folder = output_dir / "08_reporting"
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        for lock in sorted({*folder.glob(".*.lock"), folder / ".merge or prune.lock"}):
            try:
                held.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                problem = f"'{lock.stem[1:]}' is running in {output_dir}; {command} when it ends."
                raise UserError(problem) from None
        yield


def remove_whole(run_folder: Path, store: RunStore) -> None:
    """Moved away first, since half of a script's logs would still be read as a run."""
    shutil.rmtree(store.root / _REMOVING, ignore_errors=True)
    shutil.rmtree(shutil.move(run_folder, store.root / _REMOVING))


def _users(output_dir: Path) -> dict[str, list[str]]:
    """Who uses each run's folder, or all those in a folder above it."""
    root = RunStore.under(output_dir).root
    users: dict[str, list[str]] = {}
    for label, path in _records(output_dir):
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            raise UserError(
                f"{path} is damaged, so the runs that it uses are unknown. Rerun or delete it."
            ) from None
        refuse_newer_format(content, path)
        listed = [
            os.path.relpath(path.parent.resolve() / run, root) for run in _indexed(content, path)
        ]
        for folder in [*content.get("run_folders", []), *(Path(p).as_posix() for p in listed)]:
            # A planned run with no manifest of its own reuses, or will go on from, a sibling.
            is_open = path.name == "plan.json" and not (root / folder / MANIFEST).exists()
            users.setdefault(folder.rpartition("/")[0] if is_open else folder, []).append(label)
    return users


def _indexed(content: dict[str, Any], path: Path) -> list[str]:
    """The runs of one of the catalog's lists of fitted agents."""
    return content["runs"] if path.parents[1].name == "fitted" and "code_folders" in content else []


def _records(output_dir: Path) -> Iterator[tuple[str, Path]]:
    for layer, pattern in (
        ("08_reporting", "*/result.json"),
        ("05_model_input", "*/plan.json"),
        ("06_models/fitted", "*/*.json"),
        ("08_reporting", "*/history/*/result.json"),
    ):
        for path in sorted((output_dir / layer).glob(pattern)):
            yield path.parent.relative_to(output_dir / layer).as_posix(), path
    # A search or `n_fit: auto` has no plan until it ends.
    for path in sorted(output_dir.glob("05_model_input/*/status.json")):
        status, plan = read_status(path), path.with_name("plan.json")
        is_planned = status and plan.exists() and plan.stat().st_mtime >= status.started
        if status and status.ending != "FINISHED" and not is_planned:
            yield f"{path.parent.name} (unfinished)", path
    yield from (("Slurm", path) for path in output_dir.glob("slurm/jobs.json"))
    for path in sorted((RunStore.under(output_dir).root / MERGED).glob("*.json")):
        plan = output_dir / "05_model_input" / path.stem / "plan.json"
        if not plan.exists() or plan.stat().st_mtime_ns <= path.stat().st_mtime_ns:
            yield f"{path.stem} (merged)", path  # until its next command says which runs it uses
