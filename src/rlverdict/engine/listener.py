"""What the scheduler tells those who follow its work."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.jobs.messages import Progress
from rlverdict.results.metadata import TuningMetadata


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
