"""Tuning agents side by side on one scheduler."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from optuna.trial import TrialState

from rlverdict.common.errors import NotStarted
from rlverdict.common.files import locked
from rlverdict.engine.jobs.job import Refusal
from rlverdict.engine.reasons import FORCED, NotFitted, have_changed
from rlverdict.engine.reuse import Reuse
from rlverdict.engine.scheduler import Loop, Scheduler, advanced
from rlverdict.results.metadata import TuningMetadata
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.inputs.versions import Version
from rlverdict.store.runs import RunGroup
from rlverdict.tuning.journal import (
    MissingStudy,
    journal_path,
    locate_study,
    open_study,
    read_study,
    scored_otherwise,
)
from rlverdict.tuning.methods import quiet_optuna
from rlverdict.tuning.objective import Objective
from rlverdict.tuning.selection import NoTrialFinished, Selection
from rlverdict.tuning.study_metadata import study_metadata

K = TypeVar("K")


@dataclass(frozen=True)
class Tuned:
    values: dict[str, Any]
    """The chosen constructor arguments."""
    groups: list[RunGroup]
    """The agent with those values, on each environment."""
    metadata: TuningMetadata


def tune(
    objectives: Mapping[K, Objective],
    scheduler: Scheduler,
    may_end_early: bool = False,
    chose_nothing: Callable[[K, str], None] = lambda key, problem: None,
) -> dict[K, Tuned]:
    """One search for each objective. One that chooses nothing is an error, unless another of the
    same agent and tasks does choose: it is then left out, and given to `chose_nothing`.

    With `may_end_early`, Ctrl-C ends the search and keeps the best trial so far. The scheduler
    is then fit only to be closed."""
    if not scheduler.may_train:
        return {name: _finished(each, scheduler) for name, each in objectives.items()}
    root = scheduler.store.root
    studies = [(locate_study(each, scheduler.reuse), each) for each in objectives.values()]
    scheduler.commit()
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        # Whoever has a later search has the first too, and thousands of locks would be too many.
        for path in sorted(root / journal_path(study) for study, o in studies if not o.search):
            stack.enter_context(locked(path.with_suffix(".lock")))
        selections, said = [], set()
        failures: dict[Selection, NoTrialFinished] = {}
        for study, objective in studies:
            if study.is_new and (study.changed or objective.groups[0].is_forced):
                reason = have_changed(study.changed) if study.changed else FORCED
                if (remark := f"Tuning {objective.agent} again: {reason}.") not in said:
                    said.add(remark)
                    scheduler.remark(remark)
            study.add(root, ())
            journal = open_study(root / journal_path(study), objective)
            selections.append((Selection(objective, journal), study))
        try:
            scheduler.drive([_recorded(*each, root, failures) for each in selections])
        except KeyboardInterrupt:
            if not may_end_early or not all(selection.ranked() for selection, _ in selections):
                raise
        tuned = {}
        for key, (selection, study) in zip(objectives, selections, strict=True):
            if selection in failures:
                chose_nothing(key, failures[selection].problem)
            else:
                tuned[key] = _tuned(selection, study)
        return tuned


def progress_of(objective: Objective, reuse: Reuse) -> tuple[Tuned | None, int]:
    """For all of an agent's searches: once they are finished, the first one's outcome on every
    task, and until then the most runs still to come on each. It writes nothing, and waits for no
    lock."""
    runs_left: Counter[str | None] = Counter()
    outcomes = []
    for search in objective.searches():
        tuned, n_runs = _progress(search, reuse)
        runs_left[search.env] += n_runs
        outcomes.append(tuned)
    if not all(outcomes):
        return None, max(runs_left.values())
    firsts = [tuned for tuned in outcomes if tuned and not tuned.metadata.search]
    return replace(firsts[0], groups=[group for tuned in firsts for group in tuned.groups]), 0


def _progress(objective: Objective, reuse: Reuse) -> tuple[Tuned | None, int]:
    spec, n_done, study = objective.spec, 0, locate_study(objective, reuse)
    try:
        selection = Selection(objective, read_study(reuse.store.root / journal_path(study)))
    except MissingStudy:
        pass
    else:
        n_done = len(selection.trials())
        with quiet_optuna():
            if next(selection.rounds(), None) is None:
                return _tuned(selection, study), 0
    return None, (spec.n_trials - n_done) * spec.n_fit + spec.n_finalists * spec.n_confirm


def finished_study(objective: Objective, scheduler: Scheduler) -> Tuned | None:
    """Scoring fitted agents in a new way must not reopen the choice of their settings."""
    others = () if scheduler.may_train else scored_otherwise(objective, scheduler.reuse)
    outcomes = (_progress(each, scheduler.reuse)[0] for each in chain([objective], others))
    return next(filter(None, outcomes), None)


def _finished(objective: Objective, scheduler: Scheduler) -> Tuned:
    if tuned := finished_study(objective, scheduler):
        return tuned
    changed = locate_study(objective, scheduler.reuse).changed
    because = f" ({have_changed(changed)})" if changed else ""
    problem = f"{objective.agent} is not tuned, and so not fitted, with these settings{because}."
    raise NotFitted(f"{problem} {NotFitted.cure}")


def _recorded(
    selection: Selection, study: Version, root: Path, failures: dict[Selection, NoTrialFinished]
) -> Loop:
    """The selection's rounds. What its runs used is recorded before the journal learns of them."""
    rounds, objective = selection.rounds(), selection.objective
    outcomes: Any = None
    while True:
        study.add(root, (each for outcome in outcomes or () for each in outcome.inputs))
        # Drawing values and scoring by `evaluation_function` happen here.
        with recording(objective.groups[0].project, store=root) as recorder:
            try:
                jobs = advanced(rounds, outcomes)
            except NoTrialFinished as failure:
                if not selection.journal.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
                    (root / journal_path(study)).unlink()  # so that the next command tries again
                failures[selection] = failure
                failed = [(each.objective.agent, each.objective.env) for each in failures]
                if failed.count((objective.agent, objective.env)) == objective.spec.searches:
                    raise
                return
            study.add(root, recorder.inputs())
        if jobs is None:
            return
        outcomes = yield jobs
        for refusal in (each.failure for each in outcomes if isinstance(each.failure, Refusal)):
            raise NotStarted(refusal.message)  # the journal would keep it as a failed trial


def _tuned(selection: Selection, study: Version) -> Tuned:
    objective = selection.objective
    values = objective.space.values_at(selection.chosen())
    return Tuned(values, objective.final(values), study_metadata(selection, journal_path(study)))
