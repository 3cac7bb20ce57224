"""Gets outcomes for jobs: from the store where it has them, from a launcher where not."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from functools import partial
from typing import Any, Self

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted
from rlverdict.experiment.facts import Failure, RunCounts
from rlverdict.experiment.launchers.base import Launcher, Lost, Task
from rlverdict.experiment.options import RunOptions
from rlverdict.experiment.preflight import preflight
from rlverdict.experiment.running import journey
from rlverdict.experiment.running.actors import actors_wanted
from rlverdict.experiment.running.evaluate import refuse_missing_point
from rlverdict.experiment.running.job import Job, Outcome, perform, record_failure
from rlverdict.experiment.running.messages import Progress
from rlverdict.experiment.runs import FINAL, Cell, Run
from rlverdict.experiment.store.run_store import RunStore

_GRACE_SECONDS = 5


class Watcher:
    """Follows the engine's work, as a progress bar or a tracker does."""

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


class Engine:
    """`start` queues jobs and `wait` drives all of the queue until some are done, so workers
    stay busy whichever jobs the caller asks for first."""

    def __init__(
        self, options: RunOptions, watchers: Iterable[Watcher] = (), may_train: bool = True
    ) -> None:
        self.options, self.watchers, self.may_train = options, list(watchers), may_train
        self.store = RunStore.under(options.output_dir)
        self._launcher: Launcher | None = None
        self._outcomes: dict[Any, Outcome] = {}
        self._queued: list[Job] = []
        self._results: Generator[tuple[int, Any]] | None = None
        self._steps: dict[Any, int] = {}
        self._trained: set[Any] = set()
        self._checked: set[Cell] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def check(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell not in self._checked:
                preflight(cell)
                self._checked.add(cell)

    def start(self, jobs: Sequence[Job]) -> None:
        known = self._outcomes.keys() | {job.key for job in self._queued}
        new = list({job.key: job for job in jobs if job.key not in known}.values())
        if not new:
            return
        self.wait(self._queued)
        answers = {job.key: self._stored_outcome(job) for job in new}
        untrained = [job.run for job in new if answers[job.key].stored is None]
        self._explain(untrained)
        unanswered = [job for job in new if not _is_complete(job, answers[job.key])]
        for job in unanswered:
            if stored := answers[job.key].stored:
                refuse_missing_point(job.run, stored)
        self.check(job.run.cell for job in unanswered if job.run.purpose == FINAL)
        for job in new:
            if _is_complete(job, answers[job.key]):
                self._finish(job, answers[job.key])
        if unanswered:
            self._launcher = self._launcher or self.options.make_launcher(self._remark)
            self._queued = unanswered
            self._results = self._launcher.map([self._task(job) for job in unanswered])
            for watcher in self.watchers:
                watcher.queued(unanswered)

    def wait(self, jobs: Sequence[Job]) -> list[Outcome]:
        for job in jobs:
            while job.key not in self._outcomes:
                assert self._results is not None
                index, result = next(self._results)
                done = self._queued[index]
                self._finish(done, self._lost(done, result) if isinstance(result, Lost) else result)
        return [self._outcomes[job.key] for job in jobs]

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        self.start(jobs)
        return self.wait(jobs)

    def counts(self, finished: Iterable[tuple[Run, Outcome]]) -> RunCounts:
        """What this engine did for these runs."""
        kinds = Counter(
            "failed" if outcome.failure else "trained" if run.folder in self._trained else "reused"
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

    def _stored_outcome(self, job: Job) -> Outcome:
        stored = self.store.find(job.run)
        return Outcome(stored, stored.scores(job.run) if stored and job.evaluate else None)

    def _explain(self, untrained: list[Run]) -> None:
        reasons = self.store.why_not_reused(untrained)
        if untrained and not self.may_train:
            more = f" and {counted(len(untrained) - 1, 'more run')} are" if untrained[1:] else " is"
            because = f" ({next(iter(reasons))})" if reasons else ""
            raise NotFitted(
                f"{untrained[0]}{more} not fitted with these settings{because}. "
                "Run the fit or compare pipeline first."
            )
        for reason, n_runs in reasons.items():
            self._remark(f"Redoing {counted(n_runs, 'run')}: {reason}.")

    def _remark(self, text: str) -> None:
        for watcher in self.watchers:
            watcher.remarked(text)

    def _task(self, job: Job) -> Task:
        cell = job.run.cell
        return Task(
            function=partial(perform, job, store=self.store),
            on_message=partial(self._hear, job),
            retries=cell.retries,
            longest_silence=cell.time_limit and cell.time_limit + _GRACE_SECONDS,
            pack=partial(journey.pack, job, self.store),
            n_actors=actors_wanted(cell),
        )

    def _hear(self, job: Job, message: Any) -> None:
        if isinstance(message, Progress):
            self._steps[job.key] = message.steps
            if message.fraction < 1:  # this attempt may die, and the next find the run stored
                self._trained.add(job.run.folder)
            for watcher in self.watchers:
                watcher.progressed(job, message)

    def _lost(self, job: Job, lost: Lost) -> Outcome:
        step = self._steps.get(job.key, 0)
        failure = Failure(status="failed", message=lost.reason, seed=job.run.seed, step=step)
        stored = self.store.find(job.run)
        if stored is None:
            record_failure(self.store.path(job.run), failure)
        return Outcome(stored, failure=failure)

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._outcomes[job.key] = outcome
        if outcome.trained:
            self._trained.add(job.run.folder)
        for watcher in self.watchers:
            watcher.finished(job, outcome)


def _is_complete(job: Job, outcome: Outcome) -> bool:
    return outcome.stored is not None and (outcome.scores is not None or not job.evaluate)
