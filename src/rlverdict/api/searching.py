"""The search behind `AgentStats.optimize_hyperparams`. Optuna is imported only once it is used."""

from collections.abc import Collection, Mapping
from typing import Any

from rlverdict.api import planning
from rlverdict.api.arguments import Arguments
from rlverdict.api.state import State
from rlverdict.common.errors import UserError
from rlverdict.lifecycle.command import open_command
from rlverdict.results.metadata import TuningMetadata


def begin_search(
    stats: Arguments, tuning: Mapping[str, Any], search: Mapping[str, Any] | None, n_jobs: int
) -> TuningMetadata:
    request = {"tuning": tuning, "search": search, "init_kwargs": dict(stats.init_kwargs)}
    return _search(stats, request, n_jobs, chosen_earlier=())


def continue_search(
    stats: Arguments, n_trials: int, timeout: float | None, n_jobs: int
) -> TuningMetadata:
    """Its trials keep the arguments that the search began with, so that they are comparable."""
    state = stats._state
    if state.last_tuning is None:
        raise UserError("continue_previous needs an earlier optimize_hyperparams call.")
    trials = study_of(state).trials
    spent = sum(trial.user_attrs["seconds"] for trial in trials)
    more = {"n_trials": len(trials) + n_trials, "timeout": timeout and spent + timeout}
    request = state.last_tuning | {"tuning": state.last_tuning["tuning"] | more}
    return _search(stats, request, n_jobs, chosen_earlier=state.best_hyperparams or ())


def study_of(state: State) -> Any:
    if state.study is None:
        return None
    from rlverdict.tuning.journal import read_study

    return read_study(state.study, state.n_trials)


def _search(
    stats: Arguments, request: dict[str, Any], n_jobs: int, chosen_earlier: Collection[str]
) -> TuningMetadata:
    from rlverdict.tuning.checks import objectives_of
    from rlverdict.tuning.tuner import tune

    reuse = planning.present_state(stats)
    experiment = planning.experiment_of(stats, **request)
    group = reuse.prepared(planning.group_of(stats, experiment))
    objectives = objectives_of(experiment, [group])
    with open_command(planning.options_of(stats, n_jobs)) as command:
        command.track(group.agent, "tune", {})
        tuned = tune(objectives, command.scheduler, may_end_early=True)[group.agent]
        if command.tracker is not None:
            command.tracker.tuned(tuned.metadata)

    # The user's present arguments stay, but an earlier winner's are taken back.
    own = {k: v for k, v in stats.init_kwargs.items() if k not in chosen_earlier}
    own |= {k: v for k, v in request["init_kwargs"].items() if k in chosen_earlier}
    stats.init_kwargs = objectives[group.agent].space.laid_over(own, tuned.values)
    state = stats._state
    state.spent, state.run_folders, state.is_loaded = 0, [], False
    state.study = command.scheduler.store.root / tuned.metadata.study
    state.last_tuning, state.n_trials = request, len(tuned.metadata.trials)
    state.best_hyperparams = tuned.values
    return tuned.metadata
