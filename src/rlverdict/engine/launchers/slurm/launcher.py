"""Submits the tasks that no job has, and collects the results of those that have ended."""

import pickle
import shlex
import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import submitit
from submitit.core.utils import FailedJobError

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted, listed
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.base import Claim, Task, Unfinished
from rlverdict.engine.launchers.slurm.job import PackedTask, SlurmJob
from rlverdict.engine.launchers.slurm.ledger import Entry, Ledger, NoAnswer
from rlverdict.store.run_store import RunStore

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001
_MOST_LOSSES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 30.0


class SlurmLauncher:
    def __init__(self, options: RunOptions, remark: Callable[[str], None]) -> None:
        self._settings, self._waits, self._remark = options.slurm, options.wait, remark
        self._ledger, self._store = Ledger(options.output_dir), RunStore.under(options.output_dir)
        self._is_local = options.slurm.executor == "local"
        self._losses: Counter[str] = Counter()

    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        """Raises `Unfinished` if some have no result yet, unless it is to wait for them."""
        left = {_claim(task).name: task for task in tasks}
        position = {name: index for index, name in enumerate(left)}
        pause, said = _FIRST_PAUSE, ""
        while left:
            try:
                with self._ledger.editing():
                    self._ledger.look()
                    results = self._results(left)
                    left = {name: task for name, task in left.items() if name not in results}
                    self._submit(left)
            except NoAnswer as error:
                if not self._waits:
                    raise
                self._remark(str(error))
                results, pause = {}, _LONGEST_PAUSE
            if left and not self._waits:
                raise Unfinished(self._report(left))
            if left and not said:
                self._remark(said := self._report(left))
            yield from ((position[name], result) for name, result in results.items())
            time.sleep(pause if left else 0)
            pause = min(1.2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        """The jobs go on."""

    def _results(self, tasks: Mapping[str, Task]) -> dict[str, Any]:
        ledger, results = self._ledger, {}
        for name in tasks.keys() & ledger.entries.keys():
            if not ledger.entries[name].state and (path := ledger.result_path(name)).exists():
                result = pickle.loads(path.read_bytes())
                if _claim(tasks[name]).still_holds(result):
                    results[name] = result
        return results

    def _submit(self, tasks: Mapping[str, Task]) -> None:
        """A task waits while any job has its folder, since jobs take no locks."""
        ledger, busy = self._ledger, self._ledger.busy_folders()
        by_folder: dict[str, list[Task]] = defaultdict(list)
        for task in tasks.values():
            if _claim(task).folder not in busy:
                by_folder[_claim(task).folder].append(task)
        self._note_losses([_claim(task).name for own in by_folder.values() for task in own])
        jobs = _in_parts(list(by_folder.values()), self._settings.runs_per_job)
        for part in _in_parts(jobs, _LARGEST_ARRAY):
            array = f"rlverdict-{uuid.uuid4().hex[:10]}"
            entries = {
                claim.name: Entry(array, index, claim.folder, self._is_local)
                for index, job in enumerate(part)
                for sequence in job
                for claim in map(_claim, sequence)
            }
            ledger.entries |= entries
            ledger.save()
            ids = self._send(array, [self._job(sequences) for sequences in part])
            for entry in entries.values():
                entry.job_id = ids[entry.index]
            ledger.save()
        if jobs:
            size = f"{counted(len(by_folder), 'run')} in {counted(len(jobs), 'job')}"
            self._remark(f"Submitted {size}.")

    def _note_losses(self, names: Collection[str]) -> None:
        """A lost job is no result: a trial that failed for it would change what a search finds."""
        ledger = self._ledger
        known = {name: ledger.entries[name] for name in names if name in ledger.entries}
        self._losses.update(known.keys())
        lost = {e.job_id: e for n, e in known.items() if not ledger.result_path(n).exists()}
        lost.pop("", None)
        jobs = f"{'Jobs' if len(lost) > 1 else 'Job'} {listed(lost, 4)} ended without a result."
        said = f"{jobs} {_last_words(ledger.log_path(next(iter(lost.values()))))}" if lost else ""
        if max(self._losses.values(), default=0) >= _MOST_LOSSES:
            cure = "Finished runs are kept, and the same command submits the rest."
            raise UserError(f"a run was lost {_MOST_LOSSES} times. {said} {cure}")
        if lost:
            self._remark(said)

    def _job(self, sequences: list[list[Task]]) -> SlurmJob:
        def packed(task: Task) -> PackedTask:
            claim = _claim(task)
            folder, result = self._store.root / claim.folder, self._ledger.result_path(claim.name)
            limits = task.retries, task.longest_silence, task.n_actors
            return PackedTask(cloudpickle.dumps(task.function), folder, result, *limits)

        own = [list(map(packed, sequence)) for sequence in sequences]
        return SlurmJob(own, self._settings.cpus, sys.path)

    def _send(self, array: str, jobs: list[SlurmJob]) -> list[str]:
        settings, folder = self._settings, self._ledger.folder / array
        warning = min(settings.seconds_to_save, 15 * settings.minutes)
        common = {"setup": list(settings.setup), "stderr_to_stdout": True}
        executor: submitit.Executor
        if self._is_local:
            executor = submitit.LocalExecutor(folder)
            executor.update_parameters(
                timeout_min=settings.minutes, signal_delay_s=warning, **common
            )
        else:
            # With `exec` and `B:`, the warning reaches our process and none of the user's.
            python = f"exec {shlex.quote(sys.executable)}"
            executor = submitit.SlurmExecutor(folder, max_num_timeout=sys.maxsize, python=python)
            ours = {"signal": f"B:USR2@{warning}", "requeue": True}
            executor.update_parameters(
                job_name=array,
                partition=settings.partition,
                account=settings.account,
                time=settings.minutes,
                mem=settings.memory,
                cpus_per_task=settings.cpus,
                gres=settings.gpus and f"gpu:{settings.gpus}",
                array_parallelism=settings.max_running,
                wckey=None,
                use_srun=False,
                additional_parameters=settings.options | ours,
                **common,
            )
        try:
            return [job.job_id for job in executor.submit_array(jobs)]
        except FailedJobError as error:
            said = " ".join(str(error).split())
            cure = "Change the `slurm` settings; nothing is submitted twice."
            raise UserError(f"Slurm refused the jobs ({said}). {cure}") from None

    def _report(self, left: Mapping[str, Task]) -> str:
        ledger, folders = self._ledger, {_claim(task).folder for task in left.values()}
        live = {e.folder: e for e in ledger.entries.values() if e.state and e.folder in folders}
        states = Counter(entry.state.lower() for entry in live.values())
        how = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
        ids = ",".join(dict.fromkeys(e.job_id.partition("_")[0] for e in live.values() if e.job_id))
        lines = [f"Slurm has {counted(len(folders), 'run')} left to do: {how}."]
        if ids and not self._is_local:
            lines += [f"  Follow: squeue -j {ids}", f"  Cancel: scancel {ids.replace(',', ' ')}"]
        lines.append(f"  Logs:   {ledger.folder}")
        return "\n".join(lines)


def _claim(task: Task) -> Claim:
    assert task.claim is not None
    return task.claim


def _in_parts(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return f"{log} ends with: {lines[-1]}" if lines else "It had not started."
