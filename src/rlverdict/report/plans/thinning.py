"""Millions of training episodes as about a hundred points for each run."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

POINTS = 100

Cell = tuple[str, str]
Run = tuple[int, np.ndarray, np.ndarray]
"""A run's number, and the steps and returns of its episodes in order."""


def mean_returns(episodes: pd.DataFrame, by_episodes: bool) -> pd.DataFrame:
    """`agent, env, run, x, y`: the mean return of the episodes that ended in each stretch of
    training, placed at the stretch's end.

    A window of so many episodes would lag further for an agent whose episodes are longer.
    """
    curves = []
    for cell, runs in _cells(episodes):
        xs = [np.arange(1, len(steps) + 1) if by_episodes else steps for _, steps, _ in runs]
        end = max(x.max() for x in xs)
        width = _width(end)
        for (run, _, returns), x in zip(runs, xs, strict=True):
            finite = np.isfinite(returns)
            stretches, stretch = np.unique(-(-x[finite] // width), return_inverse=True)
            means = np.bincount(stretch, returns[finite]) / np.bincount(stretch)
            curves.append((*cell, run, np.minimum(stretches * width, end), means))
    return _table(curves)


def running_sums(episodes: pd.DataFrame, optimal: Mapping[Cell, float] | None) -> pd.DataFrame:
    """`agent, env, run, x, y`: the sum of the first x returns or, for the cells that `optimal`
    has, of their shortfalls from it."""
    curves = []
    for cell, runs in _cells(episodes):
        if optimal is not None and cell not in optimal:
            continue
        end = max(len(returns) for _, _, returns in runs)
        marks = np.append(np.arange(_width(end), end, _width(end)), end)
        for run, _, returns in runs:
            sums = np.cumsum(returns if optimal is None else optimal[cell] - returns)
            reached = marks[marks <= len(sums)]
            curves.append((*cell, run, reached, sums[reached - 1]))
    return _table(curves)


def _width(end: int) -> int:
    return max(-(-int(end) // POINTS), 1)


def _cells(episodes: pd.DataFrame) -> Iterator[tuple[Cell, list[Run]]]:
    if episodes.empty:
        return
    number, steps, returns = (episodes[c].to_numpy() for c in ("episode", "step", "return"))
    found: dict[Cell, list[Run]] = {}
    for (agent, env, run), rows in episodes.groupby(["agent", "env", "run"]).indices.items():
        rows = rows[np.argsort(number[rows], kind="stable")]
        found.setdefault((agent, env), []).append((run, steps[rows], returns[rows]))
    yield from found.items()


def _table(curves: list[tuple[str, str, int, np.ndarray, np.ndarray]]) -> pd.DataFrame:
    keys = pd.DataFrame([curve[:3] for curve in curves], columns=["agent", "env", "run"])
    table = keys.loc[keys.index.repeat([len(curve[3]) for curve in curves])]
    x, y = (np.concatenate([[], *(curve[part] for curve in curves)]) for part in (3, 4))
    return table.assign(x=x, y=y).reset_index(drop=True)
