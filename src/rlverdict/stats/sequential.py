"""Adding runs until every comparison is decided.

The state is a pure function of the scores: every call replays the looks from the first, so an
interrupted study resumes exactly.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.stats.relabellings import Relabellings
from rlverdict.stats.sample import Sample
from rlverdict.stats.scales import References
from rlverdict.stats.settings import FEWEST_RUNS, StatisticsSettings
from rlverdict.stats.significance import difference, holm, welch_p
from rlverdict.stats.study import Pair, Study, Withholding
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
    withheld: Withholding = (),
) -> SequentialState:
    """Replay every look for which the runs are there; look k uses runs 0 to k·batch_size - 1.

    A look waits until each agent in an open pair has those runs on every environment. `fixed`
    agents, such as published results, bring all their runs to every look and are never asked
    for more. With no scores yet the state is empty, and everyone needs `batch_size` runs.
    """
    if scores.empty:
        return SequentialState()
    require_columns(scores, ["run"])
    return _Replay(Study(scores, settings, references, normalised, withheld), fixed).run()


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
            is_lost = samples[a, env].lost or samples[b, env].lost
            if decision.verdict != "withheld" and (is_lost or self.study.reason((a, b), env)):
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
        env = self.study.envs[0]
        agents = {agent for pair in pairs for agent in pair[:2]}
        paths.add(look, {agent: self.study.cells[agent, env].scores[batch] for agent in agents})
        if look * n < FEWEST_RUNS:
            return
        # By name, because which agent takes the first positions changes the shared splits.
        by_name = {(min(a, b), max(a, b)): (a, b, env) for a, b, _ in pairs}
        for named, total in paths.decide(look, sorted(by_name)).items():
            self._close(by_name[named], total if named == by_name[named][:2] else -total, look)

    def _close(self, pair: Pair, gap: float, look: int, p_adjusted: float | None = None) -> None:
        verdict = "better" if gap * self.study.scales.sign(pair[2]) > 0 else "worse"
        self.decisions[pair] = Decision(verdict, look, p_adjusted)
