"""Gets outcomes for jobs: from the store where it has them, from a launcher where not."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from rlverdict.common.errors import NotStarted, SettingError, UserError
from rlverdict.common.wording import counted
from rlverdict.config.options import RunOptions
from rlverdict.engine import adoption
from rlverdict.engine.jobs import remote
from rlverdict.engine.jobs.actors import actors_wanted
from rlverdict.engine.jobs.evaluate import refuse_missing_point
from rlverdict.engine.jobs.job import Job, Outcome, perform, record_failure
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.launchers.base import Claim, Launcher, Task, Unfinished, WorkerFailure
from rlverdict.engine.launchers.choice import local_launcher, make_launcher
from rlverdict.engine.launchers.slurm.ledger import Ledger, folders_in_slurm
from rlverdict.engine.listener import Listener
from rlverdict.engine.preflight import preflight
from rlverdict.engine.reasons import NotFitted, explanations, refuse_training
from rlverdict.engine.reuse import Reuse
from rlverdict.engine.trying import Trials
from rlverdict.results.metadata import Failure, RunCounts
from rlverdict.store.fingerprint import digest
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.recorder import learnt_here, recording
from rlverdict.store.records import FAILURE, read_record
from rlverdict.store.run_store import RunStore, StoredRun
from rlverdict.store.runs import FINAL, Run, RunGroup

Loop = Generator[list[Job], list[Outcome]]
"""Yields a batch of jobs, and receives their outcomes."""
Value = TypeVar("Value")

_GRACE_SECONDS = 5


class PartDone(Unfinished):
    """The runs that `runs=` chose are done. They are not the study, so nothing judges them."""

    def __init__(self, counts: RunCounts, n_left: int) -> None:
        done = ", ".join(f"{n} {kind}" for kind, n in counts if n)
        super().__init__(
            f"Runs:   {done}\nThis is a part of the study, which lacks {counted(n_left, 'run')} "
            "here, so no score is shown and no result is written."
        )
        self.n_failed = counts.failed


class Scheduler:
    """`submit` queues jobs and `wait` drives all of the queue until some are done, so workers
    stay busy whichever jobs the caller asks for first."""

    def __init__(
        self,
        options: RunOptions,
        listeners: Iterable[Listener] = (),
        may_train: bool = True,
        retrain: Collection[str] = (),
    ) -> None:
        """`retrain` names the agents and environments whose stored runs are not to be reused."""
        self.retrain = retrain
        self._remembered: dict[str, Any] = {}
        self._jobs: dict[Any, Job] = {}
        """The latest job of each run."""
        self.options, self.listeners, self.may_train = options, list(listeners), may_train
        self.store = RunStore.under(options.output_dir)
        self.reuse = Reuse(self.store)
        self._has_adopted = self._has_committed = False
        self._launcher: Launcher | None = None
        self._outcomes: dict[Any, Outcome] = {}
        self._submitted: set[Any] = set()
        self._queued: list[Job] = []
        self._results: Generator[tuple[int, Any]] | None = None
        self._steps: dict[Any, int] = {}
        self._trained: set[Any] = set()
        self._checked: dict[RunGroup, list[str]] = {}
        self._trials = Trials()
        self._uses_slurm = options.launcher == "slurm"
        self._names: set[str] = set()
        """Of the tasks that Slurm has, or may have had, for this command's jobs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close()
        has_ended = error is None or isinstance(error, SettingError | NotStarted | PartDone)
        if self._names and has_ended:
            Ledger(self.options.output_dir).settle(self._names)

    def check(self, groups: Iterable[RunGroup]) -> list[tuple[RunGroup, list[str]]]:
        """Refuse what could not work, and return each group with its cautions."""
        groups = list(dict.fromkeys(groups))
        self.try_environments(groups)
        return [(group, self._cautions(group)) for group in groups]

    def try_environments(self, groups: Sequence[RunGroup]) -> None:
        """In a worker, before this process builds any of them."""
        if tasks := self._trials.untried(groups):
            self.wait(self._queued)
            with ExitStack() as stack:
                is_far = self.options.uses_dask or self._uses_slurm
                launcher = None if is_far else self._workers()
                self._trials.run(tasks, launcher or stack.enter_context(closing(local_launcher())))
        for group in groups:
            self._trials.adopt(group)

    def cannot_run(self, group: RunGroup) -> str | None:
        """For a group whose environments were tried: why, if one crashed or hung."""
        return self._trials.adopt(group)

    def needs_a_node(self, group: RunGroup) -> bool:
        """An agent that asks for a GPU cannot be built on a login node."""
        device = group.is_built_here and group.recipe.init_kwargs.get("device")
        return self._uses_slurm and str(device).startswith("cuda")

    def find(self, run: Run) -> StoredRun | None:
        return self.store.find(self.reuse.locate(run))

    def is_done(self, job: Job) -> bool:
        return _is_complete(job, self._stored_outcome(self._located(job)))

    def require_fitted(self, runs: Iterable[Run], cure: str = NotFitted.cure) -> None:
        missing = [run for run in map(self.reuse.locate, runs) if not self.find(run)]
        refuse_training(missing, self.store, cure)

    def look_up(self, job: Job) -> Outcome:
        """What this command has made of the job, or else what the store holds for it."""
        return self._outcomes.get(job.key) or self._stored_outcome(self._located(job))

    def remember(self, key: Any, make: Callable[[], Value]) -> Value:
        """`make()`, once in a command for each key, which is JSON."""
        if (text := json.dumps(key)) not in self._remembered:
            self._remembered[text] = make()
        return self._remembered[text]

    def submit(self, jobs: Sequence[Job], may_train: bool = True) -> None:
        """Queue the jobs that it does not have. If it refuses them, it has changed nothing."""
        new = list({job.key: self._located(job) for job in jobs if not self._has(job)}.values())
        if not new:
            return
        self.wait(self._queued)
        answers = {job.key: self._stored_outcome(job) for job in new}
        for job in new if self.may_train and not may_train else ():
            if answers[job.key].stored is None:  # a fit that failed is a result too
                failure = read_record(Failure, self.store.path(job.run) / FAILURE)
                answers[job.key] = replace(answers[job.key], failure=failure)
        unanswered = [job for job in new if not _is_complete(job, answers[job.key])]
        left_out = {job.key for job in unanswered if not self._is_chosen(job.run)}
        unanswered = [job for job in unanswered if job.key not in left_out]
        self._refuse_slurms_runs(unanswered)
        untrained = [job.run for job in unanswered if answers[job.key].stored is None]
        if not (self.may_train and may_train):
            refuse_training(untrained, self.store)
        unscored = [(job.run, s) for job in unanswered if (s := answers[job.key].stored)]
        for run, stored in unscored:
            refuse_missing_point(run, stored)
        groups = list(dict.fromkeys(job.run.group for job in unanswered))
        self.try_environments(groups)
        self.check(job.run.group for job in unanswered if job.run.purpose == FINAL)
        self.commit()
        unable = {group: reason for group in groups if (reason := self.cannot_run(group))}
        for job in (job for job in unanswered if job.run.group in unable):
            answers[job.key] = self._lost(job, WorkerFailure(unable[job.run.group]))
        unanswered = [job for job in unanswered if job.run.group not in unable]
        for text in explanations(untrained, [run for run, _ in unscored], self.store):
            self.remark(text)
        tasks, results = list(map(self._task, unanswered)), None
        if self._uses_slurm:
            self._names.update(_task_name(job) for job in new if job.key not in left_out)
        if tasks and self._uses_slurm and not self.options.wait:
            # Asked at once, so that MLflow hears nothing of a stage until all of it is in.
            results = (each for each in list(self._workers().map(tasks)))
        for job in (job for job in new if job.key not in left_out):
            self._jobs[_run_key(job.run)] = job
            self._submitted.add(job.key)
            if _is_complete(job, answers[job.key]):
                self._finish(job, answers[job.key])
        if unanswered:
            self._queued = unanswered
            self._results = results or self._workers().map(tasks)
            for listener in self.listeners:
                listener.queued(unanswered)
        if left_out:
            self.wait(self._queued)
            chosen = [job for job in new if self._is_chosen(job.run)]
            counts = self.counts((job.run, self._outcomes[job.key]) for job in chosen)
            raise PartDone(counts, n_left=len({key[:2] for key in left_out}))

    def commit(self) -> None:
        """The command will not be refused, so what it has decided about the store can be saved."""
        if self.retrain and not self._has_committed and folders_in_slurm(self.options.output_dir):
            cure = "To go on with them, leave `retrain` out; otherwise cancel them first."
            raise UserError(f"retrain: Slurm still has jobs for this output_dir. {cure}")
        self._has_committed = True
        if self.reuse.adoption.is_news and not self._has_adopted:
            self._has_adopted = True
            self.remark(adoption.REMARK)
        self.reuse.commit()

    def wait(self, jobs: Sequence[Job]) -> list[Outcome]:
        jobs = [job if job.key in self._submitted else self._jobs[job.key[:2]] for job in jobs]
        for job in jobs:
            while job.key not in self._outcomes:
                assert self._results is not None
                index, result = next(self._results)
                done = self._queued[index]
                self._finish(
                    done, self._lost(done, result) if isinstance(result, WorkerFailure) else result
                )
        return [self._outcomes[job.key] for job in jobs]

    def run(self, jobs: Sequence[Job], may_train: bool = True) -> list[Outcome]:
        self.submit(jobs, may_train)
        return self.wait(jobs)

    def drive(self, loops: Sequence[Loop]) -> None:
        """Advance the loops side by side: the next jobs of all go to the workers together."""
        replies: list[Any] = [None] * len(loops)
        while loops:
            resumed = zip(loops, map(advanced, loops, replies), strict=True)
            asked = [(loop, jobs) for loop, jobs in resumed if jobs is not None]
            self.submit([job for _, jobs in asked for job in jobs])
            loops, replies = [loop for loop, _ in asked], [self.wait(jobs) for _, jobs in asked]

    def map(self, title: str, tasks: Sequence[Task]) -> Iterator[tuple[int, Any]]:
        """For work that keeps a store of its own: each task's index and result, as it ends."""
        self.wait(self._queued)
        self._results = self._workers().map(tasks)
        results: Iterator[tuple[int, Any]] = self._results
        for listener in self.listeners:
            results = listener.track(title, results, len(tasks))
        return results

    def totals(self) -> RunCounts:
        """What this scheduler has done for all the runs that could reach a result."""
        jobs = [
            j for j in self._jobs.values() if j.run.purpose == FINAL and j.key in self._outcomes
        ]
        return self.counts((job.run, self._outcomes[job.key]) for job in jobs)

    def counts(self, finished: Iterable[tuple[Run, Outcome]]) -> RunCounts:
        """What it did for these runs. One that is scored on several variants counts once."""
        by_failure = sorted(finished, key=lambda each: each[1].failure is not None)
        finished = {_run_key(run): (run, outcome) for run, outcome in by_failure}.values()
        kinds = Counter(
            "failed"
            if outcome.failure
            else "trained"
            if _run_key(run) in self._trained
            else "reused"
            for run, outcome in finished
        )
        return RunCounts(**kinds)

    def close(self) -> None:
        try:
            if self._results is not None:
                self._results.close()
        finally:
            if self._launcher is not None:
                self._launcher.close()
            in_memory.settle()

    def remark(self, text: str) -> None:
        for listener in self.listeners:
            listener.remarked(text)

    def _has(self, job: Job) -> bool:
        """A job that also scores its run does for one that only fits it."""
        return job.key in self._submitted or (not job.evaluate and job.key[:2] in self._jobs)

    def _is_chosen(self, run: Run) -> bool:
        """Tuning is not split, since each trial depends on those before it."""
        return not self.options.runs or run.purpose != FINAL or run.index in self.options.runs

    def _refuse_slurms_runs(self, jobs: Sequence[Job]) -> None:
        """Its jobs hold no lock that a worker here could wait for."""
        if jobs and not self._uses_slurm:
            busy = folders_in_slurm(self.options.output_dir)
            for job in (job for job in jobs if str(job.run.base_folder) in busy):
                cure = "Add launcher=slurm, or cancel its jobs first."
                raise UserError(f"a Slurm job is at work on {job.run}. {cure}")

    def _workers(self) -> Launcher:
        self._launcher = self._launcher or make_launcher(self.options, self.remark)
        return self._launcher

    def _cautions(self, group: RunGroup) -> list[str]:
        if group not in self._checked and (self.cannot_run(group) or self.needs_a_node(group)):
            self._checked[group] = []
        if group not in self._checked:
            identities = group.identity, group.evaluation_identity
            with recording(group.project, *identities, store=self.store.root) as recorder:
                cautions = preflight(group, self._trials.cautions(group))
                inputs = recorder.inputs()
            self.reuse.refuse_differences(inputs, group)
            self._checked[group] = cautions
        return self._checked[group]

    def _located(self, job: Job) -> Job:
        return job if job.run.training else replace(job, run=self.reuse.locate(job.run))

    def _stored_outcome(self, job: Job) -> Outcome:
        stored = self.store.find(job.run)
        scores = stored.scores(job.run) if stored and job.evaluate else None
        return Outcome(stored, scores, inputs=job.run.known_inputs)

    def _task(self, job: Job) -> Task:
        group, is_alone = job.run.group, self._uses_slurm
        learnt = learnt_here(group.identity)
        return Task(
            function=partial(perform, job, store=self.store, learnt=learnt, is_alone=is_alone),
            on_message=partial(self._hear, job),
            retries=group.retries,
            longest_silence=group.time_limit and group.time_limit + _GRACE_SECONDS,
            pack=partial(remote.pack, job, self.store),
            n_actors=actors_wanted(group),
            claim=self._claim(job) if is_alone else None,
        )

    def _claim(self, job: Job) -> Claim:
        def still_holds(result: Outcome | WorkerFailure) -> bool:
            has_failed = isinstance(result, WorkerFailure) or result.failure is not None
            return has_failed or self.is_done(job)  # it may have been pruned since

        return Claim(_task_name(job), str(job.run.base_folder), still_holds)

    def _hear(self, job: Job, message: Any) -> None:
        if isinstance(message, Progress):
            self._steps[job.key] = message.steps
            if message.fraction < 1:  # this attempt may die, and the next find the run stored
                self._trained.add(_run_key(job.run))
            for listener in self.listeners:
                listener.progressed(job, message)

    def _lost(self, job: Job, lost: WorkerFailure) -> Outcome:
        step = self._steps.get(job.key, 0)
        failure = Failure(status="failed", message=lost.reason, seed=job.run.seed, step=step)
        stored = self.store.find(job.run)
        if stored is None:
            record_failure(self.store.path(job.run), failure)
        return Outcome(stored, failure=failure)

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._outcomes[job.key] = outcome
        if outcome.trained:
            self._trained.add(_run_key(job.run))
        for listener in self.listeners:
            listener.finished(job, outcome)


def _is_complete(job: Job, outcome: Outcome) -> bool:
    is_stored = outcome.stored is not None and (outcome.scores is not None or not job.evaluate)
    return is_stored or outcome.failure is not None


def _task_name(job: Job) -> str:
    return digest(str(job.run.folder), job.evaluate and job.run.evaluation_key)


def _run_key(run: Run) -> tuple[Any, ...]:
    return Job(run, evaluate=False).key[:2]


def advanced(loop: Loop, outcomes: Any) -> list[Job] | None:
    """The loop's next jobs, or None at its end."""
    try:
        return loop.send(outcomes)
    except StopIteration:
        return None
