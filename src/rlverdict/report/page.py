"""The report as one HTML page that needs no network."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlverdict.common.wording import counted
from rlverdict.experiment.result import Result
from rlverdict.report import details, scope, tables
from rlverdict.report.charts import Chart
from rlverdict.report.interactive import column_width, plotly_panel, trace_name, width_limits
from rlverdict.report.methods import methods
from rlverdict.report.notes import notes
from rlverdict.report.words import abbreviated, labels, number, printable, shorten
from rlverdict.stats import Analysis

_MOST_VERDICTS_OPEN = 10
_MOST_VERDICTS_WORDED = 500
_MOST_TRACEBACKS = 100


def render_page(
    result: Result,
    analysis: Analysis,
    charts: Sequence[Chart],
    chosen_from: tuple[Result, Analysis] | None = None,
) -> str:
    """`chosen_from` is the whole sweep, where `result` holds only its best combinations."""
    facts, envs = result.facts, scope.envs(analysis)
    short = labels(scope.agents(analysis), tables.LONGEST_NAME) | labels(envs, tables.LONGEST_NAME)
    environment = Environment(
        loader=PackageLoader("rlverdict.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "number": number,
        "counted": counted,
        "shorten": shorten,
        "abbreviated": partial(abbreviated, short=short),
        "headline": partial(scope.headline, analysis),
        "trace_name": trace_name,
        "column_width": column_width,
        "width_limits": width_limits,
    }
    plots = {
        chart.key: [plotly_panel(panel, small=len(chart.panels) > 1) for panel in chart.panels]
        for chart in charts
    }
    page = environment.get_template("page.html").render(
        facts=facts,
        analysis=analysis,
        agents=scope.agents(analysis),
        envs=envs,
        charts=charts,
        plots=plots,
        notes=notes(facts, analysis),
        verdicts=scope.leading_verdicts(analysis),
        most_open=_MOST_VERDICTS_OPEN,
        most_worded=_MOST_VERDICTS_WORDED,
        most_tracebacks=_MOST_TRACEBACKS,
        unseen_rate=scope.cells(analysis)["unseen_rate"].max(),
        level=scope.level(analysis),
        tables=_tables(result, analysis, chosen_from or (result, analysis)),
        methods=methods(facts, analysis, any(chart.section == "curves" for chart in charts)),
    )
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    # The library goes in last: it holds control characters that must survive.
    before, _, after = printable(page).partition("<!-- plotly -->")
    return f"{before}<script>{plotly}</script>{after}"


def _tables(result: Result, analysis: Analysis, whole: tuple[Result, Analysis]) -> dict[str, Any]:
    facts = result.facts
    task_envs = scope.envs(analysis) if analysis.suite_envs else []
    return {
        "standings": tables.standings_table(analysis),
        "scores": tables.score_tables(analysis),
        "ranges": details.run_ranges(analysis),
        "pairs": tables.pairs_table(analysis, "Every comparison", scope.leading_envs(analysis)),
        "task_pairs": tables.pairs_table(analysis, "Comparisons on each task", task_envs),
        "failures": details.failure_rates(whole[1]),
        "tuning_budgets": details.tuning_budgets(facts),
        "tuning_outcomes": details.tuning_outcomes(facts, analysis),
        "trials": [details.trials(study) for study in facts.tuning],
        "held_out": details.held_out(*whole),
        "compute": details.compute(result, analysis),
        "settings": details.settings(facts),
        "envs": details.environments(facts),
    }
