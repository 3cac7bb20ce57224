"""The best of many configurations, judged on runs that had no say in the choice."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.stats.sample import Sample
from rlverdict.stats.scales import References
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.stats.study import Study
from rlverdict.stats.summary import summary_row
from rlverdict.stats.tables import require_columns

# Alternate runs, so that a run keeps its side when more are added.
CHOOSING, HELD_OUT = slice(0, None, 2), slice(1, None, 2)
_REPORTED = ("n", "failed", "mean", "mean_low", "mean_high", "survivors_only")

NO_BASELINE = {"baseline": None, "reported": ()}
"""For settings that judge configurations, since these name agents."""


def scores_of_chosen(
    scores: pd.DataFrame, chosen: Mapping[tuple[str, str], str], is_held_out: bool
) -> pd.DataFrame:
    """The rows of the configuration chosen for each (agent, env), under the agent's name."""
    runs = np.arange(scores["run"].max() + 1)[HELD_OUT if is_held_out else slice(None)]
    scores = scores[scores["run"].isin(runs)]
    parts = (
        scores[(scores["agent"] == name) & (scores["env"] == env)].assign(agent=agent)
        for (agent, env), name in chosen.items()
    )
    return pd.concat(parts, ignore_index=True)


def held_out_best(
    scores: pd.DataFrame,
    agents: Sequence[str],
    settings: StatisticsSettings | None = None,
    *,
    references: References | None = None,
    normalised: bool = False,
) -> pd.DataFrame:
    """Choose the best of `agents` on the even runs, and report it on the odd ones.

    Picking the best cell of a sweep is tuning, and its own mean flatters it. There is one row for
    each environment, after one for the suite: `env, candidates, best, n_choosing`, the held-out
    `n, failed, mean, mean_low, mean_high, survivors_only`, and `naive_best, naive_mean` from all
    runs. A candidate that lost a run is chosen only if all did.
    """
    require_columns(scores, ["run"])
    study = Study(scores, settings or StatisticsSettings(), references, normalised)
    if not agents:
        raise UserError("name at least one agent to choose from.")
    for agent in agents:
        if agent not in study.agents:
            hint = did_you_mean(agent, study.agents)
            raise UserError(f"there are no scores of '{agent}'. {hint}".strip())
    rows = []
    for env in study.all_envs:
        if candidates := sorted({agent for agent in agents if study.has(agent, env)}):
            rows.append(_held_out(study, candidates, env))
    return pd.DataFrame(rows)


def _held_out(study: Study, candidates: Sequence[str], env: str) -> dict[str, Any]:
    def rank(sample: Sample) -> tuple[bool, float]:
        return not sample.lost, study.scales.sign(env) * sample.mean if sample.n else -math.inf

    best = max((study.sample(agent, env, CHOOSING) for agent in candidates), key=rank)
    naive = max((study.sample(agent, env) for agent in candidates), key=rank)
    held_out = summary_row(study.sample(best.agent, env, HELD_OUT), study.scales)
    return {
        "env": env,
        "candidates": len(candidates),
        "best": best.agent,
        "n_choosing": best.n,
        **{column: held_out[column] for column in _REPORTED},
        "naive_best": naive.agent,
        "naive_mean": naive.mean,
    }
