"""Limits on an experiment's size, far above real use, so that a slip is refused at once."""

import math
from typing import TYPE_CHECKING

from rlverdict.common.errors import SettingError
from rlverdict.experiment.spec.tuning import TuningSpec

if TYPE_CHECKING:
    from rlverdict.experiment.spec.models import Experiment

MOST_RUNS = 1_000_000
MOST_CELLS = 20_000
MOST_STORED_POLICIES = 10_000


def refuse_excess(experiment: "Experiment") -> None:
    sizes = [math.prod(map(len, agent.grid.values())) for agent in experiment.agents.values()]
    n_cells = sum(sizes) * len(experiment.tasks)
    if n_cells > MOST_CELLS:
        problem = f"{n_cells:,} pairs of agent and environment; the limit is {MOST_CELLS:,}."
        raise SettingError(("agents",), f"{problem} Use smaller grids, or `search`.")
    tuning = experiment.tuning or TuningSpec()
    n_tuned = len(experiment.tunable_agents) * len(experiment.tasks)
    planned = {
        "n_fit": n_cells * experiment.most_seeds,
        "tuning": 0 if tuning.timeout else n_tuned * tuning.n_trials * tuning.n_fit,
    }
    for key, n_runs in planned.items():
        if n_runs > MOST_RUNS:
            raise SettingError((key,), f"plans {n_runs:,} runs; the limit is {MOST_RUNS:,}.")
