"""A suite's aggregates and performance profiles."""

from collections.abc import Iterator

from rlverdict.report import scope
from rlverdict.report.charts import Axis, Chart, Key, Line, Mark, Panel, RowNote
from rlverdict.report.palette import ALARM, agent_styles
from rlverdict.report.plans.scores import summary_mark
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.settings import SUITE

_AGGREGATES = {"mean": "Mean", "iqm": "IQM", "median": "Median", "optimality_gap": "Optimality gap"}
# A few runs far above the rest would squeeze every profile against the left edge.
_HIDDEN_TAIL = 0.05


def plan_suite(result: Result, analysis: Analysis) -> Iterator[Chart]:
    if analysis.suite_envs and len(analysis.profiles):
        yield _aggregates(result, analysis)
        yield _profiles(result, analysis)


def _aggregates(result: Result, analysis: Analysis) -> Chart:
    styles = agent_styles(result)
    rows = analysis.summary[analysis.summary["env"] == SUITE].to_dict("records")
    names = Axis(categories=[styles[row["agent"]].label for row in rows])
    panels = []
    for name, title in _AGGREGATES.items():
        marks: list[Mark] = []
        for at, row in enumerate(rows):
            marks += summary_mark(row, name, styles[row["agent"]], "x", at)
            if row["failed"] and name == "optimality_gap":
                marks.append(RowNote(at, f"{row['failed']} failed", ALARM))
        panels.append(Panel(marks, Axis("Normalised score"), names, title))
    return Chart(
        key="aggregates",
        section="aggregates",
        title=f"Aggregates over {len(analysis.suite_envs)} tasks",
        caption=(
            "The intervals are from the bootstrap, and the verdicts do not use them. The "
            "median is that of the task means. IQM drops the lowest and highest quarter of all "
            "runs. The optimality gap is the mean shortfall "
            f"from {analysis.settings.optimality_target:g}, so lower is better."
        ),
        panels=panels,
        legend_title=f"Bars: {scope.intervals(analysis)}.",
    )


def _profiles(result: Result, analysis: Analysis) -> Chart:
    styles, profiles = agent_styles(result), analysis.profiles
    lines = [
        Line(styles[agent], *(own[c].to_numpy() for c in ("threshold", "fraction", "low", "high")))
        for agent, own in profiles.groupby("agent", sort=False)
    ]
    thresholds = profiles["threshold"]
    start, end = thresholds.min(), thresholds[profiles["fraction"] > _HIDDEN_TAIL].max()
    limits, cut = None, ""
    if start < end < start + (thresholds.max() - start) / 2:
        limits = (start, end + 0.1 * (end - start))
        cut = f" The axis ends where no agent has more than {_HIDDEN_TAIL:.0%} of its runs left."
    x = Axis("Normalised score τ", limits=limits)
    return Chart(
        key="profiles",
        section="profiles",
        title="Performance profiles",
        caption=(
            "The share of runs that score above each threshold, averaged over the tasks. "
            f"Higher is better.{cut}"
        ),
        panels=[Panel(lines, x, Axis("Share of runs above τ", limits=(-0.02, 1.02)))],
        legend=[Key(line.style, "line") for line in lines],
        legend_title=f"Bands: pointwise {scope.intervals(analysis)}.",
    )
