"""Adding runs until every comparison is decided, after AdaStop (Mathieu et al. 2024).

The state is a pure function of the scores: every call replays the looks from the first, so an
interrupted study resumes exactly. Unlike the `adastop` package, both the statistic and its
threshold are absolute values, which halves its error rate to the stated one.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.stats.bootstrap import stream
from rlverdict.stats.permutation import all_splits, random_splits
from rlverdict.stats.sample import Sample
from rlverdict.stats.scales import References
from rlverdict.stats.settings import FEWEST_RUNS, StatisticsSettings
from rlverdict.stats.significance import difference, holm, welch_p
from rlverdict.stats.study import Pair, Study
from rlverdict.stats.tables import require_columns


@dataclass(frozen=True)
class Decision:
    verdict: str = "undecided"
    """About the first agent of the pair."""
    look: int | None = None
    """The look, from 1, at which the pair closed; None while it is open."""
    p_adjusted: float | None = None
    """Corrected for the pairs and the looks. The permutation procedure gives none."""


@dataclass(frozen=True)
class SequentialState:
    runs_needed: dict[str, int] = field(default_factory=dict)
    """The runs that each agent should have on every environment for the next look."""
    finished: bool = False
    decisions: dict[Pair, Decision] = field(default_factory=dict)
    looks_taken: int = 0
    method: Literal["permutation", "welch"] = "permutation"


def decide_sequentially(
    scores: pd.DataFrame,
    settings: StatisticsSettings,
    *,
    references: References | None = None,
    normalised: bool = False,
    fixed: Collection[str] = (),
) -> SequentialState:
    """Replay every look for which the runs are there; look k uses runs 0 to k·batch_size - 1.

    A look waits until each agent in an open pair has those runs on every environment. `fixed`
    agents, such as published results, bring all their runs to every look and are never asked
    for more. With no scores yet the state is empty, and everyone needs `batch_size` runs.
    """
    if scores.empty:
        return SequentialState()
    require_columns(scores, ["run"])
    return _Replay(Study(scores, settings, references, normalised), fixed).run()


class Relabellings:
    """Paths of random relabellings, each with a running sum for each pair; the first is true."""

    def __init__(self, settings: StatisticsSettings) -> None:
        self.settings = settings
        self.choices = math.comb(2 * settings.batch_size, settings.batch_size)
        self.exhaustive = self.choices <= settings.n_resamples ** (1 / settings.looks)
        paths = self.choices**settings.looks if self.exhaustive else settings.n_resamples
        self.live = np.ones(paths, dtype=bool)
        self.sums: dict[Pair, np.ndarray] = {}
        self.scale = 0.0

    def add(self, look: int, batches: Mapping[Pair, np.ndarray]) -> None:
        """Extend each path by one split, shared by all pairs, of the pair's two new batches."""
        signs = (2 * self._splits(look) - 1) / self.settings.batch_size
        self.sums = {pair: self.sums.get(pair, 0) + signs @ runs for pair, runs in batches.items()}
        self.scale = max([self.scale, *(np.abs(runs).max() for runs in batches.values())])

    def decide(self, look: int) -> dict[Pair, float]:
        """Close the pairs that stand out, returning their true sums, and spend this look's α."""
        paths, settings = len(self.live), self.settings
        allowed = math.floor(paths * settings.alpha * look / settings.looks + 1e-9)
        spare = allowed - (paths - int(self.live.sum()))
        rounding = 1e-12 * self.scale * look
        pairs = sorted(self.sums, key=lambda pair: abs(self.sums[pair][0]))
        # Row i is each path's largest sum while only the i + 1 least different pairs are open.
        largest = np.maximum.accumulate([np.abs(self.sums[pair]) for pair in pairs])
        closed = {}
        for pair, extreme in zip(reversed(pairs), largest[::-1], strict=True):
            threshold = np.partition(extreme[self.live], -1 - spare)[-1 - spare] + rounding
            if extreme[0] <= threshold:
                self.live &= extreme <= threshold
                break
            closed[pair] = float(self.sums.pop(pair)[0])
        return closed

    def _splits(self, look: int) -> np.ndarray:
        n, paths = self.settings.batch_size, len(self.live)
        if self.exhaustive:
            return all_splits(n, n)[np.arange(paths) // self.choices ** (look - 1) % self.choices]
        return random_splits(n, n, paths - 1, stream(self.settings.seed, "paths", look))


class _Replay:
    def __init__(self, study: Study, fixed: Collection[str]) -> None:
        self.study, self.settings, self.fixed = study, study.settings, set(fixed)
        if unknown := sorted(self.fixed - set(study.agents)):
            hint = did_you_mean(unknown[0], study.agents)
            raise UserError(f"the fixed agent '{unknown[0]}' has no scores. {hint}".strip())
        self.growing = [agent for agent in study.agents if agent not in self.fixed]
        # An agent's environments are those of the agents trained with it.
        self.envs = {env for agent, env in study.cells if agent in self.growing}
        self.decisions = dict.fromkeys(study.pairs(study.main_envs), Decision())
        self.runs = dict.fromkeys(study.agents, self.settings.batch_size)
        for agent in self.fixed:
            self.runs[agent] = max(len(c.labels) for (a, _), c in study.cells.items() if a == agent)
        is_simple = len(study.envs) == 1 and not self.fixed
        self.paths = Relabellings(self.settings) if is_simple else None

    def run(self) -> SequentialState:
        taken, finished = 0, False
        while not finished and all(map(self._has_runs, self.growing)):
            taken += 1
            self._look(taken)
            wanted = {agent for pair in self._open() for agent in pair[:2]} - self.fixed
            self.runs |= dict.fromkeys(wanted, (taken + 1) * self.settings.batch_size)
            finished = not wanted
        method: Literal["permutation", "welch"] = "permutation" if self.paths else "welch"
        return SequentialState(self.runs, finished, self.decisions, taken, method)

    def _open(self) -> list[Pair]:
        return [pair for pair, decision in self.decisions.items() if decision.look is None]

    def _has_runs(self, agent: str) -> bool:
        n = self.runs[agent]
        for env in self.envs:
            cell = self.study.cells.get((agent, env))
            labels = [] if cell is None else cell.labels[:n].tolist()
            if not all(
                isinstance(run, int | float | np.integer) and run >= 0 and run % 1 == 0
                for run in labels
            ):
                raise UserError(f"the runs of '{agent}' should be numbered 0, 1, 2 and so on.")
            if labels != list(range(n)):
                return False
        return True

    def _look(self, look: int) -> None:
        wanted = {(agent, env) for *agents, env in self.decisions for agent in agents}
        samples = {
            (agent, env): self.study.sample(agent, env, slice(self.runs[agent]))
            for agent, env in wanted
        }
        # A failure also takes back what was decided about the agent at an earlier look.
        for (a, b, env), decision in self.decisions.items():
            if decision.verdict != "withheld" and (samples[a, env].lost or samples[b, env].lost):
                self.decisions[a, b, env] = Decision("withheld", look)
        if pairs := self._open():
            if self.paths is None:
                self._by_welch(look, pairs, samples)
            else:
                self._by_permutation(look, pairs, self.paths)
        for a, b, env in self._open():
            fewest = [samples[agent, env].n for agent in (a, b) if agent in self.fixed]
            stuck = len(fewest) == 2 or min(fewest, default=FEWEST_RUNS) < FEWEST_RUNS
            if stuck or look == self.settings.looks:
                self.decisions[a, b, env] = Decision(
                    "undecided", look, self.decisions[a, b, env].p_adjusted
                )

    def _by_welch(
        self, look: int, pairs: Sequence[Pair], samples: Mapping[tuple[str, str], Sample]
    ) -> None:
        """Holm over the open pairs, at level α / looks."""
        couples = [(samples[a, env], samples[b, env]) for a, b, env in pairs]
        p = [welch_p(a, b) if min(a.n, b.n) >= FEWEST_RUNS else math.nan for a, b in couples]
        adjusted = np.minimum(holm(p) * self.settings.looks, 1).tolist()
        for pair, (a, b), p_adjusted in zip(pairs, couples, adjusted, strict=True):
            if p_adjusted <= self.settings.alpha:
                self._close(pair, difference(a, b).value, look, p_adjusted)
            elif not math.isnan(p_adjusted):
                self.decisions[pair] = Decision(p_adjusted=p_adjusted)

    def _by_permutation(self, look: int, pairs: Sequence[Pair], paths: Relabellings) -> None:
        n = self.settings.batch_size
        batch = slice((look - 1) * n, look * n)
        # By name, because which agent takes the first positions changes the shared splits.
        by_name = {(min(a, b), max(a, b), env): (a, b, env) for a, b, env in pairs}
        cells = self.study.cells
        paths.add(
            look,
            {
                (a, b, env): np.append(cells[a, env].scores[batch], cells[b, env].scores[batch])
                for a, b, env in sorted(by_name)
            },
        )
        if look * n >= FEWEST_RUNS:
            for named, total in paths.decide(look).items():
                self._close(by_name[named], total if named == by_name[named] else -total, look)

    def _close(self, pair: Pair, gap: float, look: int, p_adjusted: float | None = None) -> None:
        verdict = "better" if gap * self.study.scales.sign(pair[2]) > 0 else "worse"
        self.decisions[pair] = Decision(verdict, look, p_adjusted)
