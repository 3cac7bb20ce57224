"""The probability that a run of one agent beats a run of another, with ties counting half."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlverdict.stats import bootstrap
from rlverdict.stats.aggregates import Estimate
from rlverdict.stats.intervals import NO_INTERVAL
from rlverdict.stats.sample import Sample
from rlverdict.stats.settings import StatisticsSettings


class _Draws:
    """One agent's ranked scores on a task, and counts whose first column is the sample itself."""

    def __init__(self, sample: Sample, task: int, settings: StatisticsSettings) -> None:
        scores = sample.strata[task]
        # Tasks that share their runs share their draws, and so do paired agents.
        name = None if sample.shared_runs else sample.tasks[task]
        agent = None if sample.by_run else sample.agent
        rng = bootstrap.stream(settings.seed, "improvement", agent, name)
        blocks = bootstrap.resample_counts([len(scores)], settings.n_resamples, rng)
        order = np.argsort(scores, kind="stable")
        self.scores = scores[order]
        self.counts = np.hstack([np.ones((len(scores), 1)), *blocks], dtype=np.float32)[order]
        self.below = bootstrap.running_total(self.counts)

    def beats(self, other: "_Draws") -> np.ndarray:
        beaten = other.scores.searchsorted(self.scores, "left")
        matched = other.scores.searchsorted(self.scores, "right")
        wins = np.einsum("rb,rb->b", self.counts, other.below[beaten])
        if (beaten != matched).any():
            wins = (wins + np.einsum("rb,rb->b", self.counts, other.below[matched])) / 2
        return wins.astype(float) / (len(self.scores) * len(other.scores))


def improvements(
    samples: Mapping[str, Sample],
    couples: Sequence[tuple[str, str]],
    sign: int,
    settings: StatisticsSettings,
) -> dict[tuple[str, str], Estimate]:
    """For each couple of agents, the probability averaged over tasks, with its interval.

    Each agent is resampled once, independently of unpaired others, and serves all its couples.
    """
    couples = [(a, b) for a, b in couples if samples[a].n and samples[b].n]
    agents = {agent for couple in couples for agent in couple}
    n_tasks = max((len(samples[agent].tasks) for agent in agents), default=0)
    totals: dict[tuple[str, str], np.ndarray] = {}
    estimates = {}
    for task in range(n_tasks):
        draws = {agent: _Draws(samples[agent], task, settings) for agent in agents}
        for a, b in couples:
            winner, loser = (a, b) if sign > 0 else (b, a)
            totals[a, b] = totals.get((a, b), 0) + draws[winner].beats(draws[loser])
            if task == n_tasks - 1:
                chance = totals.pop((a, b)) / n_tasks
                estimates[a, b] = _estimate(chance, min(samples[a].n, samples[b].n), settings)
    return estimates


def _estimate(chance: np.ndarray, n: int, settings: StatisticsSettings) -> Estimate:
    ends = bootstrap.percentiles(chance[1:], bootstrap.tail(settings, n)) if n > 1 else NO_INTERVAL
    return Estimate(float(chance[0]), *map(float, ends))
