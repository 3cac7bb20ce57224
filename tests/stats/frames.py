"""Small tables and samples for the tests of the statistics."""

import numpy as np
import pandas as pd

from rlverdict.stats import StatisticsSettings
from rlverdict.stats.sample import Sample


def quick(**values):
    return StatisticsSettings.parse({"n_resamples": 200, "curve_resamples": 200} | values)


def frame(**agents):
    """Each agent gives a list of scores, or a list for each environment; "crash" is a failure."""
    rows = [
        (agent, env, run, *(("failed", np.nan) if score == "crash" else ("ok", float(score))))
        for agent, given in agents.items()
        for env, scores in (given if isinstance(given, dict) else {"env": given}).items()
        for run, score in enumerate(scores)
    ]
    return pd.DataFrame(rows, columns=["agent", "env", "run", "status", "score"])


def sample(agent, *strata, shared_runs=False, paired=False):
    tasks = tuple(f"task{i}" for i in range(len(strata)))
    scores = tuple(np.array(s, float) for s in strata)
    return Sample(agent, "env", tasks, scores, shared_runs, by_run=scores if paired else ())


def row(table, **values):
    [found] = table[(table[list(values)] == pd.Series(values)).all(axis=1)].itertuples()
    return found


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)
