"""Gets outcomes for jobs: from the store where it has them, from a launcher where not."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted
from rlverdict.config.options import RunOptions
from rlverdict.engine import adoption
from rlverdict.engine.jobs import remote as journey
from rlverdict.engine.jobs.actors import actors_wanted
from rlverdict.engine.jobs.evaluate import refuse_missing_point
from rlverdict.engine.jobs.job import Job, Outcome, perform, record_failure
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.launchers.base import Launcher, Task, WorkerFailure
from rlverdict.engine.launchers.choice import make_launcher
from rlverdict.engine.preflight import preflight
from rlverdict.engine.reasons import have_changed, reasons_by_agent
from rlverdict.engine.reuse import Reuse
from rlverdict.results.metadata import Failure, RunCounts
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.recorder import learnt_here, recording
from rlverdict.store.run_store import RunStore, StoredRun
from rlverdict.store.runs import FINAL, Run, RunGroup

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


class NotFitted(UserError):
    """A run would have to be trained by a command that promised not to."""

    cure = "Run the fit or compare pipeline first."


class Scheduler:
    """`start` queues jobs and `wait` drives all of the queue until some are done, so workers
    stay busy whichever jobs the caller asks for first."""

    def __init__(
        self, options: RunOptions, listeners: Iterable[Listener] = (), may_train: bool = True
    ) -> None:
        self.options, self.listeners, self.may_train = options, list(listeners), may_train
        self.store = RunStore.under(options.output_dir)
        self.reuse = Reuse(self.store)
        self._has_adopted = False
        self._launcher: Launcher | None = None
        self._outcomes: dict[Any, Outcome] = {}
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

    def start(self, jobs: Sequence[Job]) -> None:
        """If it refuses them, it has changed nothing."""
        known = self._outcomes.keys() | {job.key for job in self._queued}
        new = list({job.key: self._located(job) for job in jobs if job.key not in known}.values())
        if not new:
            return
        self.wait(self._queued)
        answers = {job.key: self._stored_outcome(job) for job in new}
        untrained = [job.run for job in new if answers[job.key].stored is None]
        if not self.may_train:
            self._refuse_training(untrained)
        unanswered = [job for job in new if not _is_complete(job, answers[job.key])]
        unscored = [(job.run, s) for job in unanswered if (s := answers[job.key].stored)]
        for run, stored in unscored:
            refuse_missing_point(run, stored)
        self.check(job.run.group for job in unanswered if job.run.purpose == FINAL)
        self.commit()
        self._explain(untrained, [run for run, _ in unscored])
        for job in new:
            if _is_complete(job, answers[job.key]):
                self._finish(job, answers[job.key])
        if unanswered:
            self._launcher = self._launcher or make_launcher(self.options, self.remark)
            self._queued = unanswered
            self._results = self._launcher.map([self._task(job) for job in unanswered])
            for listener in self.listeners:
                listener.queued(unanswered)

    def commit(self) -> None:
        """The command will not be refused, so what it has decided about the store can be saved."""
        if self.reuse.adoption.is_news and not self._has_adopted:
            self._has_adopted = True
            self.remark(adoption.REMARK)
        self.reuse.commit()

    def wait(self, jobs: Sequence[Job]) -> list[Outcome]:
        for job in jobs:
            while job.key not in self._outcomes:
                assert self._results is not None
                index, result = next(self._results)
                done = self._queued[index]
                self._finish(
                    done, self._lost(done, result) if isinstance(result, WorkerFailure) else result
                )
        return [self._outcomes[job.key] for job in jobs]

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        self.start(jobs)
        return self.wait(jobs)

    def counts(self, finished: Iterable[tuple[Run, Outcome]]) -> RunCounts:
        """What this scheduler did for these runs."""
        kinds = Counter(
            "failed"
            if outcome.failure
            else "trained"
            if Job(run, False).key in self._trained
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
            pack=partial(journey.pack, job, self.store),
            n_actors=actors_wanted(group),
        )

    def _hear(self, job: Job, message: Any) -> None:
        if isinstance(message, Progress):
            self._steps[job.key] = message.steps
            if message.fraction < 1:  # this attempt may die, and the next find the run stored
                self._trained.add(Job(job.run, False).key)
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
            self._trained.add(Job(job.run, False).key)
        for listener in self.listeners:
            listener.finished(job, outcome)


def _is_complete(job: Job, outcome: Outcome) -> bool:
    return outcome.stored is not None and (outcome.scores is not None or not job.evaluate)
