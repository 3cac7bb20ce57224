"""Tuning agents side by side: search, rerun the best few on further seeds, choose."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.common.files import locked
from rlverdict.common.names import slug
from rlverdict.experiment.engine import Engine
from rlverdict.experiment.facts import TuningFacts
from rlverdict.experiment.preflight import preflight
from rlverdict.experiment.running.building import agent_class_of
from rlverdict.experiment.running.job import Job, Outcome
from rlverdict.experiment.runs import Cell, Identity
from rlverdict.experiment.spec.models import Experiment
from rlverdict.experiment.spec.tuning import TuningSpec
from rlverdict.tuning.journal import open_study
from rlverdict.tuning.methods import make_pruner, make_sampler, quiet_optuna
from rlverdict.tuning.objective import Measure, Objective
from rlverdict.tuning.search import Search
from rlverdict.tuning.space import Space
from rlverdict.tuning.study_facts import study_facts

_DRAWS_TO_FIND_A_VALID_ONE = 10
_SIZE_OF_THE_STUDY = {"n_trials": 1, "timeout": None, "n_finalists": 1, "n_confirm": 0}


@dataclass(frozen=True)
class Tuned:
    values: dict[str, Any]
    """The chosen constructor arguments."""
    init_kwargs: dict[str, Any]
    """The agent's own arguments with those laid over them."""
    facts: TuningFacts


def objectives_of(experiment: Experiment, cells: Sequence[Cell]) -> dict[str, Objective]:
    """The agents that have something to tune, each checked as far as it can be untrained."""
    spec, objectives = experiment.tuning or TuningSpec(), {}
    for name in experiment.tunable_agents:
        own = [cell for cell in cells if cell.agent == name]
        with under_key("agents", name):
            cls = agent_class_of(own[0].recipe)
        space = Space(cls, experiment.agents[name].search, experiment.global_init_kwargs)
        is_cost = experiment.statistics.lower_is_better
        objective = Objective(own, spec, space, experiment.references, is_cost)
        with quiet_optuna():
            if _check(objective):
                objectives[name] = objective
    if not objectives:
        problem = "no agent has anything to tune. Give one a `search`, or remove this block."
        raise SettingError(("tuning",), problem)
    if len(experiment.tasks) > 1 and (
        missing := experiment.tasks.keys() - experiment.references.keys()
    ):
        problem = "tuning across a suite averages its scores, so add normalise: {low, high}."
        raise SettingError(("envs", min(missing)), problem)
    return objectives


def _check(objective: Objective) -> bool:
    """Whether there is a space. A few invalid points in it are only failed trials."""
    spec, space = objective.spec, objective.space
    faults: list[UserError] = []
    for draw in range(_DRAWS_TO_FIND_A_VALID_ONE):
        try:
            values = space.random_trial(draw)[1]
            for cell in objective.configured(values) if values else ():
                preflight(cell)
            break
        except UserError as fault:
            faults.append(fault)
        except Exception as error:
            where = ("agents", objective.cells[0].agent)
            faults.append(SettingError(where, f"sample_parameters raised {error!r}."))
    else:
        raise faults[0]
    if not values:
        return False
    make_sampler(spec, 0)
    make_pruner(spec, 1)
    if spec.sampler_method == "grid":
        space.grid(spec.sampler_kwargs.get("search_space"), 0)
    with under_key("tuning", "evaluation_function"):
        import_dotted(spec.evaluation_function)
    return True


def tune(
    experiment: Experiment,
    objectives: dict[str, Objective],
    engine: Engine,
    may_end_early: bool = False,
) -> dict[str, Tuned]:
    """Every agent's next jobs go to the workers together. With `may_end_early`, Ctrl-C ends the
    search and keeps the best trial so far."""
    paths = {name: engine.store.root / _journal_path(o) for name, o in objectives.items()}
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        for path in sorted(paths.values()):
            stack.enter_context(locked(path.with_suffix(".lock")))
        tuners = {name: _Tuner(experiment, o, paths[name]) for name, o in objectives.items()}
        try:
            _drive([tuner.rounds() for tuner in tuners.values()], engine)
        except KeyboardInterrupt:
            if not may_end_early or not all(tuner.ranked() for tuner in tuners.values()):
                raise
        return {name: tuner.choice(engine.store.root) for name, tuner in tuners.items()}


