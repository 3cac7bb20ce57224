"""What each setting of a grid does to the score, and what choosing among its combinations gains.

A grid is known by its agents' names, such as `ppo[gamma=0.9, k_epochs=5]`. Every figure here is a
contrast: a weighted sum of the cells' means, tested by Student's t with Satterthwaite's ν.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.stats.intervals import satterthwaite
from rlverdict.stats.pairs import verdict_of
from rlverdict.stats.sample import Sample, variance
from rlverdict.stats.selection import CHOOSING, HELD_OUT
from rlverdict.stats.significance import Difference, holm
from rlverdict.stats.study import Study

EFFECTS = [
    "agent",
    "env",
    "term",
    "levels",
    "estimate",
    "low",
    "high",
    "p",
    "p_adjusted",
    "verdict",
]
SENSITIVITY = ["agent", "env", "measure", "estimate", "low", "high"]
BY = " × "
"""Joins the two factors of an interaction."""

_COMBINATION = re.compile(r"(.+?)\[([^=,\[\]]+=.*)\]")
_NEXT_FACTOR = re.compile(r"(?:, *|\]\[)(?=[^=,\[\]]+=)")
_UNKNOWN = Difference(math.nan, math.nan, math.nan)

Weights = Mapping[tuple[str, int], float]
"""By agent, and the position of a task in its sample."""


@dataclass(frozen=True)
class Grid:
    name: str
    levels: dict[str, list[str]]
    """Of each factor, in the order in which they first appear."""
    agents: dict[tuple[str, ...], str]
    """By the level of each factor."""

    @property
    def is_full(self) -> bool:
        return len(self.agents) == math.prod(map(len, self.levels.values()))

    def envs(self, study: Study) -> list[str]:
        """Where every combination has runs, the suite first."""
        envs = study.all_envs if self.is_full else []
        return [env for env in envs if all(study.has(each, env) for each in self.agents.values())]


def grids_of(agents: Sequence[str]) -> list[Grid]:
    found: dict[tuple[str, tuple[str, ...]], dict[tuple[str, ...], str]] = defaultdict(dict)
    orders: dict[tuple[str, frozenset[str]], tuple[str, ...]] = {}
    for agent in agents:
        if match := _COMBINATION.fullmatch(agent):
            values = dict(part.split("=", 1) for part in _NEXT_FACTOR.split(match[2]))
            factors = orders.setdefault((match[1], frozenset(values)), tuple(values))
            found[match[1], factors][tuple(values[factor] for factor in factors)] = agent
    return [
        Grid(name, {f: list({c[i]: None for c in cells}) for i, f in enumerate(factors)}, cells)
        for (name, factors), cells in found.items()
        if len(cells) > 1
    ]


def contrast(weights: Weights, samples: Mapping[str, Sample]) -> Difference:
    """Cells whose runs are paired or shared are added run by run; the others are independent."""
    sums: dict[tuple[str | None, int | None], Any] = defaultdict(float)
    for (agent, task), weight in weights.items():
        sample = samples[agent]
        if abs(weight) > 1e-12:
            group = None if sample.by_run else agent, None if sample.shared_runs else task
            sums[group] = sums[group] + weight * sample.strata[task]
    value = sum(float(each.mean()) for each in sums.values())
    sizes = np.array([len(each) for each in sums.values()])
    if not sums or sizes.min() < 2:
        return _UNKNOWN._replace(value=value)
    variances = np.array(list(map(variance, sums.values())))
    error = math.sqrt((variances / sizes).sum())
    return Difference(value, error, satterthwaite(variances, sizes))


def effects(study: Study, is_descriptive: bool = False) -> pd.DataFrame:
    """Main effects and two-way interactions. Holm's family is one grid's terms, on the suite or
    on all the tasks."""
    rows = []
    for grid in grids_of(study.agents):
        envs, terms = grid.envs(study), list(_terms(grid)) if grid.is_full else []
        for is_suite in (True, False):
            family = [
                (env, term, levels, *_effect(study, env, weights))
                for env in envs
                if study.scales.combines(env) == is_suite
                for term, levels, weights in terms
            ]
            p_values = [math.nan if is_descriptive else gap.p for *_, gap, _ in family]
            for found, p, adjusted in zip(family, p_values, holm(p_values), strict=True):
                env, term, levels, gap, n = found
                lead, alpha = gap.value * study.scales.sign(env), study.settings.alpha
                verdict = verdict_of(lead, adjusted, n, alpha) if n else "withheld"
                ends = gap.interval(alpha)
                rows.append((grid.name, env, term, levels, gap.value, *ends, p, adjusted, verdict))
    return pd.DataFrame(rows, columns=EFFECTS)


def _terms(grid: Grid) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each term's name, levels and weights. A level is set against its factor's first, and the
    other factors are averaged over."""
    for factors in (*combinations(grid.levels, 1), *combinations(grid.levels, 2)):
        for chosen in product(*(grid.levels[factor][1:] for factor in factors)):
            axes = {f: dict.fromkeys(own, 1 / len(own)) for f, own in grid.levels.items()}
            steps = [
                (f, level, grid.levels[f][0]) for f, level in zip(factors, chosen, strict=True)
            ]
            axes |= {factor: {level: 1, first: -1} for factor, level, first in steps}
            weights = {
                grid.agents[cell]: math.prod(map(dict.__getitem__, axes.values(), cell))
                for cell in product(*axes.values())
            }
            levels = "; ".join(f"{level} vs {first}" for _, level, first in steps)
            yield BY.join(factors), levels, weights


