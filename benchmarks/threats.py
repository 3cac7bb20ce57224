"""False winners in the ways that people really work: part of `benchmarks.calibration`.

Every trial is a table of scores that goes through `Study` and `judge`, as in an analysis. To save
time the trials share one table, in which each has agents of its own.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.calibration import (
    ALPHA,
    ORIGINS,
    RESAMPLES,
    SDS,
    SHAPES,
    TASK_SDS,
    Rng,
    print_header,
    print_row,
    series,
)
from rlverdict.stats import StatisticsSettings, grids
from rlverdict.stats.analysis import judge
from rlverdict.stats.bootstrap import stream
from rlverdict.stats.metrics import measured
from rlverdict.stats.pairs import Comparison
from rlverdict.stats.study import Study

KINDS = ("normal", "skewed", "bimodal")
SPREADS = np.array(TASK_SDS)[:, None]
_TRIALS_AT_ONCE = 250

Rates = list[tuple[float, int]]
"""Those that must not exceed α, each with its number of trials."""


def noise(shape: str, rng: Rng, *size: int) -> np.ndarray:
    """With mean 0 and sd 1."""
    return ((SHAPES[shape](rng, math.prod(size)) - ORIGINS[shape]) / SDS[shape]).reshape(size)


def table_of(scores: np.ndarray, names: Sequence[str] = "ab", **columns: Any) -> pd.DataFrame:
    """From [trial, agent, task, run]. Further columns broadcast against that."""
    trial, agent, env, run = np.indices(scores.shape).reshape(4, -1)
    agents = np.array([f"{t}{name}" for t in range(len(scores)) for name in names])
    further = {key: np.broadcast_to(value, scores.shape).ravel() for key, value in columns.items()}
    keys = {"agent": agents[trial * len(names) + agent], "env": env.astype(str), "run": run}
    return pd.DataFrame({**keys, "score": scores.ravel(), **further})


def one_trial(study: Study, trial: int) -> Study:
    own = copy.copy(study)
    own.agents = [f"{trial}a", f"{trial}b"]
    own.couples = [(own.agents[0], own.agents[1])]
    return own


def judged(
    scores: np.ndarray,
    settings: dict[str, Any] | None = None,
    looks_taken: int = 1,
    curves: np.ndarray | None = None,
    **columns: Any,
) -> Iterator[tuple[Comparison, list[Comparison]]]:
    """Each trial's leading comparison of the main score, and those of the metrics. `curves` are
    [trial, agent, task, run, step]."""
    parsed = StatisticsSettings.parse({"n_resamples": 100} | (settings or {}))
    columns = {key: np.broadcast_to(value, scores.shape) for key, value in columns.items()}
    for start in range(0, len(scores), _TRIALS_AT_ONCE):
        some = slice(start, start + _TRIALS_AT_ONCE)
        table = table_of(scores[some], **{key: value[some] for key, value in columns.items()})
        evaluations = None
        if curves is not None:
            n_steps = curves.shape[-1]
            evaluations = table[["agent", "env", "run"]].loc[table.index.repeat(n_steps)]
            evaluations["step"] = np.tile(np.arange(1, n_steps + 1), len(table))
            evaluations["return"] = curves[some].ravel()
        study = Study(table, parsed, normalised=True)
        metrics = list(measured(study, evaluations))
        for each in (study, *(metric.study for metric in metrics)):
            each.envs = [] if each.suite else each.envs  # the tasks' own rows are another family
        for trial in range(len(scores[some])):
            own = [each._replace(study=one_trial(each.study, trial)) for each in metrics]
            main, further, _ = judge(one_trial(study, trial), own, None, lambda pair: looks_taken)
            yield main[0].row, [each.row for each in further]


def share(found: Any) -> float:
    return float(np.mean(list(found)))


def searched(shape: str, rng: Rng, *size: int) -> np.ndarray:
    """The true worth of what each search chooses: of 20 configurations whose worths spread as
    much as seeds do, the best three on two seeds get three more."""
    worth = rng.normal(size=(*size, 20))
    tried = worth + noise(shape, rng, *size, 20, 2).mean(axis=-1)
    finalists = np.take_along_axis(worth, np.argsort(-tried)[..., :3], axis=-1)
    confirmed = finalists + noise(shape, rng, *size, 3, 3).mean(axis=-1)
    return np.take_along_axis(finalists, confirmed.argmax(axis=-1)[..., None], axis=-1)[..., 0]


def tuning(
    shape: str, trials: int, searches: int, n_tasks: int = 1, untuned: bool = False
) -> float:
    """Two copies of an agent with 20 runs each. On a suite, half of the variance of a search's luck
    is common to the tasks. An `untuned` rival has the worth of the average search."""
    rng, search = stream(0, "tuning", shape, searches, n_tasks, untuned), np.arange(20) % searches
    average = searched(shape, rng, 50_000).mean()
    luck = searched(shape, rng, trials, 2, n_tasks + 1, searches) - average
    luck = luck[:, :, :1] if n_tasks == 1 else (luck[:, :, :1] + luck[:, :, 1:]) / math.sqrt(2)
    is_tuned = np.array([1, not untuned])[:, None, None]
    scores = is_tuned * luck[..., search] + noise(shape, rng, trials, 2, n_tasks, 20)
    scores *= SPREADS if n_tasks > 1 else 1
    found = judged(scores, search=np.where(is_tuned, search, np.nan))
    return share(row.has_winner for row, _ in found)


def failing(shape: str, trials: int, n: int, n_tasks: int = 1) -> tuple[float, float]:
    """Winners and certified winners, against a steady agent with the same mean."""
    rng, high = stream(0, "failing", shape, n, n_tasks), 10 if shape == "skewed" else 1.5

    def draw(*size: int) -> np.ndarray:
        scores = SHAPES[shape](rng, math.prod(size)).reshape(size)
        return (0.75 + 0.3 * scores if shape == "normal" else scores).clip(0, high)

    steady = rng.normal(draw(10**6).mean(), 0.1, (trials, 1, n_tasks, n))
    scores = np.concatenate([draw(trials, 1, n_tasks, n), steady], axis=1)
    rows = [row for row, _ in judged(scores.clip(0, high), {"bounds": [0, high]})]
    return share(row.has_winner for row in rows), share(row.certified for row in rows)


def looking(shape: str, trials: int) -> tuple[float, float]:
    """Any winner at 5, 10, … 25 runs: by the plain p, and by `p_looks`."""
    scores = noise(shape, stream(0, "looking", shape), trials, 2, 1, 25)
    p = [
        [(row.p_adjusted, row.p_looks) for row, _ in judged(scores[..., : 5 * j], looks_taken=j)]
        for j in range(1, 6)
    ]
    plain, allowed = (np.min(p, axis=0) <= ALPHA).mean(axis=0)
    return plain, allowed


def four_scores(shape: str, trials: int) -> tuple[float, float]:
    """Any winner on four independent scores of ten runs: uncorrected, and by `p_all`."""
    first, *others = noise(shape, stream(0, "scores", shape), 4, trials, 2, 1, 10)
    settings = {"metrics": {key: {"info": key} for key in "xyz"}}
    found = judged(first, settings, **dict(zip("xyz", others, strict=True)))
    p = [[(row.p, row.p_all) for row in (main, *further)] for main, further in found]
    plain, corrected = (np.min(p, axis=1) <= ALPHA).mean(axis=0)
    return plain, corrected


def kinds_of_metric(shape: str, trials: int, n: int, n_tasks: int) -> list[float]:
    """Winners by the own p of `steps_to`, `below` and `info`, and any by `p_all`. Runs reach the
    threshold at lognormal times, half of them never, and have success rates from Beta(2, 1)."""
    rng, size = stream(0, "metrics", shape, n, n_tasks), (trials, 2, n_tasks, n)
    curves = np.arange(1, 11) >= 10 * rng.lognormal(0, 0.5, size)[..., None]
    success = rng.binomial(20, rng.beta(2, 1, size)) / 20
    metrics = {"speed": {"steps_to": 1}, "poor": {"below": -0.5}, "success": {"info": "success"}}
    settings = {"metrics": metrics, "n_resamples": RESAMPLES}
    scores = noise(shape, rng, *size) * (SPREADS if n_tasks > 1 else 1)
    found = list(judged(scores, settings, curves=curves.astype(float), success=success))
    own = [share(further[at].p <= ALPHA for _, further in found) for at in range(3)]
    return [*own, share(min(r.p_all for r in (main, *more)) <= ALPHA for main, more in found)]


def new_tasks(shape: str, trials: int, n_tasks: int) -> tuple[float, float]:
    """The gaps on tasks have this shape, mean 0 and the sd of seeds: winners on these tasks and
    on new ones."""
    rng = stream(0, "tasks", shape, n_tasks)
    scores = rng.normal(size=(trials, 2, n_tasks, 10))
    scores[:, 0] += noise(shape, rng, trials, n_tasks, 1)
    rows = [row for row, _ in judged(scores)]
    return share(r.has_winner for r in rows), share(r.tasks_verdict != "undecided" for r in rows)


def grid(shape: str, trials: int, n: int, n_tasks: int, sd: float = 1) -> tuple[float, float]:
    """In a 2 × 2 with equal means, where one cell has this sd: any effect, and how often the
    interval of the last measure of gain misses 0."""
    scores = noise(shape, stream(0, "grid", shape, n, n_tasks, sd), trials, 4, n_tasks, n)
    scores *= np.array([1, 1, 1, sd])[:, None, None] * (SPREADS if n_tasks > 1 else 1)
    names = [f"[x={x}, y={y}]" for x, y in product("01", "01")]
    study = Study(table_of(scores, names), StatisticsSettings(), normalised=True)
    study.envs = [] if study.suite else study.envs
    effects, gains = grids.effects(study), grids.sensitivity(study).groupby("agent").tail(1)
    any_effect = (effects["verdict"] != "undecided").groupby(effects["agent"]).any()
    return any_effect.mean(), share((gains["low"] > 0) | (gains["high"] < 0))


def print_threats(trials: int) -> Rates:
    rates: Rates = []

    def rows(
        labels: dict[str, bool], cell: Callable[..., Any], *sizes: Any, count: int = trials
    ) -> None:
        """A row for each rate that `cell` gives; the labels say which must hold the level."""
        found = np.array([[cell(kind, count, *size) for size in sizes or [()]] for kind in KINDS])
        by_label = np.moveaxis(found.reshape(len(KINDS), -1, len(labels)), -1, 0)
        for (label, must_hold), own in zip(labels.items(), by_label, strict=True):
            print_row(label, *(series(each, 1 + (own.max() < 0.01)) for each in own))
            rates.extend((rate, count) for rate in own.ravel() if must_hold)

    print_header(f"False winners as people work; {trials} trials", "What is done", *KINDS)
    rows({"Two copies of an agent, tuned once each, 20 runs": False}, tuning, (1,))
    rows({"… with 5 / 10 searches": True}, tuning, (5,), (10,))
    rows({"… the same on 5 tasks": True}, tuning, (5, 5), (10, 5))
    rows(
        {"5 searches against an untuned agent of equal mean, 1 / 5 tasks": False},
        tuning,
        (5, 1, True),
        (5, 5, True),
    )
    labels = {
        f"Against a steady agent of equal mean, 5 runs ({5 * trials:,} trials)": False,
        "… certified": True,
    }
    rows(labels, failing, (5,), count=5 * trials)
    rows({"The same, 10 / 20 runs": False, "… certified": True}, failing, (10,), (20,))
    rows({"The same, 5 / 20 runs on 5 tasks": False, "… certified": True}, failing, (5, 5), (20, 5))
    rows({"Looking at 5, 10, 15, 20 and 25 runs": False, "… by `p_looks`": True}, looking)
    rows({"Four independent scores, 10 runs": False, "… by `p_all`": True}, four_scores)
    kinds = dict.fromkeys(["`steps_to`", "`below`", "`info`", "any, by `p_all`"], True)
    for n_tasks, where in (1, "10 runs"), (5, "5 / 10 runs on 5 tasks"):
        sizes = [(n, n_tasks) for n in ([10] if n_tasks == 1 else [5, 10])]
        rows({f"{kind}, {where}": True for kind in kinds}, kinds_of_metric, *sizes)
    labels = {"Suite verdict read for new tasks, 5 / 20 tasks": False, "… `tasks_verdict`": False}
    rows(labels, new_tasks, (5,), (20,))
    labels = {
        "Any effect in a 2 × 2, 10 runs, 1 / 5 tasks": True,
        "… the gain's interval misses 0": False,
    }
    rows(labels, grid, (10, 1), (10, 5))
    labels = {"The same with 5 runs": True, "… the gain's interval misses 0": False}
    rows(labels, grid, (5, 1), (5, 5))
    labels = {
        "10 runs, one cell with 4 times the sd": False,
        "… the gain's interval misses 0": False,
    }
    rows(labels, grid, (10, 1, 4), (10, 5, 4))
    return rates
