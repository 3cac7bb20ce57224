"""Learning curves over runs: sample efficiency with pointwise bands, and a curve's average."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.stats.bands import FIGURES, pointwise
from rlverdict.stats.scales import References, Scales
from rlverdict.stats.settings import SUITE, StatisticsSettings
from rlverdict.stats.study import shared_tasks
from rlverdict.stats.tables import names, numbers, require_columns, run_order


class Curve(NamedTuple):
    """One run's values, at increasing x."""

    x: np.ndarray
    y: np.ndarray
    end: float

    def at(self, grid: np.ndarray) -> np.ndarray:
        """The last value at or before each point; NaN before the first and past the end."""
        latest = self.y[self.x.searchsorted(grid, "right") - 1]
        return np.where((grid >= self.x[0]) & (grid <= self.end), latest, np.nan)

    def finite(self) -> "Curve":
        """Without the values that are not finite; a run that diverged ends at its last good one."""
        kept = ~np.isnan(self.y)
        return Curve(self.x[kept], self.y[kept], self.end if kept[-1] else self.x[kept][-1])

    def smoothed(self, window: int) -> "Curve":
        """Each value averaged with those just before it, so nothing leaks from the future."""
        if window == 1:
            return self
        return self._replace(y=pd.Series(self.y).rolling(window, min_periods=1).mean().to_numpy())


def sample_efficiency(
    table: pd.DataFrame,
    settings: StatisticsSettings | None = None,
    *,
    x: str = "step",
    y: str = "return",
    references: References | None = None,
    normalised: bool = False,
    points: int | Sequence[float] = 100,
    smooth: int = 1,
    end: str | None = None,
) -> pd.DataFrame:
    """`agent, env, x, n, mean, low, high, iqm, iqm_low, iqm_high`; the IQM is for suite rows.

    The bands resample whole runs and are pointwise: they test nothing. `n` counts the runs that
    have a value at `x`, on the task with fewest.

    Args:
        table: Columns `agent`, `run`, `x`, `y` and optionally `env`. Rows of a run at one x are
            averaged, and values that are not finite are skipped. With a column `search`, an
            agent that has several is resampled, and counted, by search.
        points: The values of x, or at most how many to place where half the runs have a value.
        smooth: How many of a run's latest values to average.
        end: A column with the x at which each run stopped, for runs that went on after their
            last row, as they do in an unfinished episode.
    """
    settings = settings or StatisticsSettings()
    if smooth < 1 or (points if isinstance(points, int | np.integer) else len(points)) < 1:
        raise UserError("`points` and `smooth` must be at least 1.")
    cells: dict[tuple[str, str], dict[Any, Curve]] = {}
    for agent, env, run, curve in _curves(table, x, y, end):
        if not np.isnan(curve.y).all():
            cells.setdefault((agent, env), {})[run] = curve.finite().smoothed(smooth)
    by_search = _average_searches(cells, table) if "search" in table else set()
    agents, envs = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    scales = Scales.of(envs, settings, references, normalised)
    suite = shared_tasks(scales, agents, cells)

    blocks = {}
    for env, tasks in [*([(SUITE, suite)] if suite else []), *((env, [env]) for env in envs)]:
        for agent in (agent for agent in agents if (agent, tasks[0]) in cells):
            runs = [cells[agent, task] for task in tasks]
            shared_runs = len(tasks) > 1 and (settings.shared_runs or agent in by_search)
            grid = _grid([list(task.values()) for task in runs], points)
            values = _on_grid(runs, grid, shared_runs)
            if len(tasks) > 1:
                values = [scales.normalise(*task) for task in zip(tasks, values, strict=True)]
            figures = pointwise(values, (agent, env), shared_runs, settings)
            blocks[agent, env] = np.column_stack([grid, figures.T])[figures[0] > 0]
    owners = pd.DataFrame(list(blocks), columns=["agent", "env"], dtype="str")
    result = owners.iloc[np.arange(len(owners)).repeat([len(block) for block in blocks.values()])]
    result = result.reset_index(drop=True)
    result[["x", *FIGURES]] = np.vstack([np.empty((0, 1 + len(FIGURES))), *blocks.values()])
    return result.astype({"n": int})


