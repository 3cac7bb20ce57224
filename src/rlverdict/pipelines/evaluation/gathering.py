"""From the outcomes of runs to a result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.wording import listed
from rlverdict.config.models import Experiment
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.metadata import metadata_of_runs, protocol_of
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import Finished, result_stamp, tables_of
from rlverdict.pipelines.analysis.looks import imported_scores
from rlverdict.pipelines.analysis.published import joined
from rlverdict.pipelines.documents import Json
from rlverdict.pipelines.evaluation.searches import Searches, merged
from rlverdict.pipelines.evaluation.timing import with_times
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.results.metadata import EnvMetadata, Failure, ResultMetadata, TuningMetadata
from rlverdict.results.provenance import git_commit
from rlverdict.results.tables import Result
from rlverdict.store.fingerprint import to_json
from rlverdict.store.inputs.values import Checker
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import Run


def outcomes_json(finished: Finished, store: RunStore) -> Json:
    failures = (o.failure and o.failure.model_dump(mode="json") for _, o in finished)
    return {
        "runs": [
            {"agent": r.group.agent, "env": r.group.env, "run": r.index, "folder": f, "failure": e}
            for (r, _), f, e in zip(finished, _folders(finished, store), failures, strict=True)
        ]
    }


def finished_from(documents: Iterable[Json], runs: Sequence[Run], scheduler: Scheduler) -> Finished:
    """The runs that the documents list, each with its failure or with what the store holds."""
    said = {(e["agent"], e["env"], e["run"]): e for each in documents for e in each["runs"]}
    finished = []
    for run in runs:
        if entry := said.get((run.group.agent, run.group.env, run.index)):
            outcome = scheduler.look_up(Job(run))
            if entry["failure"]:
                outcome = replace(outcome, scores=None, failure=Failure(**entry["failure"]))
            elif outcome.scores is None:
                raise UserError(f"{run} is no longer stored. Run the whole pipeline.")
            finished.append((run, outcome))
    return finished


def result_of(
    planner: RunPlanner, finished: Finished, scores: pd.DataFrame, tuning: Sequence[Json]
) -> Result:
    """`scores` are the evaluate nodes' own, which are the store's unless they were edited."""
    experiment, scheduler, published = planner.experiment, planner.scheduler, planner.published
    stored = tables_of(finished, scheduler.store, experiment.statistics.score)
    searches = Searches(experiment, tuning, {g.env: g.task for g in planner.untuned_groups})
    tables = joined([replace(stored, scores=searches.added_to(stored.scores)), published.tables])
    counts = scheduler.counts(finished)
    recorded, at = metadata_of_runs(finished), finished[0][0].group.evaluation.at
    notes = [f"The policies scored are those stored at {at:,}, not the final ones."] if at else []
    identity = [(str(run.base_folder), run.until, run.evaluation_key) for run, _ in finished]
    metadata = ResultMetadata(
        **result_stamp(tables, experiment.statistics, experiment.references, identity),
        name=experiment.name,
        description=experiment.description,
        experiment=to_json(experiment),
        seed=experiment.seed,
        n_sim=experiment.n_sim,
        scored_at=at,
        git_commit=git_commit(experiment.folders[0] if experiment.folders else Path.cwd()),
        runs=counts.model_copy(update={"failed": counts.failed + len(searches.failures)}),
        agents=recorded["agents"]
        + [a.model_copy(update={"labelled": published.labelled}) for a in published.metadata],
        envs=[_env_metadata(experiment, env) for env in experiment.tasks],
        cells=merged(recorded["cells"]),
        failures=recorded["failures"] + searches.failures,
        withheld=recorded["withheld"] + searches.withheld + published.withheld,
        tuning=[TuningMetadata(**study) for study in tuning if "trials" in study],
        notes=[*notes, *_changes_since(finished), *recorded["notes"], *published.notes],
        protocol=protocol_of(experiment),
        run_folders=_folders(finished, scheduler.store),
        imported_scores=imported_scores(published.tables.scores),
    )
    own = replace(stored, scores=searches.added_to(scores))
    return Result(joined([own, published.tables]), with_times(metadata, finished))


def _folders(finished: Finished, store: RunStore) -> list[str]:
    return [
        o.stored.path.relative_to(store.root).as_posix() if o.stored else str(run.folder)
        for run, o in finished
    ]


def _changes_since(finished: Finished) -> list[str]:
    """Runs of one table may have met different versions of a file that was edited meanwhile."""
    group = finished[0][0].group
    inputs = {each for _, o in finished if o.stored for each in o.inputs}
    if changed := Checker(group.project, group.ignore_inputs).changed(inputs):
        return [
            f"What some runs read is not what this machine now has: {listed(changed)}. The next "
            "command redoes them, unless ignore_inputs lists it."
        ]
    return []


def _env_metadata(experiment: Experiment, name: str) -> EnvMetadata:
    task = experiment.tasks[name]
    eval_env = task.eval_env or experiment.eval_env
    trained, scored = task.describe(), eval_env and eval_env.describe()
    return EnvMetadata(
        name=name,
        train_env=trained,
        eval_env=None if scored == trained else scored,
        normalise=experiment.references.get(name),
        trained_on=experiment.variants.get(name, [None])[0],
    )
