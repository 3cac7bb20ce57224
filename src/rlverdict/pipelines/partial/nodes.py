"""The nodes of the partial report. They only read the store: no worker starts, and no lock is
taken. The result stays out of `history/`, since a look that names no winner spends no error."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlverdict import report
from rlverdict.common.errors import UserError
from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import scores_of
from rlverdict.pipelines.documents import Json, for_spreadsheets
from rlverdict.pipelines.evaluation.gathering import result_of
from rlverdict.pipelines.training.planner import planner_of
from rlverdict.report.planned_figures import PlannedFigures
from rlverdict.results.metadata import Failure
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis, analyse
from rlverdict.stats.notes import ONE_BY_ONE
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import from_json
from rlverdict.store.records import FAILURE, read_record
from rlverdict.store.runs import Run

_FOR_CLAIMS = ("baseline", "margin", "min_gap", "bounds", "paired", "metrics", "reported")
_UNEVEN = "The suite is not aggregated yet, since some agents have no run on some of these tasks."


def gather_finished(scheduler: Scheduler, spec: Json) -> list[Any]:
    """The result of the runs that are scored or have failed, and its scores."""
    planner = planner_of(spec, scheduler)
    experiment, most = planner.experiment, planner.experiment.most_seeds
    tuned = {key: found for key in planner.searches if (found := planner.finished_search(key))}
    chosen = {key: each.values for key, each in tuned.items()}
    groups = [g for g in planner.untuned_groups if g.agent not in planner.objectives]
    runs = planner.located([*groups, *planner.tuned_groups(chosen)], defaultdict(lambda: most))
    order = {(g.agent, g.env): k for k, g in enumerate(planner.untuned_groups)}
    runs.sort(key=lambda run: order[run.group.agent, run.group.env])
    finished = list(_finished(runs, scheduler))
    if not any(outcome.scores for _, outcome in finished):
        raise UserError(
            "no run has finished and been scored with these settings. Give the --params of the "
            "command that is running; `rlverdict status` shows how far it has come."
        )
    studies = [each.metadata.model_dump(mode="json") for each in tuned.values()]
    result = result_of(planner, finished, scores_of(finished, experiment.statistics.score), studies)
    begun = set(result.tables.scores["env"])
    planned = "at most " * (experiment.n_fit == "auto") + f"{most * len(order):,}"
    update = {
        "partial": f"{len(finished):,} of {planned} runs",
        "envs": [env for env in result.metadata.envs if env.name in begun],
    }
    result = replace(result, metadata=result.metadata.model_copy(update=update))
    return [result, for_spreadsheets(result.tables.scores)]


def judge_finished(result: Result, statistics: Json) -> list[Any]:
    """Means and intervals, with no comparison; and their charts."""
    declared, scores = StatisticsSettings.parse(from_json(statistics)), result.tables.scores
    envs, floor = set(scores["env"]), declared.floor
    if isinstance(floor, dict):
        floor = {env: value for env, value in floor.items() if env in envs}
    plain = {key: getattr(StatisticsSettings(), key) for key in _FOR_CLAIMS}
    settings = declared.model_copy(update=plain | {"floor": floor})
    references = result.metadata.references
    # Aggregates over the tasks that each agent happens to have reached could not be compared.
    is_even = scores.groupby("agent")["env"].nunique().min() == len(envs)
    analysis = analyse(
        scores, settings, references=references if is_even else {}, describe_only=True
    )
    if len(references) > 1 and not is_even:
        notes = [note for note in analysis.notes if note != ONE_BY_ONE]
        analysis = replace(analysis, notes=[_UNEVEN, *notes])
    charts = report.plan_charts(result, analysis)
    return [analysis, charts, PlannedFigures(charts)]


def write_partial_report(
    result: Result, analysis: Analysis, charts: list[Any], figures: dict[str, Path]
) -> str:
    """The page, marked as partial."""
    return report.render_page(result, analysis, charts, figures=figures)


def _finished(runs: list[Run], scheduler: Scheduler) -> Iterator[tuple[Run, Outcome]]:
    for run in runs:
        outcome = scheduler.look_up(Job(run))
        if outcome.scores:
            yield run, outcome
        elif failure := read_record(Failure, scheduler.store.path(run) / FAILURE):
            yield run, replace(outcome, failure=failure)
