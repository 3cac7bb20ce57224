"""The nodes that score fitted agents and gather their scores. None of them trains."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rlverdict.agents.base import Agent
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import scores_of
from rlverdict.pipelines.documents import Json, for_spreadsheets, scores_from
from rlverdict.pipelines.evaluation.gathering import finished_from, outcomes_json, result_of
from rlverdict.pipelines.results import as_outputs
from rlverdict.pipelines.training.planner import planner_of, runs_in


def evaluate(
    scheduler: Scheduler, plan: Json, which: Json, fitted: Sequence[Agent] = ()
) -> tuple[pd.DataFrame, Json]:
    """Score one agent's runs on one environment, and say where each is stored or why it failed.

    Workers load the policies themselves, so `fitted` only shows that they are there.
    """
    runs = runs_in(plan, scheduler, which)
    outcomes = scheduler.run([Job(run) for run in runs], may_train=False)
    finished = list(zip(runs, outcomes, strict=True))
    scores = scores_of(finished, plan["experiment"]["statistics"]["score"])
    return for_spreadsheets(scores), outcomes_json(finished, scheduler.store)


def gather(scheduler: Scheduler, experiment: Json, plan: Json, *parts: Any) -> list[Any]:
    """The result's metadata and tables. `parts` holds each evaluate node's two outputs in turn."""
    scores = pd.concat(map(scores_from, parts[::2]), ignore_index=True)
    finished = finished_from(parts[1::2], runs_in(plan, scheduler), scheduler)
    planner = planner_of(experiment, scheduler)
    result = result_of(planner, finished, scores, plan["tuning"])
    return as_outputs(result, planner.experiment.statistics)


def record_videos(scheduler: Scheduler, plan: Json, *outcomes: Json) -> dict[str, bytes]:
    """One episode of each agent on each environment, as a GIF."""
    from rlverdict.pipelines.evaluation.videos import gifs_of

    return gifs_of(finished_from(outcomes, runs_in(plan, scheduler), scheduler))
