"""The nodes of an off-policy study.

Its arrays may be larger than memory, so workers map their files and fill them in place. A node
that takes one of them gets a map of the same file.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlverdict import report
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.documents import Json, experiment_from, for_spreadsheets
from rlverdict.pipelines.results import as_outputs, result_from
from rlverdict.report.planned_figures import PlannedFigures
from rlverdict.results.metadata import ResultMetadata
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis, analyse
from rlverdict.stats.notes import ONE_BY_ONE
from rlverdict.stats.selection import NO_BASELINE, scores_of_chosen
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import from_json

if TYPE_CHECKING:
    from rlverdict.offpolicy.sweep import Sweep


def record_experience(scheduler: Scheduler, experiment: Json) -> Any:
    """One stream of the behaviour policy's experience for each run."""
    return sweep_of(experiment, scheduler).source("experience").array()


def record_excursion_starts(scheduler: Scheduler, experiment: Json) -> Any:
    """States that the behaviour policy visits, from a stream of their own."""
    return sweep_of(experiment, scheduler).source("excursion_starts").array()


def learn(scheduler: Scheduler, experiment: Json, experience: Any) -> Any:
    """Every configuration's weights at each checkpoint of each stream."""
    return sweep_of(experiment, scheduler).policies.array()


def evaluate_episodic(scheduler: Scheduler, experiment: Json, policies: Any) -> Any:
    """The returns of each checkpoint from the ordinary start."""
    return sweep_of(experiment, scheduler).performance("episodic").array()


def evaluate_excursions(scheduler: Scheduler, experiment: Json, policies: Any, starts: Any) -> Any:
    """The returns of each checkpoint from the excursions' starts."""
    return sweep_of(experiment, scheduler).performance("excursions").array()


def choose(scheduler: Scheduler, experiment: Json, policies: Any, *performances: Any) -> list[Any]:
    """Each agent's best configuration. `scores` has every configuration, the rest only those."""
    from rlverdict.offpolicy.results import SweepResults

    found = SweepResults(sweep := sweep_of(experiment, scheduler))
    for listener in scheduler.listeners:
        listener.swept(found.children())
    tables = replace(found.reported.tables, scores=found.whole.tables.scores)
    result, *others = as_outputs(Result(tables, found.whole.metadata), sweep.design.statistics)
    choice = {
        "configurations": [[*where, name] for where, name in found.chosen.items()],
        "is_held_out": found.has_choice,
        "metadata": found.reported.metadata.model_dump(mode="json"),
    }
    return [result | {"choice": choice}, *others]


def compute_statistics(scores: pd.DataFrame, result: Json, statistics: Json) -> list[Any]:
    """The summary starts with what is reported, and goes on with every configuration."""
    settings = StatisticsSettings.parse(from_json(statistics) | {"paired": True})
    whole = result_from(result, settings, scores)
    analysis = analyse(reported_part(whole, result).tables.scores, settings)
    # Objectives stand as environments here, and are never to be combined.
    analysis = replace(analysis, notes=[note for note in analysis.notes if note != ONE_BY_ONE])
    summary, every, chosen = analysis.summary, _described(whole, settings).summary, _chosen(result)
    names = [chosen[where] for where in zip(summary["agent"], summary["env"], strict=True)]
    every = every[~every["agent"].isin(summary["agent"])]
    parts = [summary.assign(configuration=names), every.assign(configuration=every["agent"])]
    both = pd.concat(parts, ignore_index=True)
    return [analysis, for_spreadsheets(both), for_spreadsheets(analysis.pairs)]


def draw_figures(analysis: Analysis, result: Json, *tables: pd.DataFrame) -> list[Any]:
    """The usual charts of the chosen configurations, and the sensitivity to each parameter."""
    from rlverdict.report.plans.sensitivity import plan_sensitivity

    whole = result_from(result, analysis.settings, *tables[:1])
    reported, described = (
        reported_part(whole, result, *tables),
        _described(whole, analysis.settings),
    )
    charts = [
        *report.plan_charts(reported, analysis),
        *plan_sensitivity(reported, whole, described, _chosen(result)),
    ]
    return [charts, PlannedFigures(charts)]


def write_report(
    analysis: Analysis,
    charts: list[Any],
    figures: dict[str, Path],
    result: Json,
    *tables: pd.DataFrame,
) -> list[Any]:
    """As for a comparison, with a table of every configuration."""
    whole = result_from(result, analysis.settings, *tables[:1])
    reported, described = (
        reported_part(whole, result, *tables),
        _described(whole, analysis.settings),
    )
    page = report.render_page(reported, analysis, charts, (whole, described), figures)
    record = whole.metadata.model_copy(update={"cells": reported.metadata.cells})
    texts = report.latex_table(analysis), report.markdown_table(analysis)
    return [page, *texts, record.model_dump(mode="json")]


def sweep_of(experiment: Json, scheduler: Scheduler) -> "Sweep":
    """Building one finds the experiment's faults, and writes nothing."""
    from rlverdict.offpolicy.design import Design
    from rlverdict.offpolicy.sweep import Sweep

    return scheduler.remember(
        ["sweep", experiment], lambda: Sweep(Design(experiment_from(experiment)), scheduler)
    )


def reported_part(whole: Result, result: Json, *tables: pd.DataFrame) -> Result:
    """The chosen configurations under their agents' names, on the runs that did not choose them."""
    choice = result["choice"]
    scores = scores_of_chosen(whole.tables.scores, _chosen(result), choice["is_held_out"])
    shared = {
        key: getattr(whole.metadata, key) for key in ("digest", "experiment", "notes", "runs")
    }
    metadata = ResultMetadata(**choice["metadata"] | shared)
    curves = {"evaluations": tables[2]} if tables else {}
    return Result(replace(whole.tables, scores=scores, **curves), metadata)


def _chosen(result: Json) -> dict[tuple[str, str], str]:
    return {(agent, env): name for agent, env, name in result["choice"]["configurations"]}


def _described(whole: Result, settings: StatisticsSettings) -> Analysis:
    """A summary of every configuration, and no comparisons."""
    return analyse(whole.tables.scores, settings.model_copy(update=NO_BASELINE), describe_only=True)
