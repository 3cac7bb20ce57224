"""A table of scores, checked and arranged by agent and environment."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.stats.sample import Sample, same, usable
from rlverdict.stats.scales import References, Scales
from rlverdict.stats.settings import SUITE, StatisticsSettings
from rlverdict.stats.tables import clean_scores, require_columns, run_order

Couple = tuple[str, str]
"""agent_a, agent_b."""

Pair = tuple[str, str, str]
"""agent_a, agent_b, env."""

MOST_AGENTS_IN_ALL_PAIRS = 150
"""Pairs grow with the square of the agents; beyond this, comparisons need a baseline."""


@dataclass(frozen=True, eq=False)
class Cell:
    """The runs of one agent on one environment, in the order of their labels."""

    labels: np.ndarray
    status: np.ndarray
    scores: np.ndarray

    def __getitem__(self, runs: slice) -> "Cell":
        return Cell(self.labels[runs], self.status[runs], self.scores[runs])


class Study:
    """Scores with the floor applied, the tasks of the suite, and the declared comparisons."""

    def __init__(
        self,
        scores: pd.DataFrame,
        settings: StatisticsSettings,
        references: References | None = None,
        normalised: bool = False,
    ) -> None:
        self.settings = settings
        self.table = clean_scores(scores)
        self.agents: list[str] = self.table["agent"].unique().tolist()
        self.envs: list[str] = self.table["env"].unique().tolist()
        self.scales = Scales.of(self.envs, settings, references, normalised)
        with under_key("statistics"):
            settings.check_names(self.agents, self.envs)
            self.cells = self._arrange()
        self.suite = shared_tasks(self.scales, self.agents, self.cells)
        if self.suite and settings.shared_runs:
            require_columns(scores, ["run"])
            self._check_shared_runs()
        if settings.paired:
            require_columns(scores, ["run"])
            self._check_pairing()

    @property
    def main_envs(self) -> list[str]:
        """Where the main verdicts are given: on the suite if there is one."""
        return [SUITE] if self.suite else self.envs

    def tasks(self, env: str) -> list[str]:
        return self.suite if self.scales.combines(env) else [env]

    def has(self, agent: str, env: str) -> bool:
        return all((agent, task) in self.cells for task in self.tasks(env))

    @property
    def has_too_many_pairs(self) -> bool:
        return self.settings.baseline is None and len(self.agents) > MOST_AGENTS_IN_ALL_PAIRS

    @cached_property
    def couples(self) -> list[Couple]:
        """Who is compared: all pairs, or each agent with the baseline."""
        if (baseline := self.settings.baseline) is not None:
            return [(agent, baseline) for agent in self.agents if agent != baseline]
        return [] if self.has_too_many_pairs else list(combinations(self.agents, 2))

    def pairs(self, envs: Iterable[str]) -> list[Pair]:
        """The family of comparisons on `envs`."""
        family = []
        for env in envs:
            present = {agent for agent in self.agents if self.has(agent, env)}
            family += [(a, b, env) for a, b in self.couples if a in present and b in present]
        return family

    def sample(self, agent: str, env: str, runs: slice = slice(None)) -> Sample:
        """The agent's scores: in the environment's own units, or normalised for the suite."""
        tasks, is_suite = self.tasks(env), self.scales.combines(env)
        cells = [self.cells[agent, task][runs] for task in tasks]
        strata = [cell.scores for cell in cells]
        if is_suite:
            strata = [self.scales.normalise(*each) for each in zip(tasks, strata, strict=True)]
        shared_runs = is_suite and self.settings.shared_runs
        paired = self.settings.paired
        if not (shared_runs or paired):
            # Sorted, so that no resample depends on the order or the labels of the runs.
            strata = [np.sort(scores) for scores in strata]
        status = np.concatenate([cell.status for cell in cells])
        return Sample(
            agent,
            env,
            tuple(tasks),
            usable(strata, shared_runs),
            shared_runs,
            runs=len(status),
            crashed=int((status == "failed").sum()),
            diverged=int((status == "diverged").sum()),
            lost=sum(int(np.isnan(cell.scores).sum()) for cell in cells),
            by_run=tuple(strata) if paired else (),
        )

    def _arrange(self) -> dict[tuple[str, str], Cell]:
        """Group the runs, and write floors and normalised scores into the table."""
        labels, status = self.table["run"].to_numpy(), self.table["status"].to_numpy(dtype=str)
        scores = self.table["score"].to_numpy(copy=True)
        normalised = np.full(len(scores), np.nan)
        cells = {}
        for (agent, env), found in self.table.groupby(["agent", "env"]).indices.items():
            rows = np.array(sorted(found, key=lambda row: run_order(labels[row])))
            if (floor := self.scales.floor(env)) is not None:
                scores[rows[status[rows] == "diverged"]] = floor
            if env in self.scales.references:
                normalised[rows] = self.scales.normalise(env, scores[rows])
            cells[agent, env] = Cell(labels[rows], status[rows], scores[rows])
            self._check_bounds(agent, env, scores[rows])
        self.table["score"], self.table["normalised"] = scores, normalised
        return cells

    def _check_bounds(self, agent: str, env: str, scores: np.ndarray) -> None:
        low, high = self.scales.bounds(env)
        for score in scores[(scores < low) | (scores > high)]:
            if not any(math.isfinite(end) and same(score, end) for end in (low, high)):
                raise SettingError(
                    ("bounds",),
                    f"'{agent}' has a score of {score:g} on '{env}', outside [{low:g}, {high:g}]. "
                    "Widen the bounds or remove them.",
                )

    def _check_pairing(self) -> None:
        first: dict[str, str] = {}
        for (agent, env), cell in self.cells.items():
            other = first.setdefault(env, agent)
            if list(cell.labels) != list(self.cells[other, env].labels):
                raise UserError(
                    f"statistics.paired needs the same runs of every agent, but on '{env}' those "
                    f"of '{agent}' and '{other}' differ."
                )

    def _check_shared_runs(self) -> None:
        first = self.suite[0]
        for agent in self.agents:
            for task in self.suite:
                if list(self.cells[agent, task].labels) != list(self.cells[agent, first].labels):
                    raise UserError(
                        f"statistics.shared_runs needs the same runs on every environment, but "
                        f"those of '{agent}' differ between '{first}' and '{task}'."
                    )


def shared_tasks(
    scales: Scales, agents: Iterable[str], cells: Mapping[tuple[str, str], object]
) -> list[str]:
    """The comparable environments that every agent has, by name; none unless there are two."""
    tasks = [env for env in scales.references if all((agent, env) in cells for agent in agents)]
    return sorted(tasks) if len(tasks) > 1 else []
