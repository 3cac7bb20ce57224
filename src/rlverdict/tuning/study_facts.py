"""What a report says about a finished study."""

from collections.abc import Mapping

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlverdict.experiment.facts import TrialFacts, TuningFacts
from rlverdict.experiment.spec.environment import short_name
from rlverdict.tuning.objective import Measure, Objective

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_FEWEST_TRIALS_FOR_IMPORTANCE = 4


def study_facts(
    study: optuna.Study,
    journal: str,
    objective: Objective,
    confirmed: Mapping[int, Measure],
    chosen: FrozenTrial,
) -> TuningFacts:
    spec, trials = objective.spec, study.trials
    costs = [trial.user_attrs for trial in trials] + [m._asdict() for m in confirmed.values()]
    return TuningFacts(
        agent=objective.cells[0].agent,
        study=journal,
        sampler=spec.sampler_method,
        pruner=spec.pruner_method if len(objective.stages) > 1 else "none",
        n_fit=spec.n_fit,
        n_confirm=spec.n_confirm if confirmed else 0,
        steps=sum(cost.get("steps", 0) for cost in costs),
        seconds=sum(cost.get("seconds", 0) for cost in costs),
        trials=[_trial_facts(trial, confirmed.get(trial.number)) for trial in trials],
        importances=_importances(study),
        chosen_trial=chosen.number,
        chosen=chosen.user_attrs["init_kwargs"],
        tuning_score=chosen.value,
        normalised=objective.is_normalised,
        custom_score=spec.evaluation_function and short_name(spec.evaluation_function),
    )


def _trial_facts(trial: FrozenTrial, confirmed: Measure | None) -> TrialFacts:
    return TrialFacts(
        number=trial.number,
        state=_STATES[trial.state],
        score=None if trial.state == TrialState.FAIL else trial.value,
        parameters=trial.user_attrs.get("init_kwargs", trial.params),
        confirmed_score=confirmed and confirmed.score,
        error=trial.user_attrs.get("error") or (confirmed and confirmed.error),
    )


def _importances(study: optuna.Study) -> dict[str, float]:
    """Judged at the first stage that pruned: the complete trials are few, and all good."""
    scored = [trial for trial in study.trials if trial.intermediate_values]
    stage = min(max(trial.intermediate_values) for trial in scored if trial.value is not None)
    level = optuna.create_study(direction=study.direction)
    level.add_trials(
        optuna.trial.create_trial(
            params=t.params, distributions=t.distributions, value=t.intermediate_values[stage]
        )
        for t in scored
        if stage in t.intermediate_values
    )
    values = {trial.value for trial in level.trials}
    if len(level.trials) < _FEWEST_TRIALS_FOR_IMPORTANCE or len(values) == 1:
        return {}
    found = optuna.importance.get_param_importances(level)
    return {name: float(share) for name, share in found.items()}
