"""A run's curves, thinned for a tracker. The same points whether read live or from the store."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from rlverdict.agents.budget import Budget

Curves = dict[str, list[tuple[int, float]]]

POINTS = 100


def thinned_curves(
    budget: Budget | None,
    episode_steps: ArrayLike,
    returns: ArrayLike,
    scalars: Mapping[str, tuple[ArrayLike, ArrayLike]],
    is_finished: bool,
) -> Curves:
    """Means over each hundredth of the budget, at the step of their last value. While a run
    trains, the hundredth in progress is left out."""
    ends = np.array(episode_steps, np.int64)
    if budget is not None and budget.steps:
        edges = np.linspace(0, budget.steps, POINTS + 1)[1:]
    else:
        n_episodes = budget.amount if budget else len(ends)
        last_of_each = np.ceil(np.linspace(0, n_episodes, POINTS + 1)[1:]).astype(int) - 1
        edges = ends[last_of_each[(last_of_each >= 0) & (last_of_each < len(ends))]]
    curves = {}
    for name, (steps, values) in {**scalars, "train_return": (ends, returns)}.items():
        at, value = np.array(steps, np.int64), np.array(values, np.float64)
        if len(at):
            starts = np.flatnonzero(np.diff(np.searchsorted(edges, at), prepend=-1))
            stops = np.append(starts[1:], len(at))
            means = np.add.reduceat(value, starts) / (stops - starts)
            points = list(zip(at[stops - 1].tolist(), means.tolist(), strict=True))
            curves[name] = points if is_finished else points[:-1]
    return curves
