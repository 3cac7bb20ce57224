"""The few agents that figures show, when there are too many to draw."""

from dataclasses import fields, replace
from typing import NamedTuple

import pandas as pd

from rlverdict.report import scope
from rlverdict.results.tables import Result, Tables
from rlverdict.stats import Analysis

FEATURED = 10


class Featured(NamedTuple):
    result: Result
    analysis: Analysis
    remark: str = ""
    """Says who is shown; empty if everyone is."""


def featured(result: Result, analysis: Analysis) -> Featured:
    """The rows of the featured agents. Their verdicts keep the whole family's correction."""
    if not scope.is_crowded(analysis):
        return Featured(result, analysis)
    chosen, metadata = _choose(result, analysis), result.metadata
    frames = (getattr(result.tables, field.name) for field in fields(Tables))
    tables = Tables(*(frame[frame["agent"].isin(chosen)] for frame in frames))
    # They come first, because an agent's position gives its colour.
    agents = sorted(metadata.agents, key=lambda agent: agent.name not in chosen)
    cells = [cell for cell in metadata.cells if cell.agent in chosen]
    narrowed = replace(
        analysis,
        scores=analysis.scores[analysis.scores["agent"].isin(chosen)],
        summary=analysis.summary[analysis.summary["agent"].isin(chosen)],
        profiles=analysis.profiles[analysis.profiles["agent"].isin(chosen)],
        pairs=_of(chosen, analysis.pairs, "agent_a", "agent_b"),
        metric_scores=_of(chosen, analysis.metric_scores, "agent"),
        metric_summary=_of(chosen, analysis.metric_summary, "agent"),
        metric_pairs=_of(chosen, analysis.metric_pairs, "agent_a", "agent_b"),
        verdicts=[each for each in analysis.verdicts if {each.agent_a, each.agent_b} <= chosen],
    )
    remark = (
        f"Only {len(chosen)} of {len(scope.agents(analysis)):,} agents are shown; being picked for "
        "high scores flatters them."
    )
    metadata = metadata.model_copy(update={"agents": agents, "cells": cells})
    return Featured(Result(tables, metadata), narrowed, remark)


def _of(chosen: set[str], table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table[table[list(columns)].isin(chosen).all(axis=1)] if len(table) else table


def _choose(result: Result, analysis: Analysis) -> set[str]:
    """The baseline, then the best of each sweep and the agents outside sweeps, then the rest."""
    ranking = scope.ranking(analysis)
    sweep_of = {agent.name: agent.sweep for agent in result.metadata.agents}
    leaders: dict[str, str] = {}
    for agent in ranking:
        leaders.setdefault(sweep_of.get(agent) or agent, agent)
    baseline = [analysis.settings.baseline] if analysis.settings.baseline else []
    return set(list(dict.fromkeys([*baseline, *leaders.values(), *ranking]))[:FEATURED])
