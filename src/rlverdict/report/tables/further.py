"""Tables of what only some studies claim. Each has no rows where it does not apply."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlverdict.common.wording import percent, rate
from rlverdict.report import scope
from rlverdict.report.plans.curves import budgets_in_episodes
from rlverdict.report.tables.pairs import comparisons
from rlverdict.report.tables.table import LONGEST_NAME, Table, estimate
from rlverdict.report.words import MISSING, decimals_for, number, p_value, shorten, with_interval
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.settings import SETTLED_TASKS, SUITE
from rlverdict.stats.tail import FEWEST_IN_TAIL
from rlverdict.stats.verdicts import NEW_TASKS

Row = dict[Any, Any]
Columns = Mapping[str, str | Callable[[Row], str]]
"""By heading, the name of a column of text, or how to write a row's cell."""

GAINS = {"tuning_gain": "Best combination over average", "per_task_gain": "Tuning each task apart"}

_DESCRIPTIVE = " Under n_fit: auto this is descriptive, and names no winner."


def _table(
    title: str, rows: Sequence[Row], words: Columns, numbers: Columns, caption: str
) -> Table:
    """With a column of tasks if the rows are about several."""
    columns = {**({"Task": "env"} if len({row["env"] for row in rows}) > 1 else {}), **words}
    cells = [
        [
            shorten(row[cell], LONGEST_NAME) if isinstance(cell, str) else cell(row)
            for cell in (*columns.values(), *numbers.values())
        ]
        for row in rows
    ]
    numeric = [False] * len(columns) + [True] * len(numbers)
    return Table(title, [*columns, *numbers], cells, numeric, caption)


def _span(low: float, high: float, decimals: int | None = None) -> str:
    return MISSING if math.isnan(low) else f"{number(low, decimals)} to {number(high, decimals)}"


def _estimated(row: Row, value: str = "estimate", ends: str = "") -> str:
    low, high = row[f"{ends}low"], row[f"{ends}high"]
    return with_interval(row[value], low, high, decimals_for([row[value], low, high], [high - low]))


def metric_name(result: Result, analysis: Analysis, name: str, env: str) -> str:
    """With its unit and direction."""
    metric = analysis.settings.metrics[name]
    unit = "share of runs, " * (metric.below is not None)
    if metric.steps_to is not None:
        unit = "episodes, " if budgets_in_episodes(result) else "steps, "
        unit = "share of training, " if analysis.suite_envs and env == SUITE else unit
    side = "lower" if metric.is_cost(analysis.settings.lower_is_better) else "higher"
    return f"{shorten(name)} ({unit}{side} is better)"


def metrics(result: Result, analysis: Analysis) -> list[tuple[Table, Table]]:
    """For each metric, its means and its comparisons."""
    found, pairs = [], scope.by_metric(analysis, analysis.metric_pairs)
    for name, rows in scope.by_metric(analysis, analysis.metric_summary).items():
        numbers: dict[str, Any] = {
            "n": lambda row: f"{row['n']}{'†' * row['survivors_only']}",
            "Mean": lambda row: _estimated(row, "mean", "mean_"),
        }
        caption = f"Brackets hold {scope.level(analysis)} intervals."
        if analysis.settings.metrics[name].steps_to is not None:
            numbers["Reached"] = _reached
            numbers["Horizon"] = lambda row: number(row["horizon"])
            caption += " A run that never reached the threshold counts as the horizon."
        caption += " †Surviving runs only." * any(row["survivors_only"] for row in rows)
        caption += _DESCRIPTIVE * (analysis.sequential is not None)
        title = metric_name(result, analysis, name, rows[0]["env"])
        means = _table(title, rows, {"Agent": "agent"}, numbers, caption)
        found.append((means, comparisons(analysis, f"Verdicts on {name}", pairs.get(name, []))))
    return found


def _reached(row: Row) -> str:
    share, low, high = (row[f"reached{end}"] for end in ("", "_low", "_high"))
    ends = "" if math.isnan(low) else f" [{rate(low)}, {rate(high)}]"
    return MISSING if math.isnan(share) else rate(share) + ends


def searches(analysis: Analysis) -> Table:
    rows = scope.leading(analysis, analysis.summary[analysis.summary["searches"].fillna(0) > 1])
    numbers: Columns = {
        "Searches": lambda row: str(row["searches"]),
        "Mean": lambda row: _estimated(row, "mean", "mean_"),
        "Spread between searches": lambda row: number(row["search_sd"]),
    }
    caption = (
        "The standard deviation of what a search achieves, without the noise of its runs' seeds. "
        "It needs two runs for each search."
    )
    return _table("The luck of tuning", rows, {"Agent": "agent"}, numbers, caption)


