"""What a report says about a finished study."""

from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlverdict.config.environment import short_name
from rlverdict.results.metadata import TrialMetadata, TuningMetadata
from rlverdict.tuning.objective import Measure, Objective
from rlverdict.tuning.selection import Selection

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_FEWEST_TRIALS_FOR_IMPORTANCE = 4
# Importance compares the good trials with all. Optuna takes the best tenth, which in a short study
# is two trials: they always lie in a narrow part of a range, so any range outweighs every choice.
_GOOD_TRIALS = 20


def study_metadata(selection: Selection, journal: Path) -> TuningMetadata:
    objective, confirmed, chosen = selection.objective, selection.confirmed, selection.chosen()
    spec, trials = objective.spec, selection.trials()
    costs = [trial.user_attrs for trial in trials] + [m._asdict() for m in confirmed.values()]
    return TuningMetadata(
        agent=objective.agent,
        search=objective.search,
        env=objective.env,
        study=journal.as_posix(),
        sampler=spec.sampler_method,
        pruner=spec.pruner_method if len(objective.stages) > 1 else "none",
        n_fit=spec.n_fit,
        n_confirm=spec.n_confirm if confirmed else 0,
        steps=sum(cost.get("steps", 0) for cost in costs),
        seconds=sum(cost.get("training_seconds", 0) for cost in costs),
        trials=[_trial_metadata(trial, confirmed.get(trial.number)) for trial in trials],
        importances=_importances(trials, objective),
        chosen_trial=chosen.number,
        chosen=chosen.user_attrs["init_kwargs"],
        tuning_score=chosen.value,
        normalised=objective.is_normalised,
        custom_score=spec.evaluation_function and short_name(spec.evaluation_function),
    )


def _trial_metadata(trial: FrozenTrial, confirmed: Measure | None) -> TrialMetadata:
    return TrialMetadata(
        number=trial.number,
        state=_STATES[trial.state],
        score=None if trial.state == TrialState.FAIL else trial.value,
        parameters=trial.user_attrs.get("init_kwargs", trial.params),
        confirmed_score=confirmed and confirmed.score,
        error=trial.user_attrs.get("error") or (confirmed and confirmed.error),
    )


def _importances(trials: list[FrozenTrial], objective: Objective) -> dict[str, float]:
    """Judged at the first stage that pruned: the complete trials are few, and all good."""
    stage = min(max(trial.intermediate_values) for trial in trials if trial.value is not None)
    level = optuna.create_study(direction=objective.direction)
    level.add_trials(
        optuna.trial.create_trial(
            params=t.params, distributions=t.distributions, value=t.intermediate_values[stage]
        )
        for t in trials
        if stage in t.intermediate_values
    )
    scored = level.get_trials(deepcopy=False)
    varied = [
        name
        for name in optuna.search_space.intersection_search_space(scored)
        if len({t.params[name] for t in scored}) > 1 and not objective.space.is_pinned(name)
    ]
    is_flat = len({trial.value for trial in scored}) == 1
    if len(scored) < _FEWEST_TRIALS_FOR_IMPORTANCE or is_flat or len(varied) < 2:
        return {}
    good_share = min(max(_GOOD_TRIALS / len(scored), 0.1), 0.5)
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=good_share)
    found = optuna.importance.get_param_importances(level, evaluator=evaluator, params=varied)
    return {name: float(share) for name, share in found.items()}
