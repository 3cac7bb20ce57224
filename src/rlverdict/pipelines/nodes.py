"""What each node does. The catalog does the reading and writing."""

from typing import Any

import pandas as pd

from rlverdict import report
from rlverdict.common.names import spreadsheet_text
from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.tabulate import scores_of
from rlverdict.pipelines.evaluation import gathering as results
from rlverdict.project.command import Group, Invocation
from rlverdict.report.planned_figures import PlannedFigures
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis
from rlverdict.store.fingerprint import to_json

Json = dict[str, Any]

_NAME_COLUMNS = ("agent", "agent_a", "agent_b", "env", "configuration")


def read_experiment(invocation: Invocation) -> Json:
    return to_json(invocation.experiment)


def check(invocation: Invocation) -> list[Any]:
    from rlverdict.pipelines.check.dry_run import dry_runs_of
    from rlverdict.pipelines.check.forecast import print_forecast

    rehearsals = dry_runs_of(invocation.comparison)
    print_forecast(invocation.console, invocation.comparison, rehearsals)
    return rehearsals


def tune(invocation: Invocation, agent: str, experiment: Json) -> Json:
    tuned = invocation.comparison.tuned.get(agent)
    if tuned is None:
        return {"agent": agent, "chosen": {}}
    facts = tuned.metadata
    if invocation.tracker is not None:
        invocation.tracker.tuned(facts)
    values = ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in facts.chosen.items()
    )
    invocation.console.print(f"Tuned {agent} in {len(facts.trials)} trials: {values}")
    return facts.model_dump(mode="json")


def plan_runs(invocation: Invocation, experiment: Json, *tuned: Json) -> Json:
    runs = invocation.comparison.plan.runs
    n_fit = {run.group.agent: run.index + 1 for run in runs}
    return {"n_fit": n_fit, "run_folders": [str(run.folder) for run in runs]}


def fit(invocation: Invocation, group: Group, plan: Json) -> FittedAgents:
    stored = [outcome.stored.path for _, outcome in invocation.finish(group) if outcome.stored]
    return FittedAgents(stored, invocation.experiment.folders)


def evaluate(invocation: Invocation, group: Group, agents: object) -> pd.DataFrame:
    return for_spreadsheets(
        scores_of(invocation.finish(group), invocation.experiment.statistics.score)
    )


def gather(invocation: Invocation, *scores: pd.DataFrame) -> list[Any]:
    return with_tables(invocation, results.result_of(invocation.comparison))


def read_source(invocation: Invocation) -> list[Any]:
    source, about = invocation.request.source, invocation.request.subject
    assert source is not None
    result = results.result_from(source, about.name, about.description, about.statistics)
    return with_tables(invocation, result)


def with_tables(invocation: Invocation, result: Result) -> list[Any]:
    invocation.request.result_folder.make_way_for(result.metadata.digest)
    tables = result.tables
    scores = for_spreadsheets(tables.scores)
    return [result, scores, tables.episodes, tables.evaluations, tables.scalars]


def compute_statistics(invocation: Invocation, result: Result) -> list[Any]:
    request = invocation.request
    analysis = results.judge(
        result,
        request.subject.statistics,
        sequential=None if request.source else invocation.comparison.plan.sequential,
        extended=results.extends_an_earlier_result(result.metadata, request.result_folder),
    )
    return [analysis, for_spreadsheets(analysis.summary), for_spreadsheets(analysis.pairs)]


def draw_figures(result: Result, analysis: Analysis) -> list[Any]:
    charts = report.plan_charts(result, analysis)
    return [charts, PlannedFigures(charts)]


def write_report(
    invocation: Invocation, result: Result, analysis: Analysis, charts: list[Any]
) -> list[Any]:
    """`result.json` comes last, so that a result which has one is whole."""
    page = report.render_page(result, analysis, charts)
    invocation.reported = result, analysis
    record = result.metadata.model_dump(mode="json")
    return [page, report.latex_table(analysis), report.markdown_table(analysis), record]


def record_videos(invocation: Invocation, result: Result) -> dict[str, bytes]:
    from rlverdict.pipelines.evaluation import videos

    comparison = invocation.comparison
    return videos.record_videos(comparison.finish(comparison.plan.runs))


def for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    names = [column for column in _NAME_COLUMNS if column in frame]
    return frame.assign(**{column: frame[column].map(spreadsheet_text) for column in names})
