"""The progress bar."""

import io
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from rlverdict.common.libraries import is_users
from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.listener import Listener
from rlverdict.results.metadata import Failure
from rlverdict.store.runs import FINAL, Run

_SECONDS_BETWEEN_LOG_LINES = 30
_FRAME = re.compile(r'^ +File "(.+)", line (\d+)', re.MULTILINE)


def plain_console() -> Console:
    """A console on which users' text is never markup, and no letter is an error."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, highlight=False, emoji=False)


class ProgressBar(Listener):
    """One bar for the jobs in hand; in a log file, a line now and then."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._bar: bars.Progress | None = None
        self._fractions: dict[Any, float] = {}
        self._left: set[Any] = set()
        self._causes: set[tuple[str, ...]] = set()
        self._total = 0
        self._last_line = time.monotonic()

    def queued(self, jobs: Sequence[Job]) -> None:
        is_tuning = jobs[0].run.purpose != FINAL
        title = _tuning_title(jobs) if is_tuning else "Runs"
        self._begin(title, {job.key for job in jobs}, transient=is_tuning)

    def track(self, title: str, results: Iterator[Any], total: int) -> Iterator[Any]:
        """Pass on `results`, under a bar that counts them."""
        self._begin(title, set(range(total)), transient=False)
        for position, result in enumerate(results):
            yield result
            self._left.remove(position)
            self._show("")
        self.close()

    def _begin(self, title: str, keys: set[Any], transient: bool) -> None:
        self.close()
        self._title, self._left, self._fractions, self._total = title, keys, {}, len(keys)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[now]}", markup=False, style="dim"),
            console=self.console,
            transient=transient,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("", total=len(keys), now="starting workers")
        self._bar.start()
        self._show("starting workers")

    def progressed(self, job: Job, progress: Progress) -> None:
        self._fractions[job.key] = 0.95 * min(progress.fraction, 1)  # the rest is its evaluation
        self._show(str(job.run))

    def finished(self, job: Job, outcome: Outcome) -> None:
        if outcome.failure and job.run.purpose == FINAL:
            self._name_failure(job.run, outcome.failure)
        if job.key in self._left:
            self._left.remove(job.key)
            self._fractions.pop(job.key, None)
            self._show("")
            if not self._left:
                self.close()

    def remarked(self, text: str) -> None:
        self.console.print(text, style="yellow", soft_wrap=True)

    def close(self) -> None:
        if self._bar is not None and self.console.is_terminal:
            self._bar.stop()
        self._bar = None

    def _name_failure(self, run: Run, failure: Failure) -> None:
        """Once for each cause; the summary counts them all."""
        place = _place_in_users_code(failure.traceback)
        cause = run.group.declared_as, run.group.env, failure.message, place
        if cause not in self._causes:
            self._causes.add(cause)
            self.remarked(
                f"{run} {failure.status} at step {failure.step:,}: {failure.message}{place}"
            )

    def _show(self, now: str) -> None:
        if self._bar is None:
            return
        done = self._total - len(self._left)
        title = f"{self._title}: {done}/{self._total}"
        completed = done + sum(self._fractions.values())
        self._bar.update(self._task, description=title, completed=completed, now=now)
        is_due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LOG_LINES
        if is_due and not self.console.is_terminal:
            self._last_line = time.monotonic()
            self.console.print(f"{title} done ({completed / self._total:.0%})")


def _place_in_users_code(traceback: str) -> str:
    for file, line in reversed(_FRAME.findall(traceback)):
        path = Path(file)
        if path.is_absolute() and is_users(path):
            return f" ({file}, line {line})"
    return ""


def _tuning_title(jobs: Sequence[Job]) -> str:
    """A batch of trials is queued again after each pruning, so this says how far they go."""
    runs = [job.run for job in jobs if job.run.purpose.startswith("trial ")]
    if not runs:
        return "Tuning, finalists"
    numbers = sorted({int(run.purpose.split()[1]) for run in runs})
    trials = f"trials {numbers[0]} to {numbers[-1]}" if numbers[1:] else f"trial {numbers[0]}"
    until, budget = runs[0].until, runs[0].group.budget
    return f"Tuning, {trials}" + (
        f" at {until / budget.amount:.0%} of the budget" if budget else ""
    )
