"""A table of scores, checked and arranged by agent and environment."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import Key, SettingError, UserError, under_key
from rlverdict.stats.sample import Sample, same, usable
from rlverdict.stats.scales import References, Scales
from rlverdict.stats.settings import SUITE, StatisticsSettings
from rlverdict.stats.tables import clean_scores, require_columns, run_order

Couple = tuple[str, str]
"""agent_a, agent_b."""

Pair = tuple[str, str, str]
"""agent_a, agent_b, env."""

Withholding = Iterable[tuple[str, Collection[str], str]]
"""Each an env, one agent or two, and the reason why no claim that uses them there may be made."""

MOST_AGENTS_IN_ALL_PAIRS = 150
"""Pairs grow with the square of the agents; beyond this, comparisons need a baseline."""

_MOST_REASONS = 2


@dataclass(frozen=True, eq=False)
class Cell:
    """The runs of one agent on one environment, in the order of their labels."""

    labels: np.ndarray
    status: np.ndarray
    scores: np.ndarray
    searches: tuple[Any, ...] = ()
    """The labels of the searches that chose the runs' settings; none if it was not tuned."""
    owners: np.ndarray | None = None
    """With several searches, the position of each run's among them."""

    def units(self, which: slice = slice(None)) -> tuple[np.ndarray, np.ndarray | slice]:
        """The independent scores, which are runs or else searches' means, and the runs in them."""
        if self.owners is None:
            return self.scores[which], which
        has_score, size = ~np.isnan(self.scores), len(self.searches)
        totals = np.bincount(self.owners[has_score], self.scores[has_score], size)
        counts = np.bincount(self.owners[has_score], minlength=size)
        means = totals / np.where(counts, counts, np.nan)
        return means[which], np.isin(self.owners, np.arange(size)[which])


