"""Listing the stored runs, and removing those that no result uses."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rlverdict.common.errors import UserError
from rlverdict.experiment.store.records import (
    FAILURE,
    MANIFEST,
    Manifest,
    read_record,
    refuse_newer_format,
)
from rlverdict.experiment.store.run_store import RunStore, damaged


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
        group, agent, env, lineage, _ = path.relative_to(store.root).parts
        if group not in ("runs", "trials"):
            continue
        manifest = read_record(Manifest, path / MANIFEST)
        if manifest is not None:
            state = "damaged" if damaged(path, manifest) else "finished"
        elif (path / MANIFEST).exists():
            state = "damaged"
        else:
            state = "failed" if (path / FAILURE).exists() else "unfinished"
        entry = Entry(
            path=path,
            agent=manifest.agent if manifest else agent,
            env=manifest.env if manifest else env,
            run=int(lineage.partition("-")[0]),
            state=state if group == "runs" else f"{state} trial",
            steps=manifest.steps if manifest else None,
            size=sum(file.stat().st_size for file in path.rglob("*") if file.is_file()),
            used_by=users.get(path.relative_to(store.root).as_posix(), []),
        )
        entries.append(entry)
    return entries


def unused_runs(output_dir: Path) -> list[Entry]:
    return [entry for entry in stored_runs(output_dir) if not entry.used_by]


def prune(output_dir: Path) -> list[Entry]:
    """Remove the runs that no result, earlier result or plan uses, and return them."""
    removed = []
    for lock in (output_dir / "08_reporting").glob(".*.lock"):
        try:
            with FileLock(lock, timeout=0):
                pass
        except Timeout:
            name = lock.stem.lstrip(".")
            raise UserError(f"'{name}' is running in {output_dir}; prune when it ends.") from None
    for entry in unused_runs(output_dir):
        with suppress(Timeout), FileLock(entry.path.with_name(".lock"), timeout=0):
            (entry.path / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(entry.path)
            removed.append(entry)
    return removed


def _users(output_dir: Path) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {}
    for label, path in _records(output_dir):
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            raise UserError(
                f"{path} is damaged, so the runs that it uses are unknown. Rerun or delete it."
            ) from None
        refuse_newer_format(content, path)
        for folder in content.get("run_folders", []):
            if label not in users.setdefault(folder, []):
                users[folder].append(label)
    return users


def _records(output_dir: Path) -> Iterator[tuple[str, Path]]:
    for layer, pattern in (
        ("08_reporting", "*/result.json"),
        ("05_model_input", "*/plan.json"),
        ("08_reporting", "*/history/*/result.json"),
    ):
        for path in sorted((output_dir / layer).glob(pattern)):
            yield path.parent.relative_to(output_dir / layer).as_posix(), path
