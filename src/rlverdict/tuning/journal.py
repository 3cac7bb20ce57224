"""A study on disk, as an Optuna journal file.

It only ever receives finished trials, in order. A trial in progress lives in the run store, so
a kill leaves none RUNNING and loses none.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from rlverdict.common.errors import UserError
from rlverdict.common.names import slug
from rlverdict.experiment.runs import Identity
from rlverdict.experiment.store.fingerprint import to_json
from rlverdict.tuning.methods import quiet_optuna
from rlverdict.tuning.objective import Objective

_SIZE_OF_THE_STUDY = {"n_trials": 1, "timeout": None, "n_finalists": 1, "n_confirm": 0}
_SCORING = "scoring"
_TAKEN_FROM_THE_EXPERIMENT = ("horizon", "n_sim_curve", "policy_kwargs")


class MissingStudy(UserError):
    """The journal was never begun, or has been deleted."""


class _NoLock:
    """Optuna's lock is a file that outlives a killed process; the tuner holds one that does not."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def journal_path(objective: Objective) -> Path:
    """Relative to the store. It changes with whatever could change a trial, and nothing else."""
    cells = objective.configured({})
    identity = Identity.of(
        [
            (c.env, c.seed, c.budget, c.eval_every, c.identity.key, c.evaluation_identity.key)
            for c in cells
        ],
        objective.spec.model_copy(update=_SIZE_OF_THE_STUDY),
        list(objective.space.search.items()),
        sorted(objective.space.pinned),
        objective.references if objective.is_normalised else None,
        objective.statistics.lower_is_better,
    )
    return Path("studies", f"{slug(objective.agent)}-{identity.key}.log")


def open_study(path: Path, objective: Objective) -> optuna.Study:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)  # a kill may have torn the last line
        path.touch()  # `scored_otherwise` goes by the last use
    storage = _storage(path)
    if storage.get_all_studies():
        return optuna.load_study(study_name=None, storage=storage)
    study = optuna.create_study(
        study_name=objective.agent, storage=storage, direction=objective.direction
    )
    scoring = {
        cell.env: {key: getattr(cell.evaluation, key) for key in _TAKEN_FROM_THE_EXPERIMENT}
        for cell in objective.configured({})
    }
    study.set_user_attr(_SCORING, to_json(scoring))
    return study


def scored_otherwise(objective: Objective, store_root: Path) -> Iterator[Objective]:
    """The stored studies that differ from this one only in how the experiment evaluated at the
    time, latest first."""
    paths = (store_root / journal_path(objective)).parent.glob(f"{slug(objective.agent)}-*.log")
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        try:
            earlier = replace(objective, scoring=read_study(path).user_attrs.get(_SCORING, {}))
        except UserError:  # a damaged study that may be nothing to do with this one
            continue
        if journal_path(earlier).name == path.name:
            yield earlier


def read_study(path: Path, n_trials: int | None = None) -> optuna.Study:
    """A copy in memory, which a user may do anything with; all of it, or its first trials."""
    storage = _storage(path) if path.is_file() else None
    if storage is None or not storage.get_all_studies():
        raise MissingStudy(f"the study {path} is missing. Tune again to restore it.")
    with quiet_optuna():
        stored = optuna.load_study(study_name=None, storage=storage)
        study = optuna.create_study(study_name=stored.study_name, direction=stored.direction)
    study.add_trials(stored.trials[:n_trials])
    for key, value in stored.user_attrs.items():
        study.set_user_attr(key, value)
    return study


def _storage(path: Path) -> JournalStorage:
    try:
        return JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]
    except (ValueError, KeyError, TypeError, AssertionError):
        raise UserError(
            f"the study {path} is damaged. Delete it and tune again; stored runs are reused."
        ) from None
