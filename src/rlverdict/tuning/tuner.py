"""Tuning agents side by side on one engine."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rlverdict.common.files import locked
from rlverdict.experiment.engine import Engine
from rlverdict.experiment.facts import TuningFacts
from rlverdict.experiment.running.job import Job
from rlverdict.experiment.spec.models import Experiment
from rlverdict.tuning.checks import objectives_of
from rlverdict.tuning.journal import journal_path
from rlverdict.tuning.methods import quiet_optuna
from rlverdict.tuning.objective import Objective
from rlverdict.tuning.search import Rounds
from rlverdict.tuning.selection import Selection
from rlverdict.tuning.study_facts import study_facts

__all__ = ["Tuned", "objectives_of", "tune"]


@dataclass(frozen=True)
class Tuned:
    values: dict[str, Any]
    """The chosen constructor arguments."""
    init_kwargs: dict[str, Any]
    """The agent's own arguments with those laid over them."""
    facts: TuningFacts


def tune(
    experiment: Experiment,
    objectives: dict[str, Objective],
    engine: Engine,
    may_end_early: bool = False,
) -> dict[str, Tuned]:
    """With `may_end_early`, Ctrl-C ends the search and keeps the best trial so far. The engine
    is then fit only to be closed."""
    root = engine.store.root
    paths = {name: root / journal_path(objective) for name, objective in objectives.items()}
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        for path in sorted(paths.values()):
            stack.enter_context(locked(path.with_suffix(".lock")))
        selections = [Selection(objectives[name], path) for name, path in paths.items()]
        try:
            _drive([selection.rounds() for selection in selections], engine)
        except KeyboardInterrupt:
            if not may_end_early or not all(selection.ranked() for selection in selections):
                raise
        return {s.objective.agent: _tuned(experiment, s) for s in selections}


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


def _tuned(experiment: Experiment, selection: Selection) -> Tuned:
    space = selection.objective.space
    values = space.values_at(selection.chosen())
    own = experiment.agents[selection.objective.agent].init_kwargs
    return Tuned(values, space.laid_over(own, values), study_facts(selection))
