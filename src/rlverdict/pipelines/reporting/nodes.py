"""The nodes that draw and write. `tables` are the scores, episodes, evaluations and scalars."""

from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict import report
from rlverdict.pipelines.documents import Json
from rlverdict.pipelines.results import result_from
from rlverdict.report.planned_figures import PlannedFigures
from rlverdict.stats.analysis import Analysis


def draw_figures(analysis: Analysis, result: Json, *tables: pd.DataFrame) -> list[Any]:
    """Each chart as plain data for the page, and as figures for a paper."""
    charts = report.plan_charts(result_from(result, analysis.settings, *tables), analysis)
    return [charts, PlannedFigures(charts)]


def write_report(
    analysis: Analysis,
    charts: list[Any],
    figures: dict[str, Path],
    result: Json,
    *tables: pd.DataFrame,
) -> list[Any]:
    """The page, the two tables and `result.json`, which is last so that it marks a whole result."""
    whole = result_from(result, analysis.settings, *tables)
    page = report.render_page(whole, analysis, charts, figures=figures)
    record = whole.metadata.model_dump(mode="json")
    return [page, report.latex_table(analysis), report.markdown_table(analysis), record]