def certified(analysis: Analysis) -> Table:
    numbers: Columns = {
        "Mean": lambda row: number(row["mean"]),
        "True mean": lambda row: _span(row["bound_low"], row["bound_high"]),
    }
    caption = (
        f"All of these hold together with {scope.level(analysis)} confidence, for any distribution "
        "of scores within the declared bounds. A winner is certified if its range lies wholly on "
        "the better side of the loser's."
    )
    rows = scope.leading(analysis, analysis.summary.dropna(subset="bound_low"))
    return _table("Certified bounds", rows, {"Agent": "agent"}, numbers, caption)


def lower_tail(analysis: Analysis) -> Table:
    share = analysis.settings.tail_share
    rows = scope.cells(analysis).to_dict("records") if share else []
    numbers: Columns = {
        "Mean": lambda row: number(row["mean"]),
        "CVaR": lambda row: estimate(row, "cvar") + "*" * row["cvar_unreliable"],
    }
    caption = (
        f"CVaR is the mean of those runs, with its {scope.level(analysis)} interval. It gives no "
        "verdict: for one, declare a metric with below: SCORE."
        + f" *Fewer than {FEWEST_IN_TAIL} {scope.units(analysis)} in the tail: the interval is "
        "unreliable." * any(row["cvar_unreliable"] for row in rows)
    )
    title = f"The worst {percent(share or 0)} of runs"
    return _table(title, rows, {"Agent": "agent"}, numbers, caption)


def new_tasks(analysis: Analysis) -> Table:
    rows = analysis.pairs[analysis.pairs["tasks_verdict"] != ""].to_dict("records")
    n_tasks = len(analysis.suite_envs)
    words = {"A": "agent_a", "B": "agent_b", "On these tasks": "verdict"}
    numbers: Columns = {
        "A leads on": lambda row: (
            MISSING if row["verdict"] == "withheld" else f"{row['tasks_won']} of {n_tasks}"
        ),
        "Mean of A − B": lambda row: _estimated(row, "difference", "tasks_"),
        "Corrected p": lambda row: p_value(row["tasks_p_adjusted"]),
        "On one new task": lambda row: _span(row["next_task_low"], row["next_task_high"], 2),
    }
    caption = (
        f"This holds {NEW_TASKS}. The task is the unit: brackets hold {scope.level(analysis)} "
        "intervals of the mean gap over all such tasks, and the last column is where the gap on a "
        "single new one should fall."
        + f" With fewer than {SETTLED_TASKS} tasks it is provisional." * (n_tasks < SETTLED_TASKS)
        + _DESCRIPTIVE * (analysis.sequential is not None)
    )
    return _table("New tasks", rows, words | {"On new ones": "tasks_verdict"}, numbers, caption)


def effects(analysis: Analysis) -> Table:
    words = {"Grid": "agent", "Term": "term", "Levels": "levels", "Verdict": "verdict"}
    numbers: Columns = {"Effect": _estimated, "Corrected p": lambda row: p_value(row["p_adjusted"])}
    caption = (
        "A main effect is a level's mean score less that of the first level, averaged over the "
        "other settings. An interaction is how much one such effect changes with the other "
        f"setting. Brackets hold {scope.level(analysis)} intervals, which are not corrected."
        + _DESCRIPTIVE
        * (analysis.sequential is not None)
    )
    return _table("Effects", scope.leading(analysis, analysis.effects), words, numbers, caption)


def gains(analysis: Analysis) -> Table:
    words: Columns = {"Grid": "agent", "Choice": lambda row: GAINS[row["measure"]]}
    caption = (
        "Even-numbered runs chose the combinations, and odd-numbered ones measured the gain, with "
        f"its {scope.level(analysis)} interval. So a gain can be negative."
    )
    rows = scope.leading(analysis, analysis.sensitivity)
    return _table("What tuning gains", rows, words, {"Gain": _estimated}, caption)


def reproduction(analysis: Analysis) -> Table:
    def figure(row: Row, whose: str = "") -> str:
        mean, sd, n = (row[whose + key] for key in ("mean", "sd", "n"))
        return f"{number(mean)}{f' ± {number(sd)}' * (n > 1)}, n = {n}"

    numbers: Columns = {
        "Theirs": figure,
        "Ours": lambda row: figure(row, "our_"),
        "Ours − theirs": lambda row: _estimated(row, "difference"),
        "Margin": lambda row: number(row["margin"]),
        "Corrected p": lambda row: p_value(row["p_adjusted"]),
    }
    rows = analysis.reproduction.to_dict("records")
    caption = (
        "Means are given ± the standard deviation between runs. They agree if the "
        f"{percent(1 - 2 * analysis.settings.alpha)} interval in brackets lies within the margin."
        + " A figure from one run is only within or outside the range of single runs of ours."
        * any(row["n"] == 1 for row in rows)
        + _DESCRIPTIVE * (analysis.sequential is not None)
    )
    words = {"Agent": "agent", "Source": "source", "Outcome": "outcome"}
    return _table("Agreement with published figures", rows, words, numbers, caption)
