"""The nodes that tune, plan and fit."""

from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.documents import (
    Json,
    arguments_json,
    chosen_in,
    experiment_from,
    studies_in,
)
from rlverdict.pipelines.training.early_checks import check_scores
from rlverdict.pipelines.training.planner import planner_of, runs_in
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import digest, from_json


def read_experiment(spec: Json) -> Json:
    """The experiment file and `--params`, with every default filled in."""
    experiment_from(spec)  # refuses one that is not valid
    return spec


def tune(scheduler: Scheduler, experiment: Json, which: Json) -> Json:
    """Search one agent's settings, and give the study's outcome, or that of each of several."""
    agent, studies = which["agent"], []
    for (_, env, search), tuned in planner_of(experiment, scheduler).tune([agent]).items():
        if isinstance(tuned, str):
            scheduler.remark(f"Search {search} of {agent} chose nothing: {tuned}")
            studies.append({"agent": agent, "env": env, "search": search, "error": tuned})
            continue
        for listener in scheduler.listeners:
            listener.tuned(tuned.metadata)
        studies.append(tuned.metadata.model_dump(mode="json") | arguments_json(tuned.values))
    if len(studies) < 2:
        return studies[0] if studies else {"agent": agent, "chosen": {}}
    n_trials = sum(len(study.get("trials", ())) for study in studies)
    scheduler.remark(f"Tuned {agent} in {len(studies):,} searches, of {n_trials:,} trials in all.")
    return {"agent": agent, "studies": studies}


def fit_until_decided(
    scheduler: Scheduler, experiment: Json, statistics: Json, *tuned: Json
) -> dict[str, int]:
    """Fit and score batches of runs until the sequential test stops. Gives each agent's count."""
    planner = planner_of(experiment, scheduler)
    groups = planner.groups_with(chosen_in(studies_in(tuned)))
    return planner.counts_by_looks(groups, StatisticsSettings.parse(from_json(statistics)))


def plan_runs(scheduler: Scheduler, experiment: Json, *earlier: Json) -> Json:
    """List the runs. `earlier` holds each study's outcome, then the counts of `n_fit: auto`."""
    tuned, n_fit = list(earlier), experiment["n_fit"]
    planner = planner_of(experiment, scheduler)
    counts = tuned.pop() if n_fit == "auto" else {g.agent: n_fit for g in planner.untuned_groups}
    plan = {"n_fit": counts, "experiment": experiment, "tuning": studies_in(tuned)}
    runs = runs_in(plan, scheduler)
    return plan | {
        "run_folders": [str(run.folder) for run in runs],
        "scoring": digest([run.evaluation_key for run in runs]),
    }


def fit(scheduler: Scheduler, plan: Json, which: Json) -> FittedAgents:
    """Train one agent's runs on one environment, unless they are stored."""
    runs = runs_in(plan, scheduler, which)
    outcomes = scheduler.run([Job(run, evaluate=False) for run in runs])
    check_scores(planner_of(plan["experiment"], scheduler).experiment, runs, scheduler)
    stored = [outcome.stored.path for outcome in outcomes if outcome.stored]
    return FittedAgents(stored, runs[0].group.folders)
