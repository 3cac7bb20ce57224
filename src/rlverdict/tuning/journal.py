"""A study on disk, as an Optuna journal file.

It only ever receives finished trials, in order. A trial in progress lives in the run store, so
a kill leaves none RUNNING and loses none.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from rlverdict.common.errors import UserError
from rlverdict.common.names import slug
from rlverdict.engine.adoption import Claim, try_out
from rlverdict.engine.reuse import Reuse
from rlverdict.store import release_1
from rlverdict.store.fingerprint import to_json
from rlverdict.store.identity import Identity
from rlverdict.store.inputs.versions import Version
from rlverdict.tuning.methods import quiet_optuna
from rlverdict.tuning.objective import Objective

_SIZE_OF_THE_STUDY = {"n_trials": 1, "timeout": None, "n_finalists": 1, "n_confirm": 0}
_OTHER_STUDIES = {"searches": None, "per_env": None}
_FOLDER = PurePosixPath("studies")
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


def locate_study(objective: Objective, reuse: Reuse) -> Version:
    """Its name changes with whatever could change a trial, and nothing else."""
    groups, adoption = objective.configured({}), reuse.adoption

    def settings(keys: Iterable[tuple[str, str]]) -> list[Any]:
        return [
            [
                (c.env, c.seed, c.budget, c.eval_every, *k)
                for c, k in zip(groups, keys, strict=True)
            ],
            objective.spec.model_copy(update=_SIZE_OF_THE_STUDY | _OTHER_STUDIES),
            list(objective.space.search.items()),
            sorted(objective.space.pinned),
            objective.references if objective.is_normalised else None,
            objective.statistics.lower_is_better,
            *[objective.search] * bool(objective.search),
            # A study of release 1 never tried these, so it cannot be continued.
            *objective.space.tagged_choices,
        ]

    def name_of(key: str) -> str:
        return f"{slug(objective.agent)}-{key}"

    def exists(name: str) -> bool:
        return (reuse.store.root / _journal(name)).exists()

    def from_release_1() -> Claim | None:
        if not identity.is_as_in_release_1 or not (reuse.store.root / _FOLDER).is_dir():
            return None
        old = [(adoption.training_keys(c), adoption.scoring_keys(c)) for c in groups]
        for python in (0, -1) if all(training and scoring for training, scoring in old) else ():
            keys = [(training[python], scoring[python]) for training, scoring in old]
            if exists(name := name_of(release_1.keys(*settings(keys))[python])):
                tried = objective.configured(objective.example)
                inputs = adoption.inputs(name, identity, groups[0], partial(try_out, *tried))
                return None if inputs is None else Claim(name, inputs)
        return None

    keys = [(c.identity.key, c.evaluation_identity.key) for c in groups]
    generations = [group.generation for group in groups]
    identity = Identity.of(*settings(keys), generations, folders=groups[0].folders)
    named = {name for group in groups for name in group.identity.modules}
    identity = replace(identity, modules=dict.fromkeys(named, "") | identity.modules)
    return reuse.version(_FOLDER / name_of(identity.key), groups[0], exists, from_release_1)


def journal_path(study: Version) -> Path:
    """Relative to the store."""
    return _journal(study.name)


def _journal(name: str) -> Path:
    return Path(_FOLDER, f"{name}.log")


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
        group.env: {key: getattr(group.evaluation, key) for key in _TAKEN_FROM_THE_EXPERIMENT}
        for group in objective.configured({})
    }
    study.set_user_attr(_SCORING, to_json(scoring))
    return study


def scored_otherwise(objective: Objective, reuse: Reuse) -> Iterator[Objective]:
    """The stored studies that differ from this one only in how the experiment evaluated at the
    time, latest first."""
    paths = (reuse.store.root / _FOLDER).glob(f"{slug(objective.agent)}-*.log")
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        try:
            earlier = replace(objective, scoring=read_study(path).user_attrs.get(_SCORING, {}))
        except UserError:  # a damaged study that may be nothing to do with this one
            continue
        if journal_path(locate_study(earlier, reuse)).name == path.name:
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
