"""Which rows of an analysis describe single environments, and which lead the report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlverdict.common.wording import percent
from rlverdict.results.metadata import AgentMetadata, ResultMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.settings import FEWEST_RUNS, MIRRORED, SUITE
from rlverdict.stats.verdicts import CHOSEN, Verdict

MOST_AGENTS = 24
"""More agents than this cannot be told apart in a figure, nor looked up in their own order."""

MOST_VERDICTS = 6
"""With more comparisons than this, a line for each agent stands in for their sentences."""


def agents(analysis: Analysis) -> list[str]:
    return analysis.scores["agent"].unique().tolist()


def envs(analysis: Analysis) -> list[str]:
    return analysis.scores["env"].unique().tolist()


def is_crowded(analysis: Analysis) -> bool:
    return analysis.summary["agent"].nunique() > MOST_AGENTS


def ranking(analysis: Analysis) -> list[str]:
    """The agents by the average place of their mean. Losing runs puts one behind those that lost
    none, or failing would pay."""
    rows = analysis.summary[analysis.summary["env"].isin(leading_envs(analysis))]
    is_cost = analysis.settings.lower_is_better and not analysis.suite_envs
    places = rows.groupby("env")["mean"].rank(ascending=is_cost, na_option="bottom", pct=True)
    places += rows["survivors_only"]
    return (
        places.groupby(rows["agent"], sort=False).mean().sort_values(kind="stable").index.tolist()
    )


def sweeps(result: Result, analysis: Analysis) -> dict[str, list[AgentMetadata]]:
    """The combinations of each sweep that have scores."""
    scored = set(agents(analysis))
    found: dict[str, list[AgentMetadata]] = {}
    for agent in result.metadata.agents:
        if agent.sweep is not None and agent.name in scored:
            found.setdefault(agent.sweep, []).append(agent)
    return found


def leading_envs(analysis: Analysis) -> list[str]:
    """Where the main verdicts are given: on the suite if there is one."""
    return [SUITE] if analysis.suite_envs else envs(analysis)


def leading_verdicts(analysis: Analysis) -> list[Verdict]:
    leading = set(leading_envs(analysis))
    return [verdict for verdict in analysis.verdicts if verdict.env in leading]


def headline(analysis: Analysis, verdict: Verdict) -> str:
    """The verdict's headline, with its environment where the report has several."""
    words = verdict.headline
    if analysis.suite_envs or (analysis.summary["env"] == verdict.env).all():
        return f"{words}."
    if verdict.verdict == "withheld" or words.startswith(CHOSEN):  # else it starts with a name
        words = words[0].lower() + words[1:]
    return f"On {verdict.env}, {words}."


def leading(analysis: Analysis, table: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows of one of its tables that are about the suite, or else all of them."""
    if table.empty:
        return []
    on_suite = table[table["env"] == SUITE] if analysis.suite_envs else table
    return (table if on_suite.empty else on_suite).to_dict("records")


def by_metric(analysis: Analysis, table: pd.DataFrame) -> dict[str, list[dict[Any, Any]]]:
    """The leading rows of each metric, which need not cover the suite."""
    groups = table.groupby("metric", sort=False) if len(table) else ()
    return {str(name): leading(analysis, rows) for name, rows in groups}


def has_several_searches(analysis: Analysis) -> bool:
    return bool((analysis.summary["searches"] > 1).any())


def units(analysis: Analysis) -> str:
    """What n counts."""
    searches = analysis.summary["searches"].fillna(0) > 1
    return "searches" if searches.all() else "runs or searches" if searches.any() else "runs"


def study_names(metadata: ResultMetadata, agent_labels: Mapping[str, str]) -> list[str]:
    """For each of `metadata.tuning`."""
    are_several = any(study.search for study in metadata.tuning)
    return [
        agent_labels[study.agent]
        + f" on {study.env}" * bool(study.env)
        + f", search {study.search}" * are_several
        for study in metadata.tuning
    ]


def cells(analysis: Analysis) -> pd.DataFrame:
    """The summary without the suite's rows."""
    return analysis.summary[analysis.summary["env"].isin(envs(analysis))]


def by_env(table: pd.DataFrame) -> dict[str, list[dict[Any, Any]]]:
    """A table's rows for each environment. Slicing a frame hundreds of times costs far more."""
    rows: dict[str, list[dict[Any, Any]]] = {}
    for row in table.to_dict("records"):
        rows.setdefault(row["env"], []).append(row)
    return rows


def level(analysis: Analysis) -> str:
    return percent(1 - analysis.settings.alpha)


def intervals(analysis: Analysis, of_curves: bool = False) -> str:
    """Such as `95% intervals`, for a figure that must carry its own warnings."""
    words, summary = f"{level(analysis)} intervals", analysis.summary
    has_lost, n = summary["survivors_only"], summary["n"]
    if of_curves:  # The floor stands in for a score, but not for a curve.
        own = cells(analysis)
        has_lost, n = own["failed"] > 0, own["n"].clip(upper=own["runs"] - own["failed"])
    if has_lost.any():
        words += " of surviving runs"
    if n.between(2, FEWEST_RUNS - 1).any():
        return f"{words}, unreliable under {FEWEST_RUNS} {units(analysis)}"
    return words if analysis.sequential is None else f"{words}, descriptive only"


def score_name(analysis: Analysis) -> str:
    is_final, at = analysis.settings.score == "final", analysis.scored_at
    if at:
        return f"{'Score at' if is_final else 'Curve average up to'} {at:,}"
    return "Final score" if is_final else "Curve average"


def standings(analysis: Analysis) -> dict[str, dict[str, list[str]]]:
    """For each agent and verdict about it, its opponents, once for each leading environment.

    Agents with the most wins over losses come first.
    """
    found: dict[str, dict[str, list[str]]] = {
        agent: {kind: [] for kind in MIRRORED} for agent in agents(analysis)
    }
    for each in leading_verdicts(analysis):
        found[each.agent_a][each.verdict].append(each.agent_b)
        found[each.agent_b][MIRRORED[each.verdict]].append(each.agent_a)
    return dict(sorted(found.items(), key=lambda a: len(a[1]["worse"]) - len(a[1]["better"])))


def suite_references(
    metadata: ResultMetadata, analysis: Analysis
) -> dict[str, tuple[float, float]]:
    """The low and high score of each task that the analysis combined."""
    declared = metadata.references
    return {env: declared.get(env, (0, 1)) for env in analysis.suite_envs}