def _average_searches(
    cells: dict[tuple[str, str], dict[Any, Curve]], table: pd.DataFrame
) -> set[str]:
    """Put each search's mean curve in place of its runs', and name the agents that have several."""
    runs = table.drop_duplicates([key for key in ("agent", "env", "run") if key in table])
    runs = runs.assign(agent=names(runs, "agent"), env=names(runs, "env"))
    found: dict[tuple[str, str], dict[Any, list[Curve]]] = {}
    for agent, env, run, search in runs[["agent", "env", "run", "search"]].dropna().to_numpy():
        if run in cells.get((agent, env), ()):
            found.setdefault((agent, env), {}).setdefault(search, []).append(cells[agent, env][run])
    several = {cell: own for cell, own in found.items() if len(own) > 1}
    for cell, own in several.items():
        cells[cell] = {search: _mean_curve(curves) for search, curves in own.items()}
    return {agent for agent, _ in several}


def _mean_curve(curves: Sequence[Curve]) -> Curve:
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    y = np.nanmean([curve.at(x) for curve in curves], axis=0)
    return Curve(x, y, max(curve.end for curve in curves))


def curve_average(table: pd.DataFrame, *, x: str = "step", y: str = "return") -> pd.DataFrame:
    """`agent, env, run, score`: the average height of each run's curve, NaN if it ever diverged.

    A value stands for the stretch of x since the one before, and the first for as much as the
    second, so that evenly spaced values give their plain mean.
    """
    rows = []
    for agent, env, run, curve in _curves(table, x, y):
        rows.append((agent, env, run, float(np.average(curve.y, weights=stretch_weights(curve.x)))))
    return pd.DataFrame(rows, columns=["agent", "env", "run", "score"])


def stretch_weights(x: np.ndarray) -> np.ndarray | None:
    stretch = np.diff(x)
    return np.append(stretch[0], stretch) if len(stretch) else None


def _curves(
    table: pd.DataFrame, x: str, y: str, end: str | None = None
) -> Iterator[tuple[str, str, Any, Curve]]:
    """Each run's curve, in order of first appearance."""
    require_columns(table, ["agent", "run", x, y, end or x])
    keys = [column for column in ("agent", "env", "run") if column in table]
    xs, ys = numbers(table, x), numbers(table, y)
    if np.isnan(xs).any():
        raise UserError(f"row {np.isnan(xs).argmax() + 1} has no {x}. Fill it in or remove it.")
    ends = np.fmax(xs, numbers(table, end)) if end else xs
    group = table.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    firsts = table[keys].iloc[order[starts]]
    if firsts.isna().any(axis=None):
        raise UserError(f"every row needs its {', '.join(keys)}. Fill them in or remove the row.")
    labels = zip(names(firsts, "agent"), names(firsts, "env"), firsts["run"], strict=True)
    for (agent, env, run), rows in zip(labels, np.split(order, starts[1:]), strict=False):
        yield agent, env, run, Curve(*_averaged(xs[rows], ys[rows]), ends[rows].max())


def _averaged(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (np.diff(x) > 0).all():
        return x, y
    # Sorting by y as well keeps the rounding of the sums free of the order of the rows.
    order = np.lexsort((y, x))
    starts = np.flatnonzero(np.diff(x[order], prepend=-np.inf))
    totals = np.add.reduceat(y[order], starts)
    return x[order][starts], totals / np.diff(starts, append=len(x))


def _grid(tasks: Sequence[Sequence[Curve]], points: int | Sequence[float]) -> np.ndarray:
    """The recorded values of x if they are few, and else an even grid."""
    if not isinstance(points, int | np.integer):
        return np.unique(np.asarray(points, dtype=float))
    curves = [curve for task in tasks for curve in task]
    if max(len(curve.x) for curve in curves) <= points:
        recorded = np.unique(np.concatenate([curve.x for curve in curves]))
        if len(recorded) <= points:
            return recorded
    start = max(sorted(curve.x[0] for curve in task)[(len(task) - 1) // 2] for task in tasks)
    end = min(sorted(curve.end for curve in task)[len(task) // 2] for task in tasks)
    return np.unique(np.linspace(end, start, points))


def _on_grid(
    tasks: Sequence[dict[Any, Curve]], grid: np.ndarray, shared_runs: bool
) -> list[np.ndarray]:
    """Values [run, point] for each task. Shared runs count only where every task has them."""
    if not shared_runs:
        return [np.array([t[run].at(grid) for run in sorted(t, key=run_order)]) for t in tasks]
    runs = sorted({run for task in tasks for run in task}, key=run_order)
    absent = np.full(len(grid), np.nan)
    values = np.array([[t[run].at(grid) if run in t else absent for run in runs] for t in tasks])
    return list(np.where(np.isnan(values).any(axis=0), np.nan, values))
