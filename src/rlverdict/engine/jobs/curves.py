"""A run's curves, thinned for a tracker. The same points whether read live or from the store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlverdict.agents.budget import Budget

Curves = dict[str, list[tuple[int, float]]]

POINTS = 100


def thinned_curves(
    budget: Budget | None,
    episode_steps: ArrayLike,
    returns: ArrayLike,
    scalars: Mapping[str, tuple[ArrayLike, ArrayLike]],
    is_finished: bool,
    steps: int = 0,
) -> Curves:
    """Means over each hundredth of the budget, placed at its end in the budget's unit, so that
    all runs share their points. While a run trains, the hundredth in progress is left out.

    The return holds through the hundredths in which no episode ends, up to a run's last `steps`.
    """
    ends = np.array(episode_steps, np.int64)
    series = {name: np.array(at, np.int64) for name, (at, _) in scalars.items()}
    if budget and budget.episodes:
        series = {name: np.searchsorted(ends, at) + 1 for name, at in series.items()}
        ends, steps = np.arange(1, len(ends) + 1), 0
    series["train_return"] = ends
    whole = budget.amount if budget else max(at.max(initial=1) for at in series.values())
    edges = np.unique(-(-np.arange(1, POINTS + 1) * whole // POINTS))

    def part_of(at: Any) -> NDArray[Any]:
        return np.searchsorted(edges[:-1], at)

    curves = {}
    for name, (_, values) in {**scalars, "train_return": (ends, returns)}.items():
        if len(parts := part_of(series[name])):
            counts = np.bincount(parts)
            shown = np.flatnonzero(counts)
            means = np.bincount(parts, np.array(values, np.float64))[shown] / counts[shown]
            if name == "train_return":
                held = np.arange(shown[0], max(shown[-1], part_of(steps)) + 1)
                shown, means = held, means[np.searchsorted(shown, held, side="right") - 1]
            points = list(zip(edges[shown].tolist(), means.tolist(), strict=True))
            curves[name] = points if is_finished else points[:-1]
    return curves
