"""Limits on an experiment's size, far above real use, so that a mistake is refused at once."""

import math
from typing import TYPE_CHECKING

from rlverdict.common.errors import SettingError
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.config.tuning import TuningSpec

if TYPE_CHECKING:
    from rlverdict.config.models import Experiment

MOST_RUNS = 1_000_000
MOST_CELLS = 20_000
MOST_STORED_POLICIES = 10_000
MOST_EVALUATION_EPISODES = 10_000_000
MOST_STEPS_OF_AN_EPISODE = 10**9


def refuse_excess(experiment: "Experiment") -> None:
    sizes = [math.prod(map(len, agent.grid.values())) for agent in experiment.agents.values()]
    n_cells = sum(sizes) * len(experiment.tasks)
    if n_cells > MOST_CELLS:
        problem = f"{n_cells:,} pairs of agent and environment; the limit is {MOST_CELLS:,}."
        raise SettingError(("agents",), f"{problem} Use smaller grids, or `search`.")
    tuning = experiment.tuning or TuningSpec()
    _refuse_large_counts(experiment, tuning)
    n_tuned = len(experiment.tunable_agents) * len(experiment.tasks)
    planned = {
        "n_fit": n_cells * experiment.most_seeds,
        "tuning": 0 if tuning.timeout else n_tuned * tuning.n_trials * tuning.n_fit,
    }
    for key, n_runs in planned.items():
        if n_runs > MOST_RUNS:
            raise SettingError((key,), f"plans {n_runs:,} runs; the limit is {MOST_RUNS:,}.")


def _refuse_large_counts(experiment: "Experiment", tuning: TuningSpec) -> None:
    study = experiment.offpolicy or OffPolicySpec()
    counts = {
        ("n_sim",): (experiment.n_sim, MOST_EVALUATION_EPISODES),
        ("n_sim_curve",): (experiment.n_sim_curve, MOST_EVALUATION_EPISODES),
        ("tuning", "n_sim"): (tuning.n_sim, MOST_EVALUATION_EPISODES),
        ("tuning", "n_fit"): (tuning.n_fit, MOST_RUNS),
        ("tuning", "n_confirm"): (tuning.n_confirm, MOST_RUNS),
        ("tuning", "batch_size"): (min(tuning.batch_size, tuning.n_trials), MOST_RUNS),
        ("offpolicy", "n_excursions"): (study.n_excursions, MOST_EVALUATION_EPISODES),
        ("offpolicy", "excursion_spacing"): (study.excursion_spacing, MOST_STEPS_OF_AN_EPISODE),
    }
    for key, (count, limit) in counts.items():
        if count > limit:
            raise SettingError(key, f"{count:,} is too many; the limit is {limit:,}.")
