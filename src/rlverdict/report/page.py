"""The report as one HTML page that needs no network."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlverdict.common.wording import counted, rate
from rlverdict.report import scope
from rlverdict.report.charts import Chart
from rlverdict.report.downloads import Downloads
from rlverdict.report.featured import featured
from rlverdict.report.interactive import column_width, plotly_panel, trace_name, width_limits
from rlverdict.report.methods import methods
from rlverdict.report.notes import notes
from rlverdict.report.palette import ON_DARK
from rlverdict.report.plans.diagnostics import plan_diagnostics
from rlverdict.report.tables import failures, further, pairs, scores, setup, tuning
from rlverdict.report.tables.table import LONGEST_NAME, Table
from rlverdict.report.threats import threats
from rlverdict.report.words import abbreviator, labels, number, printable, shorten
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_MOST_AGENTS_IN_WORDS = 8
_MOST_VERDICTS_WORDED = 300
_MOST_TRACEBACKS = 30
_MOST_STUDIES = 30
_MOST_ROWS = 500


def render_page(
    result: Result,
    analysis: Analysis,
    charts: Sequence[Chart],
    chosen_from: tuple[Result, Analysis] | None = None,
    figures: Mapping[str, Path] = {},
) -> str:
    """`chosen_from` is the whole sweep, where `result` holds only its best combinations.
    `figures` are the charts' saved PNGs, each beside its PDF."""
    metadata, envs = result.metadata, scope.envs(analysis)
    short = labels(scope.agents(analysis), LONGEST_NAME) | labels(envs, LONGEST_NAME)
    few, cells = featured(result, analysis), scope.cells(analysis)
    is_small = (
        len(scope.leading_envs(analysis)) == 1
        and len(scope.agents(analysis)) <= _MOST_AGENTS_IN_WORDS
    )
    # These are for the page alone, so no figure is spent on them.
    charts = [*charts, *plan_diagnostics(few.result)]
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
        "rate": rate,
        "shorten": shorten,
        "abbreviated": abbreviator(short),
        "headline": partial(scope.headline, analysis),
        "trace_name": trace_name,
        "column_width": column_width,
        "width_limits": width_limits,
    }
    downloads = Downloads(figures)
    environment.globals |= {"downloads": downloads, "on_dark": ON_DARK}
    plots = {
        chart.key: [plotly_panel(panel, small=len(chart.panels) > 1) for panel in chart.panels]
        for chart in charts
    }
    page = environment.get_template("page.html").render(
        metadata=metadata,
        analysis=analysis,
        agents=scope.agents(analysis),
        envs=envs,
        charts=charts,
        plots=plots,
        notes=notes(metadata, analysis),
        threats=threats(result, analysis),
        verdicts=scope.leading_verdicts(few.analysis),
        only_some=few.remark,
        failures=failures.examples(metadata.failures, lambda each: each.message, _MOST_TRACEBACKS),
        most_open=scope.MOST_VERDICTS,
        most_worded=_MOST_VERDICTS_WORDED,
        most_tracebacks=_MOST_TRACEBACKS,
        standings=pairs.standings_in_words(analysis, short) if is_small else [],
        reach=pairs.reach(analysis),
        unseen_rates=sorted(set(zip(cells["n"], cells["unseen_rate"], strict=True))),
        level=scope.level(analysis),
        tables=_tables(result, analysis, few.analysis, chosen_from or (result, analysis)),
        methods=methods(metadata, analysis, any(chart.section == "curves" for chart in charts)),
    )
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    # The library goes in last: it holds control characters that must survive.
    before, _, after = printable(page).partition("<!-- plotly -->")
    return f'{before}<script id="plotly" type="text/plain">{plotly}</script>{after}'


def _tables(
    result: Result, analysis: Analysis, few: Analysis, whole: tuple[Result, Analysis]
) -> dict[str, Any]:
    """`few` holds the featured agents, to which tables with a cell for each pair or task keep."""
    metadata, envs, leading = result.metadata, scope.envs(analysis), scope.leading_envs(analysis)
    summary = scores.summary_table(analysis, leading[0]) if len(leading) == 1 else None
    by_task = scores.task_tables(few, agents_per_table=6) if len(envs) > 1 else []
    task_envs = envs if analysis.suite_envs else []
    by_file: dict[str, dict[str, Table]] = {
        "summary.csv": {
            "ranges": scores.run_ranges(analysis),
            "failures": failures.failure_rates(whole[1]),
            "searches": further.searches(analysis),
            "certified": further.certified(analysis),
            "tail": further.lower_tail(analysis),
        },
        "pairs.csv": {
            "standings": pairs.standings_table(analysis),
            "pairs": pairs.pairs_table(few, "Each comparison", leading),
            "task_pairs": pairs.pairs_table(few, "Comparisons on each task", task_envs),
            "new_tasks": further.new_tasks(few),
        },
        "effects.csv": {"effects": further.effects(analysis)},
        "sensitivity.csv": {"gains": further.gains(analysis)},
        "reproduction.csv": {"reproduction": further.reproduction(analysis)},
        "result.json": {
            "compute": setup.compute(result, analysis),
            "settings": setup.settings(metadata),
            "envs": setup.environments(metadata),
            "tuning_budgets": tuning.tuning_budgets(metadata),
            "tuning_outcomes": tuning.tuning_outcomes(metadata, analysis),
        },
    }
    return {
        **{
            name: table.first(_MOST_ROWS, file)
            for file, tables in by_file.items()
            for name, table in tables.items()
        },
        "summary": summary and summary.first(_MOST_ROWS, "summary.csv"),
        "by_task": [table.first(_MOST_ROWS, "summary.csv") for table in by_task],
        "metrics": [
            (
                means.first(_MOST_ROWS, "metric_summary.csv"),
                gaps.first(_MOST_ROWS, "metric_pairs.csv"),
            )
            for means, gaps in further.metrics(result, few)
        ],
        "trials": [
            tuning.trials(*study).first(_MOST_ROWS, "result.json")
            for study in tuning.named_studies(metadata)[:_MOST_STUDIES]
        ],
        "held_out": None if metadata.partial else tuning.held_out(*whole),
    }
