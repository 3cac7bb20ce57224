"""Tuning without Kedro, and with or without training."""

from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.groups import groups_of
from rlverdict.engine.jobs.job import Outcome
from rlverdict.engine.scheduler import Scheduler
from rlverdict.tuning.checks import objectives_of
from rlverdict.tuning.journal import read_study
from rlverdict.tuning.objective import Measure, Objective
from rlverdict.tuning.tuner import tune
from tests.tuning.toys import height

TOYS = "tests.tuning.toys"
ECHO = {"constructor": f"{TOYS}.Echo"}
UNIT = {"low": 0, "high": 1}


def experiment(agent=None, more=None, **tuning):
    bowl = {"agent_class": f"{TOYS}.Bowl", "search": {"x": UNIT, "y": UNIT}}
    defaults = {"n_trials": 4, "n_fit": 1, "n_sim": 1, "n_confirm": 0, "pruner_method": "none"}
    return Experiment.parse(
        {
            "name": "toy",
            "budget": {"steps": 8},
            "eval_horizon": 1,
            "ignore_inputs": "$*_AT_STEP",
            "train_env": ECHO,
            "agents": {"a": bowl | (agent or {})},
            "tuning": defaults | tuning,
        }
        | (more or {})
    )


def checked(spec):
    return objectives_of(spec, groups_of(spec))


def engine_in(folder, **options):
    return Scheduler(RunOptions(output_dir=folder, **{"launcher": "sequential"} | options))


def tuned(folder, spec, may_end_early=False, **options):
    with engine_in(folder, **options) as scheduler:
        return tune(checked(spec), scheduler, may_end_early)["a"]


def study_of(folder, result):
    return read_study(folder / "06_models" / result.metadata.study)


def summary(folder, result):
    trials = study_of(folder, result).trials
    return [(t.number, t.state, t.params, t.intermediate_values) for t in trials]


def skip_training(monkeypatch):
    """Score trials by the formula, for tests of the search alone that need many of them."""

    def measure(self, jobs, outcomes):
        run = jobs[0].run
        given = run.group.recipe.init_kwargs
        return Measure(height(given["x"], given.get("y", 0.7)), None, run.until, 0.0)

    monkeypatch.setattr(Scheduler, "submit", lambda self, jobs: None)
    monkeypatch.setattr(Scheduler, "wait", lambda self, jobs: [Outcome()] * len(jobs))
    monkeypatch.setattr(Objective, "measure", measure)
