"""A study on disk, as an Optuna journal file.

It only ever receives finished trials, in order. A trial in progress lives in the run store, so
a kill leaves none RUNNING and loses none.
"""

import os
from pathlib import Path
from typing import Literal

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend


class _NoLock:
    """Optuna's lock is a file that outlives a killed process; the tuner holds one that does not."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_study(path: Path, name: str, direction: Literal["minimize", "maximize"]) -> optuna.Study:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)  # a kill may have torn the last line
    storage = JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]
    if name in optuna.get_all_study_names(storage):
        return optuna.load_study(study_name=name, storage=storage)
    return optuna.create_study(study_name=name, storage=storage, direction=direction)


def read_study(path: Path) -> optuna.Study:
    """A copy in memory, which a user may do anything with."""
    storage = JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]
    stored = optuna.load_study(study_name=None, storage=storage)
    study = optuna.create_study(study_name=stored.study_name, direction=stored.direction)
    study.add_trials(stored.trials)
    return study
