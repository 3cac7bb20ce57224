"""One agent's search, in batches whose trials advance together.

A trial depends only on the seed and on the trials numbered before it, never on which finished
first. So the study is the same for any number of workers, and a longer one extends a shorter.
"""

from dataclasses import dataclass, field
from time import monotonic

import optuna
from optuna.pruners import NopPruner
from optuna.trial import FrozenTrial, TrialState

from rlverdict.common.dotted import describe_exception
from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.scheduler import Loop
from rlverdict.store.fingerprint import to_json
from rlverdict.store.runs import RunGroup, derive_seed
from rlverdict.tuning.grid import grid_points
from rlverdict.tuning.methods import make_pruner, make_sampler
from rlverdict.tuning.objective import Measure, Objective


@dataclass
class _LiveTrial:
    trial: optuna.Trial
    recorded: FrozenTrial | None
    """What the journal already says, when an incomplete batch is replayed to extend it."""
    groups: list[RunGroup] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)


class Search:
    def __init__(self, objective: Objective, journal: optuna.Study) -> None:
        self.objective, self.spec, self.journal = objective, objective.spec, journal
        group = objective.groups[0]
        self.seed = derive_seed(group.seed, objective.stream("sampler"), group.agent)
        self.n_trials, self.grid = self.spec.n_trials, []
        if self.spec.sampler_method == "grid":
            self.grid = grid_points(objective.space, self.spec, self.seed)
            self.n_trials = len(self.grid)

    def rounds(self) -> Loop:
        """Yields jobs and receives their outcomes, until the journal has every trial."""
        recorded, size = self.journal.trials, self.spec.batch_size
        study = optuna.create_study(
            study_name=self.objective.agent, direction=self.journal.direction
        )
        study.add_trials(self._whole_batches(recorded))
        while len(recorded) < self.n_trials and not self._is_out_of_time(recorded):
            started, first = monotonic(), len(self._whole_batches(recorded))
            # Under Hyperband a sampler would see one bracket's trials, too few to learn from.
            study.pruner = NopPruner()
            asked = [
                self._ask(study, n, recorded[n] if n < len(recorded) else None)
                for n in range(first, min(first + size, self.n_trials))
            ]
            study.pruner = make_pruner(self.spec, last_step=max(self.objective.stages))
            yield from self._advance(study, [live for live in asked if live])
            new = study.get_trials(deepcopy=False)[len(recorded) :]
            seconds_each = (monotonic() - started) / len(new)
            for trial in new:
                trial.set_user_attr("seconds", seconds_each)
                self.journal.add_trial(trial)
                recorded.append(trial)

    def _whole_batches(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return trials[: len(trials) - len(trials) % self.spec.batch_size]

    def _is_out_of_time(self, recorded: list[FrozenTrial]) -> bool:
        # Counted at whole batches, so that a kill in the middle of one changes nothing.
        spent = sum(trial.user_attrs["seconds"] for trial in self._whole_batches(recorded))
        return self.spec.timeout is not None and spent >= self.spec.timeout

    def _ask(
        self, study: optuna.Study, number: int, recorded: FrozenTrial | None
    ) -> _LiveTrial | None:
        study.sampler = make_sampler(self.spec, derive_seed(self.seed, number))
        if self.grid:
            study.enqueue_trial(self.grid[number])
        trial = study.ask()
        try:
            values = self.objective.space.sample(trial)
        except Exception as error:
            trial.set_user_attr("error", f"drawing its values raised {describe_exception(error)}")
            study.tell(trial, state=TrialState.FAIL)
            return None
        trial.set_user_attr("init_kwargs", to_json(values))
        return _LiveTrial(trial, recorded, self.objective.configured(values))

    def _advance(self, study: optuna.Study, batch: list[_LiveTrial]) -> Loop:
        for stage, until in self.objective.stages.items():
            for live in batch:
                purpose = f"trial {live.trial.number}"
                jobs = self.objective.jobs(live.groups, purpose, self.spec.n_fit, until)
                live.jobs = [] if live.recorded else jobs
            outcomes = iter((yield [job for live in batch for job in live.jobs]))
            going_on = []
            for live in batch:
                measure = self._measure(live, stage, [next(outcomes) for _ in live.jobs])
                if _tell(study, live.trial, measure, stage, is_last=until is None):
                    going_on.append(live)
            batch = going_on

    def _measure(self, live: _LiveTrial, stage: int, outcomes: list[Outcome]) -> Measure:
        if live.recorded is None:
            return self.objective.measure(live.jobs, outcomes)
        return Measure(live.recorded.intermediate_values.get(stage), None, 0, 0.0)


def _tell(
    study: optuna.Study, trial: optuna.Trial, measure: Measure, stage: int, is_last: bool
) -> bool:
    """Report one stage, and say whether the trial goes on."""
    for name, cost in ("steps", measure.steps), ("training_seconds", measure.training_seconds):
        # A run's costs are totals, but a failed one does not know all of its own.
        trial.set_user_attr(name, max(cost, trial.user_attrs.get(name, 0)))
    if measure.score is None:
        trial.set_user_attr("error", measure.error)
        study.tell(trial, state=TrialState.FAIL)
        return False
    trial.report(measure.score, stage)
    if is_last:
        study.tell(trial, measure.score)
    elif trial.should_prune():
        study.tell(trial, state=TrialState.PRUNED)
    else:
        return True
    return False
