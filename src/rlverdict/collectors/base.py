"""What a collector is told."""

from pathlib import Path
from typing import NamedTuple

from rlverdict.agents.history import StepRecord


class EpisodeRecord(NamedTuple):
    """A finished episode. `step` is its length, and `reward` its return."""

    episode: int
    step: int
    reward: float
    total_steps: int


class Collector:
    """Receives a run's episodes, each one whole and in order. Override the events you want.

    A collector is built anew when a run resumes, after the files in its `directory` are cut
    back to their size at the checkpoint. One that appends as it goes, and flushes in `flush`,
    therefore holds every episode exactly once.
    """

    def __init__(self, directory: Path, n_actions: int | None, first_episode: int) -> None:
        self.directory = directory
        self.n_actions = n_actions
        self.first_episode = first_episode

    @property
    def wants_steps(self) -> bool:
        """Steps are recorded only if some collector wants them, since that slows training."""
        return type(self).step is not Collector.step

    def pre_training(self) -> None:
        """Training starts or resumes."""

    def begin_episode(self) -> None:
        """The events of one more episode follow."""

    def step(self, record: StepRecord) -> None:
        """One step of that episode."""

    def end_episode(self, record: EpisodeRecord) -> None:
        """That episode's totals."""

    def scalar(self, name: str, value: float, step: int) -> None:
        """The agent logged a value after `step` environment steps."""

    def flush(self) -> None:
        """A checkpoint is about to be written."""

    def end_training(self) -> None:
        """Training has finished, failed or been interrupted."""