class Study:
    """Scores with the floor applied, the tasks of the suite, and the declared comparisons."""

    scored_at: int | None = None
    """The point in the budget that the scores are from, if that is not its end."""

    def __init__(
        self,
        scores: pd.DataFrame,
        settings: StatisticsSettings,
        references: References | None = None,
        normalised: bool = False,
        withheld: Withholding = (),
        unlabelled: Collection[str] = (),
        metric: str | None = None,
    ) -> None:
        """The runs of `unlabelled` agents have numbers that may follow their scores. `metric` is
        the name of the further score that these are, if they are not the main one."""
        self.settings, self.withheld, self.metric = settings, list(withheld), metric
        self.given, self.table = scores, clean_scores(scores)
        self.agents: list[str] = self.table["agent"].unique().tolist()
        self.envs: list[str] = self.table["env"].unique().tolist()
        self.scales = Scales.of(self.envs, settings, references, normalised, metric is not None)
        self.unlabelled = set(unlabelled if "run" in scores else self.agents)
        with under_key("statistics"):
            settings.check_names(self.agents, self.envs)
        self.rows: dict[Any, Any] = self.table.groupby(["agent", "env"]).indices
        self.cells = self._arrange()
        self.suite = shared_tasks(self.scales, self.agents, self.cells)
        if self.suite and settings.shared_runs:
            require_columns(scores, ["run"])
            self._check_shared_runs()
        self._check_searches()
        if settings.paired:
            require_columns(scores, ["run"])
            if self.unlabelled:
                raise UserError(
                    "statistics.paired needs to know which runs belong together, but those of "
                    f"'{min(self.unlabelled)}' have no labels. Add a run or seed column."
                )
            self._check_pairing()

    @property
    def all_envs(self) -> list[str]:
        """The suite, if there is one, and then each environment."""
        return [SUITE, *self.envs] if self.suite else self.envs

    @property
    def main_envs(self) -> list[str]:
        """Where the main verdicts are given: on the suite if there is one."""
        return [SUITE] if self.suite else self.envs

    @cached_property
    def samples(self) -> dict[tuple[str, str], Sample]:
        """Of every agent on the suite, and then on each environment."""
        return {
            (agent, env): self.sample(agent, env)
            for env in self.all_envs
            for agent in self.agents
            if self.has(agent, env)
        }

    def bounds(self, env: str) -> tuple[float, float]:
        """The lowest and highest possible score; on the suite, the averages of its tasks'."""
        if not self.scales.combines(env):
            return self.scales.bounds(env)
        ends = [self.scales.normalise(t, np.array(self.scales.bounds(t))) for t in self.suite]
        low, high = np.sort(ends).mean(axis=0)
        return float(low), float(high)

    def tasks(self, env: str) -> list[str]:
        return self.suite if self.scales.combines(env) else [env]

    def has(self, agent: str, env: str) -> bool:
        return all((agent, task) in self.cells for task in self.tasks(env))

    def reason(self, agents: Collection[str], env: str) -> str:
        """Why a claim about these agents is withheld whatever they scored; empty if it is not."""
        reasons = (
            reason
            for task, whom, reason in self.withheld
            if task in self.tasks(env) and all(agent in agents for agent in whom)
        )
        return " ".join(islice(dict.fromkeys(reasons), _MOST_REASONS))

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

    def sample(self, agent: str, env: str, units: slice = slice(None)) -> Sample:
        """The agent's scores: in the environment's own units, or normalised for the suite."""
        tasks, is_suite = self.tasks(env), self.scales.combines(env)
        cells = [self.cells[agent, task] for task in tasks]
        found = [cell.units(units) for cell in cells]
        strata = [scores for scores, _ in found]
        if is_suite:
            strata = [self.scales.normalise(*each) for each in zip(tasks, strata, strict=True)]
        searches, paired = max(len(cell.searches) for cell in cells), self.settings.paired
        # A search's luck reaches every task, as does that of a policy which they share.
        shared_runs = is_suite and (self.settings.shared_runs or searches > 1)
        is_matched = not is_suite or searches > 1 or self.has_matched_runs(agent)
        matched = usable(strata, shared_runs=True) if is_matched else ()
        if not (shared_runs or paired):
            # Sorted, so that no resample depends on the order or the labels of the runs.
            strata = [np.sort(scores) for scores in strata]
        runs = [(cell, rows) for cell, (_, rows) in zip(cells, found, strict=True)]
        status = np.concatenate([cell.status[rows] for cell, rows in runs])
        return Sample(
            agent,
            env,
            tuple(tasks),
            usable(strata, shared_runs),
            shared_runs,
            runs=len(status),
            crashed=int((status == "failed").sum()),
            diverged=int((status == "diverged").sum()),
            lost=sum(int(np.isnan(cell.scores[rows]).sum()) for cell, rows in runs),
            by_run=tuple(strata) if paired else (),
            searches=searches,
            matched=matched,
        )

    def has_matched_runs(self, agent: str) -> bool:
        """Whether its runs have the same labels on every task of the suite."""
        first, *others = (self.cells[agent, task].labels.tolist() for task in self.suite)
        return agent not in self.unlabelled and all(labels == first for labels in others)

    def _arrange(self) -> dict[tuple[str, str], Cell]:
        """Group the runs, and write floors and normalised scores into the table."""
        labels, status = self.table["run"].to_numpy(), self.table["status"].to_numpy(dtype=str)
        scores = self.table["score"].to_numpy(copy=True)
        normalised = np.full(len(scores), np.nan)
        search = np.asarray(self.table.get("search", normalised.copy()), dtype=object)
        cells, is_tuned = {}, pd.notna(search)
        for (agent, env), found in self.rows.items():
            rows = np.array(sorted(found, key=lambda row: run_order(labels[row])))
            if (floor := self.scales.score(self.settings.floor, env)) is not None:
                scores[rows[status[rows] == "diverged"]] = floor
            if env in self.scales.references:
                normalised[rows] = self.scales.normalise(env, scores[rows])
            searches = _searches(agent, env, search[rows], is_tuned[rows])
            cells[agent, env] = Cell(labels[rows], status[rows], scores[rows], *searches)
            self._check_bounds(agent, env, scores[rows])
        self.table["score"], self.table["normalised"] = scores, normalised
        return cells

    def _check_bounds(self, agent: str, env: str, scores: np.ndarray) -> None:
        low, high = self.scales.bounds(env)
        key: Key = () if self.metric is None else ("metrics", self.metric)
        for score in scores[(scores < low) | (scores > high)]:
            if not any(math.isfinite(end) and same(score, end) for end in (low, high)):
                raise SettingError(
                    ("statistics", *key, "bounds"),
                    f"'{agent}' has a score of {score:g} on '{env}', outside [{low:g}, {high:g}]. "
                    "Widen the bounds or remove them.",
                )

    def _check_searches(self) -> None:
        for (agent, env), cell in self.cells.items():
            if cell.owners is not None and self.settings.paired:
                raise UserError(
                    f"statistics.paired pairs runs, but those of '{agent}' come from several "
                    "searches, which are then the units. Remove it."
                )
            first = self.cells[agent, self.suite[0]] if env in self.suite else cell
            if cell.searches != first.searches and max(len(cell.searches), len(first.searches)) > 1:
                raise UserError(
                    f"the searches of '{agent}' differ between '{self.suite[0]}' and '{env}'. On a "
                    "suite, every search needs runs on every task."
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


def _searches(
    agent: str, env: str, of_runs: np.ndarray, is_tuned: np.ndarray
) -> tuple[tuple[Any, ...], np.ndarray | None]:
    if not is_tuned.any():
        return (), None
    if not is_tuned.all():
        raise UserError(
            f"only some runs of '{agent}' on '{env}' have a search. Fill it in for all or none."
        )
    labels = sorted(set(of_runs), key=run_order)
    return tuple(labels), np.array(list(map(labels.index, of_runs))) if len(labels) > 1 else None


def shared_tasks(
    scales: Scales, agents: Iterable[str], cells: Mapping[tuple[str, str], object]
) -> list[str]:
    """The comparable environments that every agent has, by name; none unless there are two."""
    tasks = [env for env in scales.references if all((agent, env) in cells for agent in agents)]
    return sorted(tasks) if len(tasks) > 1 else []