def _drive(active: list[Generator[list[Job], Any]], engine: Engine) -> None:
    replies: list[Any] = [None] * len(active)
    while active:
        resumed = zip(active, map(_resumed, active, replies), strict=True)
        asked = [(rounds, jobs) for rounds, jobs in resumed if jobs is not None]
        engine.start([job for _, jobs in asked for job in jobs])
        active, replies = [rounds for rounds, _ in asked], [engine.wait(jobs) for _, jobs in asked]


def _resumed(rounds: Generator[list[Job], Any], reply: Any) -> list[Job] | None:
    try:
        return rounds.send(reply)
    except StopIteration:
        return None


def _journal_path(objective: Objective) -> Path:
    cells = objective.configured({})
    identity = Identity.of(
        [(c.env, c.seed, c.budget, c.identity.key, c.evaluation_identity.key) for c in cells],
        objective.spec.model_copy(update=_SIZE_OF_THE_STUDY),
        list(objective.space.search.items()),
        objective.references if objective.is_normalised else None,
        objective.direction,
    )
    return Path("studies", f"{slug(cells[0].agent)}-{identity.key}.log")


class _Tuner:
    def __init__(self, experiment: Experiment, objective: Objective, path: Path) -> None:
        self.objective, self.spec, self.path = objective, objective.spec, path
        self.agent = objective.cells[0].agent
        self.own_kwargs = experiment.agents[self.agent].init_kwargs
        self.journal = open_study(path, self.agent, objective.direction)
        self.sign = 1 if objective.direction == "maximize" else -1
        self.confirmed: dict[int, Measure] = {}

    def trials(self) -> list[FrozenTrial]:
        return self.journal.trials[: self.spec.n_trials]

    def ranked(self) -> list[FrozenTrial]:
        complete = [trial for trial in self.trials() if trial.state == TrialState.COMPLETE]
        return sorted(complete, key=lambda trial: -self.sign * (trial.value or 0))

    def rounds(self) -> Generator[list[Job], list[Outcome]]:
        yield from Search(self.objective, self.journal).rounds()
        if not self.ranked():
            trials = self.trials()
            self.path.unlink()  # so that the next command tries them again
            error = next(filter(None, (trial.user_attrs.get("error") for trial in trials)), "")
            problem = f"none of its {len(trials)} tuning trials finished. The first error: {error}"
            raise SettingError(("agents", self.agent), problem)
        finalists = self.ranked()[: self.spec.n_finalists]
        if self.spec.n_confirm and len(finalists) > 1:
            yield from self._confirm(finalists)

    def _confirm(self, finalists: list[FrozenTrial]) -> Generator[list[Job], list[Outcome]]:
        n_confirm, objective = self.spec.n_confirm, self.objective
        keys = {
            trial.number: f"trial {trial.number} on {n_confirm} more seeds" for trial in finalists
        }
        jobs = {
            trial.number: objective.jobs(
                objective.configured(objective.space.values_at(trial.params)),
                f"finalist {trial.number}",
                n_confirm,
                None,
            )
            for trial in finalists
            if keys[trial.number] not in self.journal.user_attrs
        }
        outcomes = iter((yield [job for own in jobs.values() for job in own]))
        for number, own in jobs.items():
            measure = objective.measure(own, [next(outcomes) for _ in own])
            self.journal.set_user_attr(keys[number], measure._asdict())
        recorded = self.journal.user_attrs
        self.confirmed = {number: Measure(**recorded[key]) for number, key in keys.items()}

    def choice(self, store_root: Path) -> Tuned:
        """The finalist that did best on the further seeds, which did not select it."""
        ranked = self.ranked()
        scores = {n: m.score for n, m in self.confirmed.items() if m.score is not None}
        survivors = [trial for trial in ranked if trial.number in scores]
        chosen = max(survivors, key=lambda t: self.sign * scores[t.number], default=ranked[0])
        space = self.objective.space
        values = space.values_at(chosen.params)
        study = optuna.create_study(direction=self.journal.direction)
        study.add_trials(self.trials())
        where = self.path.relative_to(store_root).as_posix()
        facts = study_facts(study, where, self.objective, self.confirmed, chosen)
        return Tuned(values, space.laid_over(self.own_kwargs, values), facts)
