"""The tables of scores and comparisons as plain text, for every format to escape in its way."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from rlverdict.common.wording import counted
from rlverdict.report import scope
from rlverdict.report.words import (
    MISSING,
    decimals_for,
    labels,
    number,
    p_value,
    shorten,
    with_interval,
)
from rlverdict.stats import Analysis
from rlverdict.stats.settings import FEWEST_RUNS, SUITE

LONGEST_NAME = 60


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    """For each column, whether it is aligned as numbers."""
    caption: str = ""


def score_tables(
    analysis: Analysis, longest_name: int = LONGEST_NAME, agents_per_table: int = 4
) -> list[Table]:
    """One environment's summary; or else the suite's, if any, and then the means by task."""
    envs = scope.envs(analysis)
    if len(envs) == 1:
        return [summary_table(analysis, envs[0], longest_name)]
    suite = [summary_table(analysis, SUITE, longest_name)] if analysis.suite_envs else []
    return suite + _by_task(analysis, longest_name, agents_per_table)


def summary_table(analysis: Analysis, env: str, longest_name: int, brief: bool = False) -> Table:
    summary = analysis.summary[analysis.summary["env"] == env]
    names, decimals = labels(scope.agents(analysis), longest_name), _decimals(summary)
    is_suite = bool(analysis.suite_envs) and env == SUITE
    values = {} if brief else {"median": "Median"}
    if is_suite and not brief:
        values["optimality_gap"] = "Opt. gap"
    rows = [
        [
            names[row["agent"]],
            f"{row['n']}{_few(row)}",
            f"{row['failed']}{_lost(row)}",
            estimate(row, "mean", decimals),
            number(row["iqm"], decimals) if brief else estimate(row, "iqm", decimals),
            *(number(row[column], decimals) for column in values),
        ]
        for row in summary.to_dict("records")
    ]
    title = f"{scope.score_name(analysis)} on {shorten(env, LONGEST_NAME)}"
    caption = f"Brackets hold {scope.level(analysis)} intervals over n runs"
    if is_suite:
        title = f"Normalised score over {len(analysis.suite_envs)} tasks"
        caption += " of each task" + "; a lower optimality gap is better" * (not brief)
    caption += "; IQM is the interquartile mean."
    header = ["Agent", "n", "Failed", "Mean", "IQM", *values.values()]
    numeric = [column > 0 for column in range(len(header))]
    return Table(title, header, rows, numeric, caption + _footnotes(analysis, summary, is_suite))


def _by_task(analysis: Analysis, longest_name: int, agents_per_table: int) -> list[Table]:
    cells, agents = scope.cells(analysis), scope.agents(analysis)
    names = labels(agents, longest_name)
    texts = {}
    for env, summary in cells.groupby("env"):
        decimals = _decimals(summary)
        for row in summary.to_dict("records"):
            texts[row["agent"], env] = estimate(row, "mean", decimals) + _few(row) + _lost(row)
    parts = -(-len(agents) // agents_per_table)
    size = -(-len(agents) // parts)
    tables = []
    for part, start in enumerate(range(0, len(agents), size), 1):
        group = agents[start : start + size]
        shown = cells[cells["agent"].isin(group)]
        fewest, most = shown["n"].min(), shown["n"].max()
        runs = f"{f'{fewest} to ' if fewest < most else ''}{counted(most, 'run')}"
        of_parts = f" ({part} of {parts})" if parts > 1 else ""
        tables.append(
            Table(
                f"{scope.score_name(analysis)} on each task{of_parts}",
                ["Task", *(names[agent] for agent in group)],
                [
                    [label, *(texts.get((agent, env), MISSING) for agent in group)]
                    for env, label in labels(scope.envs(analysis), longest_name).items()
                ],
                [False, *[True] * len(group)],
                f"Means over {runs}, with {scope.level(analysis)} intervals in brackets. "
                f"Failed runs: {shown['failed'].sum()}.{_footnotes(analysis, shown, False)}",
            )
        )
    return tables


def pairs_table(analysis: Analysis, title: str, envs: list[str]) -> Table:
    pairs = analysis.pairs[analysis.pairs["env"].isin(envs)]
    names, tasks = labels(scope.agents(analysis), LONGEST_NAME), labels(envs, LONGEST_NAME)
    rows = []
    for env, group in pairs.groupby("env", sort=False):
        decimals = decimals_for(group["difference"], group["high"] - group["low"])
        for row in group.to_dict("records"):
            remarks = [remark for remark in ("equivalent", "provisional") if row[remark]]
            rows.append(
                [
                    *[tasks[env]] * (len(envs) > 1),
                    names[row["agent_a"]],
                    names[row["agent_b"]],
                    ", ".join([row["verdict"], *remarks]),
                    with_interval(row["difference"], row["low"], row["high"], decimals),
                    p_value(row["p_adjusted"]),
                    estimate(row, "prob_improvement", 2),
                ]
            )
    words = [*["Task"] * (len(envs) > 1), "A", "B", "A is"]
    return Table(
        title,
        [*words, "Mean of A − B", "Corrected p", "P(A beats B)"],
        rows,
        [False] * len(words) + [True] * 3,
        f"Brackets hold {scope.level(analysis)} intervals, which are not corrected for the number "
        "of comparisons. P(A beats B) is the chance that a run of A does better than a run of B; "
        "it says nothing of by how much."
        + " A withheld row describes the surviving runs only."
        * bool(pairs["survivors_only"].any()),
    )


def standings_table(analysis: Analysis, longest_name: int = LONGEST_NAME) -> Table:
    names, standings = labels(scope.agents(analysis), longest_name), scope.standings(analysis)
    kinds = ["better", "worse", "undecided"]
    if any(standing["withheld"] for standing in standings.values()):
        kinds.append("withheld")
    envs = scope.leading_envs(analysis)
    return Table(
        "Verdicts by agent",
        ["Agent", *(kind.capitalize() for kind in kinds)],
        [
            [names[agent], *(str(len(standings[agent][kind])) for kind in kinds)]
            for agent in standings
        ],
        [False, *[True] * len(kinds)],
        "In how many comparisons each agent got each verdict"
        f"{f', over {len(envs)} environments' if len(envs) > 1 else ''}. "
        "Undecided does not mean equal.",
    )


def estimate(row: dict[Any, Any], name: str, decimals: int | None = None) -> str:
    """A row's figure `name`, with its interval."""
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals)


def _decimals(summary: pd.DataFrame) -> int | None:
    return decimals_for(summary["mean"], summary["mean_high"] - summary["mean_low"])


def _few(row: dict[Any, Any]) -> str:
    return "*" if row["unreliable"] and row["n"] > 1 else ""


def _lost(row: dict[Any, Any]) -> str:
    return "†" if row["survivors_only"] else ""


def _footnotes(analysis: Analysis, summary: pd.DataFrame, is_suite: bool) -> str:
    applies = {
        "Lower scores are better.": analysis.settings.lower_is_better and not is_suite,
        "Runs that all scored the same have no interval.": summary["constant"].any(),
        "Runs were added until the verdicts were reached, so the intervals are descriptive.": (
            analysis.sequential is not None
        ),
        f"*Fewer than {FEWEST_RUNS} runs: the interval is unreliable.": (
            summary["unreliable"] & (summary["n"] > 1)
        ).any(),
        "†Surviving runs only.": summary["survivors_only"].any(),
    }
    return "".join(f" {footnote}" for footnote, wanted in applies.items() if wanted)
