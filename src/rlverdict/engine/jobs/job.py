"""The one function that launchers run: fit a run unless it is stored, then score it."""

import gc
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle

from rlverdict.agents.base import Agent
from rlverdict.agents.history import Diverged, History
from rlverdict.common.errors import NotStarted, UserError
from rlverdict.common.files import locked, write_whole
from rlverdict.common.randomness import borrowed_globals
from rlverdict.common.wording import listed
from rlverdict.engine import building
from rlverdict.engine.jobs.evaluate import evaluate
from rlverdict.engine.jobs.fit import OutOfTime, Training
from rlverdict.engine.jobs.messages import Channel, Progress, heartbeat
from rlverdict.engine.jobs.run_folder import RunFolder
from rlverdict.engine.policies import PICKLED_SUFFIXES
from rlverdict.engine.scripts.job import ScriptRun
from rlverdict.envs import roles
from rlverdict.envs.making import time_limit
from rlverdict.envs.tables import optimal_return, read_table
from rlverdict.results.metadata import Failure
from rlverdict.store import run_tables
from rlverdict.store.fingerprint import KeyFingerprint, holds_live_objects, to_json
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.declared import declared_digests
from rlverdict.store.inputs.recorder import recording, take_over
from rlverdict.store.inputs.values import Checker, Input, Project
from rlverdict.store.origin import origin_of
from rlverdict.store.records import FAILURE, MANIFEST, Manifest, Scores, write_record
from rlverdict.store.run_store import RunStore, StoredRun
from rlverdict.store.runs import Run
from rlverdict.store.user_code import refuse_edited_code, search_beside

RECIPE_PICKLE = "recipe.pkl"


@dataclass(frozen=True)
class Job:
    run: Run
    evaluate: bool = True

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """The same before and after its run is located."""
        run = self.run
        return run.place, run.folder.name, self.evaluate and run.group.evaluation_identity.key


class Refusal(Failure):
    """The failure of a run that was `NotStarted`."""


@dataclass(frozen=True)
class Outcome:
    stored: StoredRun | None = None
    scores: Scores | None = None
    failure: Failure | None = None
    trained: bool = False
    """Whether it took any training to get here."""
    inputs: frozenset[Input] = frozenset()


