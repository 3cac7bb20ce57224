"""Which rows of an analysis describe single environments, and which lead the report."""

from typing import Any

import pandas as pd

from rlverdict.experiment.facts import Facts
from rlverdict.report.words import percent
from rlverdict.stats import Analysis
from rlverdict.stats.settings import SUITE
from rlverdict.stats.verdicts import Verdict


def agents(analysis: Analysis) -> list[str]:
    return analysis.scores["agent"].unique().tolist()


def envs(analysis: Analysis) -> list[str]:
    return analysis.scores["env"].unique().tolist()


def leading_envs(analysis: Analysis) -> list[str]:
    """Where the main verdicts are given: on the suite if there is one."""
    return [SUITE] if analysis.suite_envs else envs(analysis)


def leading_verdicts(analysis: Analysis) -> list[Verdict]:
    leading = set(leading_envs(analysis))
    return [verdict for verdict in analysis.verdicts if verdict.env in leading]


def headline(analysis: Analysis, verdict: Verdict) -> str:
    """The verdict's headline, with its environment where the report has several."""
    if analysis.suite_envs:
        return f"Over {len(analysis.suite_envs)} tasks, {verdict.headline}."
    several = (analysis.summary["env"] != verdict.env).any()
    return f"On {verdict.env}, {verdict.headline}." if several else f"{verdict.headline}."


def cells(analysis: Analysis) -> pd.DataFrame:
    """The summary without the suite's rows."""
    return analysis.summary[analysis.summary["env"].isin(envs(analysis))]


def level(analysis: Analysis) -> str:
    return percent(1 - analysis.settings.alpha)


def score_name(analysis: Analysis) -> str:
    return "Final score" if analysis.settings.score == "final" else "Curve average"


def standings(analysis: Analysis) -> dict[str, dict[str, list[str]]]:
    """For each agent and verdict about it, its opponents: once for each leading environment."""
    mirror = {"better": "worse", "worse": "better"}
    kinds = ("better", "worse", "undecided", "withheld")
    found: dict[str, dict[str, list[str]]] = {
        agent: {kind: [] for kind in kinds} for agent in agents(analysis)
    }
    for each in leading_verdicts(analysis):
        found[each.agent_a][each.verdict].append(each.agent_b)
        found[each.agent_b][mirror.get(each.verdict, each.verdict)].append(each.agent_a)
    return found


def scales(facts: Facts) -> dict[str, Any]:
    """The arguments that tell the statistics how environments combine."""
    references = {env.name: env.normalise for env in facts.envs if env.normalise}
    return {"references": references, "normalised": facts.normalised}
