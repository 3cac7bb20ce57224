"""Which job has which task, in `slurm/jobs.json`, and which of those jobs are still queued.

Only commands write it. An entry is saved before its job is submitted, and a job is looked for by
its name, so a command that is killed at any moment leaves no job unknown.
"""

import json
import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from rlverdict.common.errors import UserError
from rlverdict.common.files import locked, write_whole

_SECONDS_FOR_SQUEUE = 120


class NoAnswer(UserError):
    """The queue is unknown, which is not the same as empty."""


@dataclass
class Entry:
    array: str
    """The name of the job array, and of the folder for its logs and results."""
    index: int
    folder: str
    """What the task writes to, relative to the store."""
    is_local: bool = False
    job_id: str = ""
    """Empty until Slurm has accepted it."""
    state: str = "PENDING"
    """As it was at the last look; empty once the task has a result or its job has ended."""


class Ledger:
    def __init__(self, output_dir: Path) -> None:
        self.folder = output_dir.resolve() / "slurm"
        self.path = self.folder / "jobs.json"
        self.entries: dict[str, Entry] = {}
        """By the name of the task."""

    @contextmanager
    def editing(self) -> Iterator[None]:
        with locked(self.folder / ".lock"):
            self.read()
            yield
            self.save()

    def read(self) -> None:
        try:
            tasks = json.loads(self.path.read_bytes())["tasks"] if self.path.exists() else {}
            self.entries = {name: Entry(**fields) for name, fields in tasks.items()}
        except (ValueError, KeyError, TypeError):
            cure = "Wait for its jobs to end, or cancel them, and then delete it."
            raise UserError(f"{self.path} is damaged. {cure}") from None

    def save(self) -> None:
        tasks = {name: asdict(entry) for name, entry in self.entries.items()}
        # What prune keeps. Under `n_fit: auto`, no plan names the runs of the stages so far.
        unreported = {e.folder for e in self.entries.values() if e.folder.startswith("runs/")}
        content = {"tasks": tasks, "run_folders": sorted(self.busy_folders() | unreported)}
        write_whole(self.path, json.dumps(content).encode())

    def look(self) -> None:
        """The queue is asked before the results, since a job leaves it after writing them."""
        live = {name: entry for name, entry in self.entries.items() if entry.state}
        states = _queue({entry.array for entry in live.values() if not entry.is_local})
        for name, entry in live.items():
            state = self._of_process(entry) if entry.is_local else states.get(_job(entry), "")
            entry.state = "" if self.result_path(name).exists() else state

    def settle(self, names: Collection[str]) -> None:
        """Forget these tasks' results, which a command has used, so that a rerun retries failures.
        Until then a failure is kept, or a study in stages would never get past it."""
        if self.path.exists():
            with self.editing():
                for name in self.entries.keys() & names:
                    if self.result_path(name).exists():
                        del self.entries[name]

    def busy_folders(self) -> set[str]:
        return {entry.folder for entry in self.entries.values() if entry.state}

    def result_path(self, name: str) -> Path:
        return self.folder / self.entries[name].array / "results" / f"{name}.pkl"

    def log_path(self, entry: Entry) -> Path:
        return self.folder / entry.array / f"{entry.job_id}_0_log.out"

    def _of_process(self, entry: Entry) -> str:
        with suppress(psutil.Error, ValueError):
            # With `setup`, the command is one argument of a shell.
            if entry.array in " ".join(psutil.Process(int(entry.job_id)).cmdline()):
                return "RUNNING"
        return ""


def folders_in_slurm(output_dir: Path) -> set[str]:
    """The folders that jobs may be writing now. None on a machine without `squeue`, where
    `output_dir` must be a copy from the cluster."""
    ledger = Ledger(output_dir)
    ledger.read()
    try:
        ledger.look()
    except FileNotFoundError:
        return set()
    return ledger.busy_folders()


def _job(entry: Entry) -> tuple[str, str]:
    return entry.array, str(entry.index)


def _queue(arrays: Collection[str]) -> dict[tuple[str, str], str]:
    """The state of each job that has not ended. Unlike `sacct`, this needs no accounting."""
    if not arrays:
        return {}
    command = ["squeue", "--all", "--array", "--noheader", "--format=%j %K %T"]
    # These would hide jobs, which would then be submitted again.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        listed = subprocess.run(
            [*command, f"--name={','.join(sorted(arrays))}"],
            env=variables,
            capture_output=True,
            text=True,
            timeout=_SECONDS_FOR_SQUEUE,
            check=True,
        ).stdout
    except subprocess.SubprocessError as error:
        said = str(getattr(error, "stderr", "") or error).strip().splitlines()[-1]
        raise NoAnswer(f"squeue gave no answer ({said}). Try again later.") from None
    # A job that is alone is in no array.
    rows = (line.replace("N/A", "0").split() for line in listed.splitlines() if line.strip())
    return {(name, index): state for name, index, state, *_ in rows}