def perform(
    job: Job,
    channel: Channel,
    store: RunStore,
    learnt: Any = ({}, set()),
    project: Project | None = None,
    is_alone: bool = False,
) -> Outcome:
    """Never raises for a fault in the run: that is a result. `project` is given on another
    machine, and `learnt` is what the parent's `learnt_here` gave. A job that `is_alone` with its
    run takes no lock, which a shared file system may not offer."""
    run = job.run
    take_over(run.group.identity, learnt)
    lock = nullcontext() if is_alone else locked(store.lock_path(run), partial(heartbeat, channel))
    try:
        with (
            lock,
            borrowed_globals(),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("default", UserWarning)
            if project is None:
                _refuse_changed_inputs(run, store)
            if is_alone:
                _refuse_files_edited_while_queued(run)
            project = project or run.group.project
            # Another command may have finished it while this one waited.
            stored = store.find(run)
            if run.group.recipe.script:
                outcome = _of_script(ScriptRun(run, store, project, channel), stored)
            else:
                outcome = Outcome(stored) if stored else _fit(run, store, project, channel, caught)
                outcome = (
                    _scored(run, outcome, store, project, channel) if job.evaluate else outcome
                )
            return replace(outcome, inputs=outcome.inputs | run.known_inputs)
    except (OSError, UserError) as error:  # from the store itself
        return Outcome(failure=failure_of(error, run.seed, steps=0))


def _refuse_changed_inputs(run: Run, store: RunStore) -> None:
    """Another attempt or command may have stored work here since the parent looked."""
    assert run.training is not None
    added = run.training.recorded(store.root) - run.training.inputs
    if changed := Checker(run.group.project, run.group.ignore_inputs).changed(added):
        raise NotStarted(f"{listed(changed)} changed while the experiment ran. Run it again.")


def _refuse_files_edited_while_queued(run: Run) -> None:
    """Or what it learns from the new files would be stored as if from the old."""
    group, settings = run.group, KeyFingerprint()
    settings.of([group.recipe, group.evaluation])
    patterns = [pattern for pattern in settings.declared if not pattern.startswith("$")]
    then = group.identity.sources | group.evaluation_identity.sources
    now = declared_digests(patterns, group.folders)
    changed = [name for name, digest in now.items() if then.get(name) != digest]
    files = (each for each in run.known_inputs if each.kind in ("file", "folder"))
    if changed := changed or Checker(group.project, group.ignore_inputs).changed(files):
        raise NotStarted(f"{listed(changed)} changed while its job was queued. Run it again.")


def record_failure(folder: Path, failure: Failure, history: History | None = None) -> None:
    with suppress(OSError):  # the disk may be the cause; the outcome still names the failure
        if history is not None:
            run_tables.write_history(folder, history)
        write_record(folder / FAILURE, failure)


@contextmanager
def _users_code(run: Run) -> Iterator[None]:
    group = run.group
    search_beside(group.folders)
    for identity in (group.identity, group.evaluation_identity):
        refuse_edited_code(identity.dotted_names, identity.modules)
    building.agent_class_of(group.recipe)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # more threads would change the sums, and fight other workers
    with in_memory.applied(group.overrides):
        yield


def _fit(
    run: Run,
    store: RunStore,
    project: Project,
    channel: Channel,
    caught: list[warnings.WarningMessage],
) -> Outcome:
    history = None
    with recording(project, run.group.identity, store=store.root) as recorder:
        folder = RunFolder(run, store, recorder, caught)
        try:
            with _users_code(run), Training(folder, channel) as training:
                history = training.history
                wrappers = roles.sorted_out(training.agent.env.env)  # actors take them away
                best_return = _optimal_return(training.agent)
                statistics = training.finish()
            folder.note_warnings(*recorder.cautions())
            inputs = folder.record_inputs()
            stored = _seal(folder, training.agent, statistics, best_return, wrappers)
        except (Exception, SystemExit) as error:
            failure = failure_of(error, run.seed, history.steps if history else 0)
            record_failure(folder.path, failure, history)
            return Outcome(failure=failure, trained=True, inputs=recorder.inputs())
    if stored.manifest.policies[-1].is_trimmed:
        del training
        gc.collect()  # or a large agent with a cycle would still be here during the next run
    return Outcome(stored, trained=True, inputs=inputs)


def _of_script(script: ScriptRun, stored: StoredRun | None) -> Outcome:
    """Its log is read at once, since only that shows whether it has trained."""
    run, store = script.run, script.store
    if stored and (scores := stored.scores(run)):
        return Outcome(stored, scores)
    assert run.scoring is not None
    try:
        stored, scores = script.finish(stored)
    except Exception as error:
        failure = failure_of(error, run.seed, script.steps)
        if isinstance(error, UserError | OutOfTime):
            failure = failure.model_copy(update={"traceback": failure.message})
        if stored is None:
            record_failure(script.folder, failure)
        return Outcome(stored, None, failure, script.has_trained, script.inputs)
    run.scoring.add(store.root, ())
    write_record(stored.scores_path(run), scores)
    return Outcome(stored, scores, trained=script.has_trained, inputs=script.inputs)


def _scored(
    run: Run, outcome: Outcome, store: RunStore, project: Project, channel: Channel
) -> Outcome:
    """A failure here leaves the stored run as it is."""
    stored, group = outcome.stored, run.group
    if stored is None:
        return outcome
    if scores := stored.scores(run):
        return replace(outcome, scores=scores)
    assert run.scoring is not None
    with recording(
        project, group.evaluation_identity, group.identity, store=store.root
    ) as recorder:
        try:
            with _users_code(run):
                channel.send(Progress(1.0, stored.manifest.steps))
                scores = evaluate(run, stored, partial(heartbeat, channel))
            run.scoring.add(store.root, inputs := recorder.inputs())
            write_record(stored.scores_path(run), scores)
            return replace(outcome, scores=scores, inputs=outcome.inputs | inputs)
        except (Exception, SystemExit) as error:
            failure = failure_of(error, run.seed, stored.manifest.steps, stage="in evaluation, ")
            return replace(outcome, failure=failure, inputs=outcome.inputs | recorder.inputs())


def _seal(
    folder: RunFolder,
    agent: Agent,
    statistics: dict[str, Any],
    best_return: float | None,
    wrappers: list[roles.Layer],
) -> StoredRun:
    """Write the run's tables and, last, its manifest."""
    run, recipe = folder.run, folder.run.group.recipe
    checksums = folder.trace.checksums | run_tables.write_history(folder.path, agent.history)
    checksums |= run_tables.write_statistics(folder.path, statistics, agent.history)
    recipe_json = to_json(recipe)
    if holds_live_objects(recipe_json):
        checksums[RECIPE_PICKLE] = write_whole(
            folder.path / RECIPE_PICKLE, cloudpickle.dumps(recipe)
        )
    folder.note(checksums=checksums)
    fields: dict[str, Any] = dict(folder.trace)
    manifest = Manifest(
        **fields,
        **origin_of(run),
        episodes=agent.history.episodes,
        recipe=recipe_json,
        settings=to_json(building.settings_in_force(agent, recipe)),
        uses_pickle=any(name.endswith(PICKLED_SUFFIXES) for name in checksums),
        optimal_return=best_return,
        env_seed=run.env_seed,
        wrappers=roles.names_of(wrappers, lambda each: True),
        training_only=roles.names_of(wrappers, lambda each: each.is_for_training),
        counts_steps=bool(agent.history.steps)
        or type(agent).fit.__module__.startswith("rlverdict."),
    )
    write_record(folder.path / MANIFEST, manifest)
    return StoredRun(folder.path, manifest)


def _optimal_return(agent: Agent) -> float | None:
    env = agent.envs[0].env
    horizon = min(filter(None, (agent.horizon, time_limit(env))), default=None)
    if horizon is None:
        return None
    with borrowed_globals():
        table = read_table(env)
    return None if table is None else optimal_return(table, horizon)


def failure_of(error: BaseException, seed: int, steps: int, stage: str = "") -> Failure:
    speaks_for_itself = isinstance(error, Diverged | OutOfTime | UserError)
    return (Refusal if isinstance(error, NotStarted) else Failure)(
        status="diverged" if isinstance(error, Diverged | FloatingPointError) else "failed",
        message=stage + (str(error) if speaks_for_itself else f"{type(error).__name__}: {error}"),
        seed=seed,
        step=steps,
        traceback="".join(traceback.format_exception(error)),
    )
