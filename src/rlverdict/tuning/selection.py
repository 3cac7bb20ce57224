"""Choosing one agent's values: search, rerun the best few on further seeds, take the best."""

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlverdict.common.errors import SettingError
from rlverdict.engine.scheduler import Loop
from rlverdict.tuning.objective import Measure, Objective
from rlverdict.tuning.search import Search


class NoTrialFinished(SettingError):
    """There is nothing to choose from, and falling back to the defaults would hide that."""


class Selection:
    def __init__(self, objective: Objective, journal: optuna.Study) -> None:
        self.objective, self.spec, self.journal = objective, objective.spec, journal
        self.confirmed: dict[int, Measure] = {}
        """Each finalist's result on the further seeds, by trial number."""
        self._sign = 1 if objective.direction == "maximize" else -1

    def rounds(self) -> Loop:
        """Yields nothing if the journal already holds the whole selection."""
        yield from Search(self.objective, self.journal).rounds()
        if not self.ranked():
            raise self._give_up()
        finalists = self._finalists()
        if self.spec.n_confirm and len(finalists) > 1:
            yield from self._confirm(finalists)

    def trials(self) -> list[FrozenTrial]:
        """The journal may hold more, from a command that asked for more."""
        return self.journal.get_trials(deepcopy=False)[: self.spec.n_trials]

    def ranked(self) -> list[FrozenTrial]:
        """The complete trials, best first."""
        complete = [trial for trial in self.trials() if trial.state == TrialState.COMPLETE]
        return sorted(complete, key=lambda trial: -self._sign * (trial.value or 0))

    def chosen(self) -> FrozenTrial:
        """The finalist that did best on the further seeds, which did not select it."""
        ranked = self.ranked()
        scores = {n: m.score for n, m in self.confirmed.items() if m.score is not None}
        survivors = [trial for trial in ranked if trial.number in scores]
        return max(survivors, key=lambda t: self._sign * scores[t.number], default=ranked[0])

    def _finalists(self) -> list[FrozenTrial]:
        """Samplers repeat a good choice, and its copies would leave nothing to choose from."""
        distinct: dict[str, FrozenTrial] = {}
        for trial in self.ranked():
            searched = [p for p in trial.params.items() if not self.objective.space.is_pinned(p[0])]
            distinct.setdefault(repr(searched), trial)
        return list(distinct.values())[: self.spec.n_finalists]

    def _confirm(self, finalists: list[FrozenTrial]) -> Loop:
        n_confirm, objective = self.spec.n_confirm, self.objective
        keys = {t.number: f"trial {t.number} on {n_confirm} more seeds" for t in finalists}
        jobs = {
            trial.number: objective.jobs(
                objective.configured(objective.space.values_at(trial)),
                f"finalist {trial.number}",
                n_confirm,
            )
            for trial in finalists
            if keys[trial.number] not in self.journal.user_attrs
        }
        outcomes = iter((yield [job for own in jobs.values() for job in own]) if jobs else ())
        for number, own in jobs.items():
            measure = objective.measure(own, [next(outcomes) for _ in own])
            self.journal.set_user_attr(keys[number], measure._asdict())
        recorded = self.journal.user_attrs
        self.confirmed = {number: Measure(**recorded[key]) for number, key in keys.items()}

    def _give_up(self) -> NoTrialFinished:
        trials = self.trials()
        errors = [trial.user_attrs["error"] for trial in trials if trial.state == TrialState.FAIL]
        cause = f"The first error: {errors[0]}" if errors else "All were pruned; see pruner_kwargs."
        where = f" on {self.objective.env}" if self.objective.env else ""
        problem = f"none of its {len(trials)} tuning trials{where} finished. {cause}"
        return NoTrialFinished(("agents", self.objective.agent), problem)
