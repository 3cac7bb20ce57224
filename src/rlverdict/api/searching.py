"""The search behind `AgentStats.optimize_hyperparams`. Optuna is imported only once it is used."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlverdict.api.session import open_engine
from rlverdict.common.errors import UserError
from rlverdict.experiment.options import RunOptions
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.spec.models import Experiment

if TYPE_CHECKING:
    from rlverdict.tuning.tuner import Tuned

Request = dict[str, Any]
"""A search's `tuning`, `search` and `init_kwargs`; once it has run, also `n_done`."""


def search(experiment: Experiment, cell: Cell, options: RunOptions) -> tuple["Tuned", Path]:
    """The winner, and the file of the study."""
    from rlverdict.tuning.tuner import objectives_of, tune

    objectives = objectives_of(experiment, [cell])
    with open_engine(options, cell.agent, "tune") as engine:
        [tuned] = tune(experiment, objectives, engine, may_end_early=True).values()
    return tuned, engine.store.root / tuned.facts.study


def study_of(path: Path | None, last: Request | None) -> Any:
    if path is None or last is None:
        return None
    from rlverdict.tuning.journal import read_study

    return read_study(path, last["n_done"])


def continued(last: Request | None, study: Any, n_trials: int, timeout: float | None) -> Request:
    if last is None:
        raise UserError("continue_previous needs an earlier optimize_hyperparams call.")
    request = dict(last)
    spent = sum(trial.user_attrs.get("seconds", 0) for trial in study.trials)
    more = {"n_trials": request.pop("n_done") + n_trials, "timeout": timeout and spent + timeout}
    return request | {"tuning": request["tuning"] | more}


def with_winner(
    own: Mapping[str, Any], earlier_winner: Mapping[str, Any] | None, tuned: "Tuned"
) -> dict[str, Any]:
    """The winner's arguments, but with the user's present values of those that were not tuned.
    `earlier_winner` is given if the search was continued, and so began from older arguments."""
    untuned = (tuned.init_kwargs if earlier_winner is None else own).keys() - tuned.values.keys()
    kept = untuned - (earlier_winner or {}).keys()
    return tuned.init_kwargs | {name: value for name, value in own.items() if name in kept}