def _effect(study: Study, env: str, weights: Mapping[str, float]) -> tuple[Difference, int]:
    """And the fewest units in any cell, which is 0 if it is withheld."""
    samples = {agent: study.samples[agent, env] for agent in weights}
    if _is_withheld(study, samples, env):
        return _UNKNOWN, 0
    gap = contrast(_over_tasks(weights, len(study.tasks(env))), samples)
    return gap, min(sample.n for sample in samples.values())


def sensitivity(study: Study) -> pd.DataFrame:
    """Gains, which are positive if choosing helps. Even runs choose, and odd ones measure."""
    rows = []
    for grid in grids_of(study.agents):
        agents = sorted(grid.agents.values())
        for env in grid.envs(study) if study.unlabelled.isdisjoint(agents) else ():
            for measure, gain in _gains(study, agents, env).items():
                ends = gain.interval(study.settings.alpha)
                rows.append((grid.name, env, measure, gain.value, *ends))
    return pd.DataFrame(rows, columns=SENSITIVITY)


def _gains(study: Study, agents: Sequence[str], env: str) -> dict[str, Difference]:
    """`per_task_gain` is after Adkins et al. (2024)."""
    n_tasks, sign = len(study.tasks(env)), study.scales.sign(env)
    measures = ["tuning_gain", *["per_task_gain"] * (n_tasks > 1)]
    whole = {agent: study.samples[agent, env] for agent in agents}
    if _is_withheld(study, whole, env) or min(sample.n for sample in whole.values()) < 2:
        return dict.fromkeys(measures, _UNKNOWN)
    choosing = [study.sample(agent, env, CHOOSING) for agent in agents]
    means = sign * np.array([[scores.mean() for scores in each.strata] for each in choosing])
    best = _over_tasks({agents[means.mean(axis=1).argmax()]: 1}, n_tasks)
    average = _over_tasks(dict.fromkeys(agents, 1 / len(agents)), n_tasks)
    by_task = {(agents[at], task): 1 / n_tasks for task, at in enumerate(means.argmax(axis=0))}
    held_out = {agent: study.sample(agent, env, HELD_OUT) for agent in agents}
    return {
        measure: contrast({c: sign * (new.get(c, 0) - old.get(c, 0)) for c in average}, held_out)
        for measure, (new, old) in zip(measures, [(best, average), (by_task, best)], strict=False)
    }


def _over_tasks(weights: Mapping[str, float], n_tasks: int) -> Weights:
    return {(a, task): w / n_tasks for a, w in weights.items() for task in range(n_tasks)}


def _is_withheld(study: Study, samples: Mapping[str, Sample], env: str) -> bool:
    return any(sample.lost for sample in samples.values()) or bool(study.reason(samples, env))
