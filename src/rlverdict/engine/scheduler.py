"""Gets outcomes for jobs: from the store where it has them, from a launcher where not."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted
from rlverdict.config.options import RunOptions
from rlverdict.engine import adoption
from rlverdict.engine.jobs import remote
from rlverdict.engine.jobs.actors import actors_wanted
from rlverdict.engine.jobs.evaluate import refuse_missing_point
from rlverdict.engine.jobs.job import Job, Outcome, perform, record_failure
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.launchers.base import Launcher, Task, WorkerFailure
from rlverdict.engine.launchers.choice import make_launcher
from rlverdict.engine.preflight import preflight
from rlverdict.engine.reasons import have_changed, reasons_by_agent
from rlverdict.engine.reuse import Reuse
from rlverdict.results.metadata import Failure, RunCounts, TuningMetadata
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.recorder import learnt_here, recording
from rlverdict.store.records import FAILURE, read_record
from rlverdict.store.run_store import RunStore, StoredRun
from rlverdict.store.runs import FINAL, Run, RunGroup

Loop = Generator[list[Job], list[Outcome]]
"""Yields a batch of jobs, and receives their outcomes."""
Value = TypeVar("Value")

_GRACE_SECONDS = 5
_MOST_REASONS = 3


class Listener:
    """Follows the scheduler's work, as a progress bar or a tracker does."""

    def queued(self, jobs: Sequence[Job]) -> None:
        """These jobs need a worker."""

    def progressed(self, job: Job, progress: Progress) -> None:
        """A job has started, or has come further."""

    def finished(self, job: Job, outcome: Outcome) -> None:
        """Also called for the jobs that the store answered."""

    def remarked(self, text: str) -> None:
        """Something that the user should know now."""

    def tuned(self, study: TuningMetadata) -> None:
        """A search has chosen an agent's settings."""

    def swept(self, configurations: Iterable[dict[str, Any]]) -> None:
        """An off-policy study has scored its configurations."""

    def track(self, title: str, results: Iterator[Any], total: int) -> Iterator[Any]:
        """Pass on the results of `Scheduler.map` as they come."""
        return results


class NotFitted(UserError):
    """A run would have to be trained by a command that promised not to."""

    cure = "Run the fit or compare pipeline first."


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
        self._has_adopted = False
        self._launcher: Launcher | None = None
        self._outcomes: dict[Any, Outcome] = {}
        self._submitted: set[Any] = set()
        self._queued: list[Job] = []
        self._results: Generator[tuple[int, Any]] | None = None
        self._steps: dict[Any, int] = {}
        self._trained: set[Any] = set()
        self._checked: dict[RunGroup, list[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def check(self, groups: Iterable[RunGroup]) -> list[tuple[RunGroup, list[str]]]:
        """Refuse what could not work, and return each group with its cautions."""
        return [(group, self._cautions(group)) for group in groups]

    def find(self, run: Run) -> StoredRun | None:
        return self.store.find(self.reuse.locate(run))

    def is_done(self, job: Job) -> bool:
        return _is_complete(job, self._stored_outcome(self._located(job)))

    def require_fitted(self, runs: Iterable[Run], cure: str = NotFitted.cure) -> None:
        missing = [run for run in map(self.reuse.locate, runs) if not self.find(run)]
        self._refuse_training(missing, cure)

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
        untrained = [job.run for job in unanswered if answers[job.key].stored is None]
        if not (self.may_train and may_train):
            self._refuse_training(untrained)
        unscored = [(job.run, s) for job in unanswered if (s := answers[job.key].stored)]
        for run, stored in unscored:
            refuse_missing_point(run, stored)
        self.check(job.run.group for job in unanswered if job.run.purpose == FINAL)
        self.commit()
        self._explain(untrained, [run for run, _ in unscored])
        for job in new:
            self._jobs[_run_key(job.run)] = job
            self._submitted.add(job.key)
            if _is_complete(job, answers[job.key]):
                self._finish(job, answers[job.key])
        if unanswered:
            self._queued = unanswered
            self._results = self._workers().map([self._task(job) for job in unanswered])
            for listener in self.listeners:
                listener.queued(unanswered)

    def commit(self) -> None:
        """The command will not be refused, so what it has decided about the store can be saved."""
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
        """What this scheduler did for these runs."""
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

    def _workers(self) -> Launcher:
        self._launcher = self._launcher or make_launcher(self.options, self.remark)
        return self._launcher

    def _cautions(self, group: RunGroup) -> list[str]:
        if group not in self._checked:
            identities = group.identity, group.evaluation_identity
            with recording(group.project, *identities, store=self.store.root) as recorder:
                cautions = preflight(group)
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

    def _refuse_training(self, untrained: list[Run], cure: str = NotFitted.cure) -> None:
        if untrained:
            more = f" and {counted(len(untrained) - 1, 'more run')} are" if untrained[1:] else " is"
            reasons = list(reasons_by_agent(untrained, self.store).values())
            because = f" ({reasons[0][0]})" if reasons else ""
            raise NotFitted(f"{untrained[0]}{more} not fitted with these settings{because}. {cure}")

    def _explain(self, untrained: list[Run], unscored: list[Run]) -> None:
        for agent, reasons in reasons_by_agent(untrained, self.store).items():
            distinct = list(dict.fromkeys(reasons))[:_MOST_REASONS]
            self.remark(
                f"Redoing {counted(len(reasons), 'run')} of {agent}: {'; '.join(distinct)}."
            )
        changed: dict[str, set[str]] = defaultdict(set)
        for run in (run for run in unscored if run.purpose == FINAL and run.scoring):
            changed[run.group.declared_as].update(run.scoring.changed)  # type: ignore[union-attr]
        for agent, names in changed.items():
            if names:
                self.remark(f"Scoring {agent} again: {have_changed(names)}.")

    def _task(self, job: Job) -> Task:
        group = job.run.group
        return Task(
            function=partial(perform, job, store=self.store, learnt=learnt_here(group.identity)),
            on_message=partial(self._hear, job),
            retries=group.retries,
            longest_silence=group.time_limit and group.time_limit + _GRACE_SECONDS,
            pack=partial(remote.pack, job, self.store),
            n_actors=actors_wanted(group),
        )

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


def _run_key(run: Run) -> tuple[Any, ...]:
    return Job(run, evaluate=False).key[:2]


def advanced(loop: Loop, outcomes: Any) -> list[Job] | None:
    """The loop's next jobs, or None at its end."""
    try:
        return loop.send(outcomes)
    except StopIteration:
        return None
