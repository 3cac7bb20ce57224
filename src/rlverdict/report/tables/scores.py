"""Tables of scores."""

from typing import Any

import pandas as pd

from rlverdict.common.wording import counted, percent
from rlverdict.report import scope
from rlverdict.report.tables.table import LONGEST_NAME, Table, agent_labels, estimate
from rlverdict.report.words import MISSING, decimals_for, labels, number, shorten
from rlverdict.stats import Analysis
from rlverdict.stats.settings import FEWEST_RUNS, SUITE


def score_tables(
    analysis: Analysis, longest_name: int = LONGEST_NAME, agents_per_table: int = 4
) -> list[Table]:
    """One environment's summary; or else the suite's, if any, and then the means by task."""
    envs = scope.envs(analysis)
    if len(envs) == 1:
        return [summary_table(analysis, envs[0], longest_name)]
    suite = [summary_table(analysis, SUITE, longest_name)] if analysis.suite_envs else []
    return suite + task_tables(analysis, longest_name, agents_per_table)


def summary_table(
    analysis: Analysis, env: str, longest_name: int = LONGEST_NAME, brief: bool = False
) -> Table:
    summary = analysis.summary[analysis.summary["env"] == env]
    if scope.is_crowded(analysis):
        places = {agent: place for place, agent in enumerate(scope.ranking(analysis))}
        summary = summary.sort_values("agent", key=lambda agents: agents.map(places))
    records = summary.to_dict("records")
    names, decimals = agent_labels(analysis, longest_name), score_decimals(records)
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
        for row in records
    ]
    title = f"{scope.score_name(analysis)} on {shorten(env, LONGEST_NAME)}"
    caption = f"Brackets hold {scope.level(analysis)} intervals over n {scope.units(analysis)}"
    if is_suite:
        title = f"Normalised score over {len(analysis.suite_envs)} tasks"
        caption += " of each task" + "; a lower optimality gap is better" * (not brief)
    caption += "; IQM is the interquartile mean."
    caption += " The best agents come first." * scope.is_crowded(analysis)
    header = ["Agent", "n", "Failed", "Mean", "IQM", *values.values()]
    numeric = [column > 0 for column in range(len(header))]
    return Table(title, header, rows, numeric, caption + _footnotes(analysis, summary, is_suite))


def task_tables(
    analysis: Analysis, longest_name: int = LONGEST_NAME, agents_per_table: int = 4
) -> list[Table]:
    cells, agents = scope.cells(analysis), scope.agents(analysis)
    names, tasks = labels(agents, longest_name), labels(scope.envs(analysis), longest_name)
    texts = {}
    for env, rows in scope.by_env(cells).items():
        decimals = score_decimals(rows)
        for row in rows:
            texts[row["agent"], env] = estimate(row, "mean", decimals) + _few(row) + _lost(row)
    parts = -(-len(agents) // agents_per_table)
    size = -(-len(agents) // parts)
    tables = []
    for part, start in enumerate(range(0, len(agents), size), 1):
        group = agents[start : start + size]
        shown = cells[cells["agent"].isin(group)]
        fewest, most = shown["n"].min(), shown["n"].max()
        runs = f"{most:,} {scope.units(analysis)}" if most > 1 else counted(most, "run")
        runs = f"{fewest} to " * bool(fewest < most) + runs
        of_parts = f" ({part} of {parts})" if parts > 1 else ""
        tables.append(
            Table(
                f"{scope.score_name(analysis)} on each task{of_parts}",
                ["Task", *(names[agent] for agent in group)],
                [
                    [label, *(texts.get((agent, env), MISSING) for agent in group)]
                    for env, label in tasks.items()
                ],
                [False, *[True] * len(group)],
                f"Means over {runs}, with {scope.level(analysis)} intervals in brackets. "
                f"Failed runs: {shown['failed'].sum():,}.{_footnotes(analysis, shown, False)}",
            )
        )
    return tables


def run_ranges(analysis: Analysis) -> Table:
    cells, names = scope.cells(analysis), agent_labels(analysis)
    share = percent(analysis.settings.tolerance_share)
    rows = [
        [
            names[row["agent"]],
            shorten(row["env"], LONGEST_NAME),
            number(row["sd"]),
            f"{number(row['tolerance_low'])} to {number(row['tolerance_high'])}",
            f"{min(row['tolerance_confidence'], 0.999):.1%}",
        ]
        for row in cells[cells["n"] > 1].to_dict("records")
    ]
    return Table(
        "Where single runs fall",
        ["Agent", "Environment", "Standard deviation", "Tolerance interval", "Confidence"],
        rows,
        [False, False, True, True, True],
        f"With the stated confidence, at least {share} of new runs score within the interval. "
        "Unlike an interval of the mean, it does not shrink to a point with more runs."
        + " With several searches, read a search's mean for a run."
        * scope.has_several_searches(analysis),
    )


def score_decimals(rows: list[dict[Any, Any]]) -> int | None:
    widths = (row["mean_high"] - row["mean_low"] for row in rows)
    return decimals_for((row["mean"] for row in rows), widths)


def _few(row: dict[Any, Any]) -> str:
    return "*" if row["unreliable"] and row["n"] > 1 else ""


def _lost(row: dict[Any, Any]) -> str:
    return "†" if row["survivors_only"] else ""


def _footnotes(analysis: Analysis, summary: pd.DataFrame, is_suite: bool) -> str:
    applies = {
        "Lower scores are better.": analysis.settings.lower_is_better and not is_suite,
        "Runs that all scored the same have no interval.": summary["constant"].any(),
        "Runs were added in batches, so the intervals are descriptive.": (
            analysis.sequential is not None
        ),
        f"*Fewer than {FEWEST_RUNS} {scope.units(analysis)}: the interval is unreliable.": (
            summary["unreliable"] & (summary["n"] > 1)
        ).any(),
        "†Surviving runs only.": summary["survivors_only"].any(),
    }
    return "".join(f" {footnote}" for footnote, wanted in applies.items() if wanted)
