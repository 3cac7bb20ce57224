"""The probability that a run of one agent beats a run of another, with ties counting half."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlverdict.stats import bootstrap
from rlverdict.stats.aggregates import Estimate
from rlverdict.stats.intervals import NO_INTERVAL
from rlverdict.stats.sample import Sample
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.stats.study import Couple

MOST_COUPLES_RESAMPLED = 300
"""All the pairs of 25 agents. The bootstrap of more would dwarf the rest of an analysis."""


# Resamples held at once. It is the same for every agent, so that their blocks line up.
_BLOCK = 1_000
_EXACT_IN_FLOAT32 = 2**24


def improvements(
    samples: Mapping[str, Sample],
    couples: Sequence[Couple],
    sign: int,
    settings: StatisticsSettings,
) -> dict[Couple, Estimate]:
    """For each couple of agents, the probability averaged over tasks, with its interval.

    Each agent is resampled once, independently of unpaired others, and serves all its couples.
    """
    is_affordable = settings.baseline is not None or len(couples) <= MOST_COUPLES_RESAMPLED
    couples = [(a, b) for a, b in couples if samples[a].n and samples[b].n]
    if not couples:
        return {}
    n_tasks = len(samples[couples[0][0]].tasks)
    agents = list({agent: None for couple in couples for agent in couple})
    values = np.zeros(len(couples))
    resampled = np.zeros((len(couples), settings.n_resamples * is_affordable))
    for task in range(n_tasks):
        ranked = {agent: np.sort(samples[agent].strata[task]) for agent in agents}
        matches = [_Match(a, b, ranked) if sign > 0 else _Match(b, a, ranked) for a, b in couples]
        values += [match.chance for match in matches]
        if is_affordable:
            resampled += _resampled(matches, samples, agents, task, settings)

    estimates = {}
    for (a, b), value, chances in zip(couples, values / n_tasks, resampled / n_tasks, strict=True):
        n, ends = min(samples[a].n, samples[b].n), np.array(NO_INTERVAL)
        if n > 1 and is_affordable:
            ends = bootstrap.percentiles(chances, bootstrap.tail(settings, n))
        estimates[a, b] = Estimate(float(value), *ends.tolist())
    return estimates


class _Match:
    """On one task, how many of the loser's runs each of the winner's beats, and beats or ties."""

    def __init__(self, winner: str, loser: str, ranked: Mapping[str, np.ndarray]) -> None:
        self.winner, self.loser = winner, loser
        self.beaten = ranked[loser].searchsorted(ranked[winner], "left")
        self.matched = ranked[loser].searchsorted(ranked[winner], "right")
        self.has_ties = bool((self.beaten != self.matched).any())
        self.duels = len(ranked[winner]) * len(ranked[loser])
        self.chance = (self.beaten + self.matched).sum() / (2 * self.duels)

    def chances(self, counts: np.ndarray, below: np.ndarray) -> np.ndarray:
        """For each resample, from the winner's counts and the running totals of the loser's."""
        exact = np.float32 if self.duels <= _EXACT_IN_FLOAT32 else np.float64
        sides = (self.beaten, self.matched) if self.has_ties else (self.beaten,)
        wins = [np.einsum("rb,rb->b", counts, below[side], dtype=exact) for side in sides]
        return (wins[0].astype(float) + wins[-1]) / (2 * self.duels)


def _resampled(
    matches: Sequence[_Match],
    samples: Mapping[str, Sample],
    agents: Sequence[str],
    task: int,
    settings: StatisticsSettings,
) -> np.ndarray:
    """The chances [match, resample] on one task."""
    blocks = []
    for drawn in zip(*(_draws(samples[agent], task, settings) for agent in agents), strict=True):
        counts = dict(zip(agents, drawn, strict=True))
        below = {name: bootstrap.running_total(counts[name]) for name in {m.loser for m in matches}}
        blocks.append(
            [match.chances(counts[match.winner], below[match.loser]) for match in matches]
        )
    return np.hstack(blocks)


def _draws(sample: Sample, task: int, settings: StatisticsSettings) -> Iterator[np.ndarray]:
    """Blocks of counts [rank, resample]."""
    # Tasks that share their runs share their draws, and so do paired agents.
    name = None if sample.shared_runs else sample.tasks[task]
    agent = None if sample.by_run else sample.agent
    rng = bootstrap.stream(settings.seed, "improvement", agent, name)
    order = np.argsort(sample.strata[task], kind="stable")
    for counts in bootstrap.resample_counts([len(order)], settings.n_resamples, rng, block=_BLOCK):
        yield counts[order].astype(np.float32)
