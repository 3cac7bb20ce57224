"""Tuning agents side by side on one engine."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from optuna.trial import TrialState

from rlverdict.common.files import locked
from rlverdict.experiment.engine import Engine
from rlverdict.experiment.facts import TuningFacts
from rlverdict.experiment.running.job import Job
from rlverdict.experiment.runs import Cell
from rlverdict.tuning.journal import (
    MissingStudy,
    journal_path,
    open_study,
    read_study,
    scored_otherwise,
)
from rlverdict.tuning.methods import quiet_optuna
from rlverdict.tuning.objective import Objective
from rlverdict.tuning.search import Rounds
from rlverdict.tuning.selection import NoTrialFinished, Selection
from rlverdict.tuning.study_facts import study_facts


@dataclass(frozen=True)
class Tuned:
    values: dict[str, Any]
    """The chosen constructor arguments."""
    cells: list[Cell]
    """The agent with those values, on each environment."""
    facts: TuningFacts


def tune(
    objectives: Mapping[str, Objective], engine: Engine, may_end_early: bool = False
) -> dict[str, Tuned]:
    """With `may_end_early`, Ctrl-C ends the search and keeps the best trial so far. The engine
    is then fit only to be closed."""
    if not engine.may_train:
        objectives = {name: _as_tuned(each, engine.store.root) for name, each in objectives.items()}
    paths = {engine.store.root / journal_path(each): each for each in objectives.values()}
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        for path in sorted(paths):
            stack.enter_context(locked(path.with_suffix(".lock")))
        selections = [Selection(each, open_study(path, each)) for path, each in paths.items()]
        try:
            _drive(list(map(_forgetting_failure, selections, paths)), engine)
        except KeyboardInterrupt:
            if not may_end_early or not all(selection.ranked() for selection in selections):
                raise
        return {s.objective.agent: _tuned(s) for s in selections}


def progress_of(objective: Objective, store_root: Path) -> tuple[Tuned | None, int]:
    """The outcome of a finished study, and the most runs still to come on each environment.
    It writes nothing and waits for no lock."""
    spec, n_done = objective.spec, 0
    try:
        selection = Selection(objective, read_study(store_root / journal_path(objective)))
    except MissingStudy:
        pass
    else:
        n_done = len(selection.trials())
        with quiet_optuna():
            if next(selection.rounds(), None) is None:
                return _tuned(selection), 0
    return None, (spec.n_trials - n_done) * spec.n_fit + spec.n_finalists * spec.n_confirm


def _as_tuned(objective: Objective, store_root: Path) -> Objective:
    """Scoring fitted agents in a new way must not reopen the choice of their settings."""
    candidates = chain([objective], scored_otherwise(objective, store_root))
    return next((each for each in candidates if progress_of(each, store_root)[0]), objective)


def _forgetting_failure(selection: Selection, path: Path) -> Rounds:
    try:
        yield from selection.rounds()
    except NoTrialFinished:
        if not selection.journal.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            path.unlink()  # so that the next command tries them again
        raise


def _drive(active: Sequence[Rounds], engine: Engine) -> None:
    """Every agent's next jobs go to the workers together."""
    replies: list[Any] = [None] * len(active)
    while active:
        resumed = zip(active, map(_resumed, active, replies), strict=True)
        asked = [(rounds, jobs) for rounds, jobs in resumed if jobs is not None]
        engine.start([job for _, jobs in asked for job in jobs])
        active, replies = [rounds for rounds, _ in asked], [engine.wait(jobs) for _, jobs in asked]


def _resumed(rounds: Rounds, reply: Any) -> list[Job] | None:
    try:
        return rounds.send(reply)
    except StopIteration:
        return None


def _tuned(selection: Selection) -> Tuned:
    objective = selection.objective
    values = objective.space.values_at(selection.chosen())
    return Tuned(values, objective.final(values), study_facts(selection))
