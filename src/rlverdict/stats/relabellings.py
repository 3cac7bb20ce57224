"""The group-sequential permutation test, after AdaStop (Mathieu et al. 2024).

Unlike the `adastop` package, both the statistic and its threshold are absolute values, which
halves its error rate to the stated one.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from rlverdict.stats.bootstrap import stream
from rlverdict.stats.permutation import all_splits, random_splits
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.stats.study import Couple

# One split shared by several couples is not an exact relabelling of their agents: spending all of
# α = 5%, three to ten identical agents give a false winner 5.5% to 6.0% of the time. So this
# share of α, set by simulation, is held back for as long as more than one couple is open.
_RESERVE = 0.3


class Relabellings:
    """Paths of random relabellings, of which the first is true.

    On each path a couple has a running sum of differences of means. That is a part from each
    agent, so only the parts are kept, and memory does not grow with the number of couples.
    """

    def __init__(self, settings: StatisticsSettings) -> None:
        self.settings = settings
        self.choices = math.comb(2 * settings.batch_size, settings.batch_size)
        self.exhaustive = self.choices <= settings.n_resamples ** (1 / settings.looks)
        paths = self.choices**settings.looks if self.exhaustive else settings.n_resamples
        self.live = np.ones(paths, dtype=bool)
        self.parts: dict[str, np.ndarray] = {}
        """[2, path]: an agent's part as the first of a couple, and as the second."""
        self.scale = 0.0

    def add(self, look: int, batches: Mapping[str, np.ndarray]) -> None:
        """Extend each path by one split, shared by all couples, of their agents' new batches."""
        n = self.settings.batch_size
        signs = np.stack(np.hsplit((2 * self._splits(look) - 1) / n, 2))
        self.parts = {name: self.parts.get(name, 0) + signs @ new for name, new in batches.items()}
        self.scale = max([self.scale, *(np.abs(runs).max() for runs in batches.values())])

    def decide(self, look: int, couples: Collection[Couple]) -> dict[Couple, float]:
        """Close the couples that stand out, returning their true sums, and spend this look's α."""
        spare_alone, spare_among_others = self._spare(look, 0), self._spare(look, _RESERVE)
        rounding = 1e-12 * self.scale * look
        true = {(a, b): float(self.parts[a][0, 0] + self.parts[b][1, 0]) for a, b in couples}
        ranked = sorted(couples, key=lambda couple: abs(true[couple]))
        # Closing runs from the largest sum down, and stops at the last couple that does not
        # stand out among those no larger than itself.
        largest, n_open, live = np.zeros(len(self.live)), 0, self.live
        for position, (a, b) in enumerate(ranked, 1):
            np.maximum(largest, np.abs(self.parts[a][0] + self.parts[b][1]), out=largest)
            spare = spare_alone if position == 1 else spare_among_others
            threshold = np.partition(largest[self.live], -1 - spare)[-1 - spare] + rounding
            if largest[0] <= threshold:
                n_open, live = position, self.live & (largest <= threshold)
        self.live = live
        return {couple: true[couple] for couple in ranked[n_open:]}

    def _spare(self, look: int, reserve: float) -> int:
        """How many paths this look may retire. The reserve builds up after the first look, whose
        few splits leave no α to give up."""
        paths, looks = len(self.live), self.settings.looks
        share = look / looks - reserve * ((look - 1) / (looks - 1) if looks > 1 else 1)
        allowed = math.floor(paths * self.settings.alpha * share + 1e-9)
        return allowed - (paths - int(self.live.sum()))

    def _splits(self, look: int) -> np.ndarray:
        n, paths = self.settings.batch_size, len(self.live)
        if self.exhaustive:
            return all_splits(n, n)[np.arange(paths) // self.choices ** (look - 1) % self.choices]
        return random_splits(n, n, paths - 1, stream(self.settings.seed, "paths", look))
