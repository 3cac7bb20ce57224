"""From what a script logged to a run's scores and training curve."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlverdict.agents.budget import Budget
from rlverdict.agents.history import Diverged, History
from rlverdict.common.errors import UserError
from rlverdict.config.source import LogSettings
from rlverdict.store.records import Scored, Scores
from rlverdict.store.run_tables import UNKNOWN_LENGTH

if TYPE_CHECKING:
    from rlverdict.importers.one_run import RunLog

_SHORT, _LONG = 0.75, 1.5


def read_log(out: Path, settings: LogSettings | None) -> "RunLog":
    from rlverdict.importers.one_run import read_run

    return read_run(out, settings or LogSettings())


def scores_of(log: "RunLog", budget: Budget | None) -> Scores:
    """Refuses a log that stops far short of the budget."""
    if not math.isfinite(log.score):
        raise Diverged(f"its log gives a score of {log.score}")
    evaluated = [
        Scored(spent=step, step=step, returns=rows.tolist(), lengths=[None] * len(rows))
        for step, rows in log.evaluations.dropna().groupby("step")["return"]
    ]
    notes = [*log.notes, *_about_length(log, budget)] if budget else list(log.notes)
    return Scores(
        horizon=0,
        exact=False,
        policies=evaluated,
        kind=log.kind,
        logged=log.description,
        logged_score=log.score,
        notes=notes,
    )


def history_of(log: "RunLog") -> History:
    history, episodes = History(), log.training
    history.steps = log.steps or 0
    history.add_episodes(
        episodes["step"], episodes["return"], episodes["length"].fillna(UNKNOWN_LENGTH)
    )
    return history


def _about_length(log: "RunLog", budget: Budget) -> list[str]:
    if budget.steps and log.steps is None:
        return ["its log counts no steps, so nothing shows that it kept to the budget."]
    points = np.unique((log.evaluations if log.kind == "evaluation" else log.training)["step"])
    reached = int(points[-1]) if budget.steps else log.episodes
    # A log of every tenth episode may number them in place of steps.
    if budget.episodes and (not reached or log.steps == budget.episodes):
        return []
    # A regular log ends at the last whole episode or evaluation, so one interval may be missing.
    interval = np.median(np.diff(points)) if budget.steps and len(points) > 3 else 0
    if reached + interval < _SHORT * budget.amount:
        has_more = (log.steps or 0) > reached and log.kind == "evaluation"
        cure = " To score its training returns instead, add logs: {returns: training}." * has_more
        raise UserError(f"the {log.kind} returns in its log stop at {reached:,} of {budget}.{cure}")
    if reached > _LONG * budget.amount:
        return [f"its log goes far past the budget of {budget}. Is {{{budget.unit}}} passed to it?"]
    return []
