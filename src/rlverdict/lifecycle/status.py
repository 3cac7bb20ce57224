"""What a command has done and has left, in a file that `rlverdict status` reads."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rlverdict.common.files import write_whole
from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.listener import Listener
from rlverdict.results.status import Counts, Pending, Status
from rlverdict.store.records import Manifest
from rlverdict.store.runs import FINAL

_SECONDS_BETWEEN_WRITES = 1.0
_MOST_LISTED = 10

Group = tuple[str, str]


@dataclass
class _Work:
    group: Group
    job: Job | None = None
    state: str = "left"
    began: float | None = None
    first: tuple[float, float] | None = None
    """A time and a fraction from which to measure its speed."""
    last: tuple[float, float] = (0.0, 0.0)
    seconds: float | None = None
    """That a whole run takes, as far as is known."""

    def advance(self, fraction: float, now: float) -> None:
        self.began = now if self.began is None else self.began
        if self.first is None or (self.last[1] == 0 and fraction < 1):
            self.first = now, fraction  # until here it may have been compiling, or resuming
        self.state, self.last = "running", (now, fraction)
        if fraction > self.first[1]:
            self.seconds = (now - self.first[0]) / (fraction - self.first[1])


class StatusFile(Listener):
    def __init__(self, path: Path, stage: str) -> None:
        self._path, self._stage, self._started = path, stage, time.time()
        self._work: dict[Any, _Work] = {}
        self._failures: list[str] = []
        self._folders: set[str] = set()
        self._is_tuning, self._workers, self._n_running = False, 1, 0
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._ending: str | None = None

    def queued(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            self._is_tuning = jobs[0].run.purpose != FINAL
            self._work = {k: w for k, w in self._work.items() if w.job and _is_final(w.job)}
            self._work |= {_key(job): _Work(_group(job), job) for job in jobs}
            self._folders |= set(map(_folder, jobs))
            self._changed()

    def progressed(self, job: Job, progress: Progress) -> None:
        with self._lock:
            if (work := self._work.get(_key(job))) and work.state in ("left", "running"):
                self._n_running += work.state == "left"
                self._workers = max(self._workers, self._n_running)
                work.advance(min(progress.fraction, 1), time.time())
                self._changed()

    def finished(self, job: Job, outcome: Outcome) -> None:
        with self._lock:
            work = self._work.setdefault(_key(job), _Work(_group(job), job))
            self._folders.add(_folder(job))
            self._n_running -= work.state == "running"
            work.state = "failed" if outcome.failure else "finished"
            if outcome.failure:
                work.seconds = None
                if _is_final(job) and len(self._failures) < _MOST_LISTED:
                    self._failures.append(f"{job.run}: {outcome.failure.message}")
            elif outcome.stored:
                work.seconds = self._seconds_of(work, outcome.stored.manifest, outcome.trained)
            self._changed()

    def track(self, title: str, results: Iterator[Any], total: int) -> Iterator[Any]:
        """These tasks are heard of only as they end, so their rate stands for all workers."""
        tasks, began = [_Work((title, "")) for _ in range(total)], time.time()
        with self._lock:
            self._work |= {(title, position): task for position, task in enumerate(tasks)}
            self._changed()
        for result, task in zip(results, tasks, strict=False):
            with self._lock:
                task.state, task.seconds, began = "finished", time.time() - began, time.time()
                self._changed()
            yield result

    def close(self, ending: str) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._ending = ending
            if self._work:  # or it was refused, or had no runs: the last word stands
                self._write()

    def _seconds_of(self, work: _Work, manifest: Manifest, has_trained: bool) -> float | None:
        """What another job like this finished one would take. It may have resumed or compiled."""
        if work.began is None:
            return None if self._stage == "evaluate" else manifest.seconds
        taken = time.time() - work.began
        return (
            max(manifest.seconds, taken - (manifest.compile_seconds or 0)) if has_trained else taken
        )

    def _changed(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(_SECONDS_BETWEEN_WRITES, self._write)
            self._timer.daemon = True
            self._timer.start()

    def _write(self) -> None:
        with self._lock, suppress(OSError):  # a full disk is for the runs to report
            self._timer = None
            write_whole(self._path, self._status().model_dump_json().encode())

    def _status(self) -> Status:
        counts: dict[Group, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for work in self._work.values():
            counts[work.group][work.state] += 1
        open_ = [work for work in self._work.values() if work.state in ("left", "running")]
        running = [work for work in open_ if work.state == "running"][:_MOST_LISTED]
        seconds, is_guess = time_left(list(self._work.values()), self._workers)
        return Status(
            stage=self._stage,
            started=self._started,
            updated=time.time(),
            ending=self._ending,
            is_tuning=self._is_tuning,
            groups=[Counts(agent=a, env=e, **each) for (a, e), each in counts.items()],
            running=[f"{w.job and w.job.run}: {w.last[1]:.0%}" for w in running],
            failures=self._failures,
            seconds_left=seconds,
            is_guess=is_guess,
            pending=[_pending(work.job) for work in open_ if work.job and self._ending],
            run_folders=sorted(self._folders),
        )


def time_left(work: Sequence[_Work], workers: int) -> tuple[float | None, bool]:
    """Seconds, and whether some runs had to be taken to last as long as another agent's."""
    known: dict[Any, list[float]] = defaultdict(list)
    for each in (each for each in work if each.seconds is not None):
        for key in (each.group, each.group[0], None):
            known[key].append(each.seconds or 0)
    means = {key: fmean(seconds) for key, seconds in known.items()}
    open_ = [each for each in work if each.state in ("left", "running")]
    if not (means and open_):
        return None, False
    left = [
        (each.seconds or means.get(each.group, means.get(each.group[0], means[None])))
        * (1 - each.last[1])
        for each in open_
    ]
    return max(sum(left) / workers, *left), any(each.group[0] not in means for each in open_)


def _is_final(job: Job) -> bool:
    return job.run.purpose == FINAL


def _key(job: Job) -> Any:
    """Fitting a run and scoring it later are one piece of work."""
    return *job.key[:2], job.run.group.env


def _folder(job: Job) -> str:
    return str(job.run.place.parent)


def _group(job: Job) -> Group:
    group = job.run.group
    return group.declared_as + " (tuning)" * (not _is_final(job)), group.env


def _pending(job: Job) -> Pending:
    (agent, env), run = _group(job), job.run
    scores = run.evaluation_key if job.evaluate else None
    return Pending(agent=agent, env=env, folder=str(run.folder), scores=scores)
