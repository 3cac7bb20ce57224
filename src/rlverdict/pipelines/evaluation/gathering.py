"""Gathering a result, and judging it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlverdict.common.errors import under_key
from rlverdict.common.wording import listed
from rlverdict.config.models import Experiment
from rlverdict.config.source import Source
from rlverdict.engine.metadata import metadata_of_runs
from rlverdict.engine.tabulate import Finished, tables_of
from rlverdict.pipelines.evaluation.published import joined, read_source
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.results.folder import ResultFolder
from rlverdict.results.metadata import EnvMetadata, ResultMetadata
from rlverdict.results.provenance import git_commit, versions
from rlverdict.results.tables import Result, Tables
from rlverdict.stats.analysis import Analysis, analyse
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import digest, to_json
from rlverdict.store.inputs.values import Checker


def result_of(comparison: RunPlanner) -> Result:
    experiment, scheduler, published = (
        comparison.experiment,
        comparison.scheduler,
        comparison.published,
    )
    finished = comparison.finish(comparison.plan.runs)
    tables = joined(
        [tables_of(finished, scheduler.store, experiment.statistics.score), published.tables]
    )
    recorded = metadata_of_runs(finished)
    at = comparison.groups[0].evaluation.at
    remarks = (
        []
        if at is None
        else [f"The policies scored are those stored at {at:,}, not the final ones."]
    )
    remarks += _changes_since(finished)
    identity = [(str(run.base_folder), run.until, run.evaluation_key) for run, _ in finished]
    facts = ResultMetadata(
        **stamp(tables, experiment.statistics, experiment.references, identity),
        name=experiment.name,
        description=experiment.description,
        experiment=to_json(experiment),
        seed=experiment.seed,
        n_sim=experiment.n_sim,
        git_commit=git_commit(experiment.folders[0] if experiment.folders else Path.cwd()),
        runs=scheduler.counts(finished),
        agents=recorded["agents"] + published.metadata,
        envs=[_env_facts(experiment, env) for env in experiment.tasks],
        cells=recorded["cells"],
        failures=recorded["failures"],
        tuning=[tuned.metadata for tuned in comparison.tuned.values()],
        notes=[*remarks, *recorded["notes"], *published.notes],
        run_folders=[
            o.stored.path.relative_to(scheduler.store.root).as_posix()
            if o.stored
            else str(run.folder)
            for run, o in finished
        ],
    )
    return Result(tables, facts)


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


def result_from(
    source: Source, name: str, description: str, settings: StatisticsSettings
) -> Result:
    read = read_source(source, settings.score)
    scores = read.tables.scores
    with under_key("statistics"):
        settings.check_names(read.agents, scores["env"].unique().tolist())
    facts = ResultMetadata(
        **stamp(read.tables, settings, read.references, read.normalised),
        name=name,
        description=description,
        experiment=to_json({**dict(source), "statistics": settings}),
        normalised=read.normalised,
        git_commit=git_commit(Path.cwd()),
        agents=read.metadata,
        envs=[
            EnvMetadata(name=e, normalise=read.references.get(e)) for e in scores["env"].unique()
        ],
        notes=read.notes,
    )
    return Result(read.tables, facts)


def judge(
    result: Result,
    settings: StatisticsSettings,
    sequential: SequentialState | None = None,
    extended: bool = False,
) -> Analysis:
    references = {env.name: env.normalise for env in result.metadata.envs if env.normalise}
    return analyse(
        result.tables.scores,
        settings,
        references=references,
        normalised=result.metadata.normalised,
        sequential=sequential,
        extended=extended,
    )


def extends_an_earlier_result(facts: ResultMetadata, folder: ResultFolder) -> bool:
    """Whether these runs were already seen in a smaller comparison, which is peeking."""
    for earlier in filter(None, (each.metadata() for each in folder.history())):
        mine, theirs = _runs_by_cell(facts), _runs_by_cell(earlier)
        if sum(theirs[group] < mine.get(group, set()) for group in theirs) >= 2:
            return True
    return False


def _runs_by_cell(facts: ResultMetadata) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for folder in facts.run_folders:
        groups.setdefault(folder.rsplit("/", 2)[0], set()).add(folder)
    return groups


def stamp(tables: Tables, settings: StatisticsSettings, *identity: Any) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "digest": digest(tables.scores.to_csv(index=False), to_json(settings), *identity),
        "score": settings.score,
        "versions": versions(),
    }


def _env_facts(experiment: Experiment, name: str) -> EnvMetadata:
    task = experiment.tasks[name]
    eval_env = task.eval_env or experiment.eval_env
    trained, scored = task.describe(), eval_env and eval_env.describe()
    return EnvMetadata(
        name=name,
        train_env=trained,
        eval_env=None if scored == trained else scored,
        normalise=experiment.references.get(name),
    )
