"""One agent's search, in batches whose trials advance together.

A trial depends only on the seed and on the trials numbered before it, never on which finished
first. So the study is the same for any number of workers, and a longer one extends a shorter.
"""

from collections.abc import Generator
from dataclasses import dataclass, field

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlverdict.common.dotted import describe_exception
from rlverdict.experiment.running.job import Job, Outcome
from rlverdict.experiment.runs import Cell, derive_seed
from rlverdict.experiment.store.fingerprint import to_json
from rlverdict.tuning.methods import make_pruner, make_sampler
from rlverdict.tuning.objective import Measure, Objective

Rounds = Generator[list[Job], list[Outcome]]


@dataclass
class _LiveTrial:
    trial: optuna.Trial
    recorded: FrozenTrial | None
    """What the journal already says, when an incomplete batch is replayed to extend it."""
    cells: list[Cell] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)


class Search:
    def __init__(self, objective: Objective, journal: optuna.Study) -> None:
        self.objective, self.spec, self.journal = objective, objective.spec, journal
        cell = objective.cells[0]
        self.seed = derive_seed(cell.seed, "sampler", cell.agent)
        self.n_trials, self.grid = self.spec.n_trials, []
        if self.spec.sampler_method == "grid":
            self.grid = objective.space.grid(
                self.spec.sampler_kwargs.get("search_space"), self.seed
            )
            self.n_trials = min(self.n_trials, len(self.grid))

    def rounds(self) -> Rounds:
        """Yields jobs and receives their outcomes, until the journal has every trial."""
        recorded = self.journal.trials
        size = self.spec.batch_size
        whole_batches = len(recorded) // size * size
        pruner = make_pruner(self.spec, len(self.objective.stages))
        study = optuna.create_study(
            study_name=self.journal.study_name, direction=self.journal.direction, pruner=pruner
        )
        study.add_trials(recorded[:whole_batches])
        while len(recorded) < self.n_trials and not self._is_out_of_time(recorded):
            first = len(study.get_trials(deepcopy=False))
            numbers = range(first, min(first + size, self.n_trials))
            asked = [
                self._ask(study, n, recorded[n] if n < len(recorded) else None) for n in numbers
            ]
            yield from self._advance(study, [live for live in asked if live])
            for trial in study.get_trials(deepcopy=False)[len(recorded) :]:
                self.journal.add_trial(trial)
                recorded.append(trial)

    def _is_out_of_time(self, recorded: list[FrozenTrial]) -> bool:
        # Counted at whole batches, so that a kill in the middle of one changes nothing.
        counted = recorded[: len(recorded) // self.spec.batch_size * self.spec.batch_size]
        spent = sum(trial.user_attrs.get("seconds", 0) for trial in counted)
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
            trial.set_user_attr("error", f"sample_parameters raised {describe_exception(error)}")
            study.tell(trial, state=TrialState.FAIL)
            return None
        trial.set_user_attr("init_kwargs", to_json(values))
        return _LiveTrial(trial, recorded, self.objective.configured(values))

    def _advance(self, study: optuna.Study, batch: list[_LiveTrial]) -> Rounds:
        stages = self.objective.stages
        for stage, until in enumerate(stages):
            for live in batch:
                purpose = f"trial {live.trial.number}"
                jobs = self.objective.jobs(live.cells, purpose, self.spec.n_fit, until)
                live.jobs = [] if live.recorded else jobs
            outcomes = iter((yield [job for live in batch for job in live.jobs]))
            going_on = []
            for live in batch:
                measure = self._measure(live, stage, [next(outcomes) for _ in live.jobs])
                if _tell(study, live.trial, measure, stage, is_last=stage == len(stages) - 1):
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
    trial.set_user_attr("steps", measure.steps)
    trial.set_user_attr("seconds", measure.seconds)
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
