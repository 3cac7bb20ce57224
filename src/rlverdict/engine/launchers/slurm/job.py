"""One Slurm job on its node: some tasks, in worker processes as on any machine."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from submitit.helpers import DelayedSubmission

from rlverdict.common.files import write_whole
from rlverdict.engine.jobs.messages import Channel, Stopped
from rlverdict.engine.launchers.base import Task, WorkerFailure

_SIGNALS = (signal.SIGUSR2, signal.SIGTERM)
_MOST_FRUITLESS_STARTS = 3
_SECONDS_FOR_A_SIGNAL = 1


@dataclass(frozen=True)
class PackedTask:
    function: bytes
    """Pickled, so that only a worker imports the user's code."""
    folder: Path
    result: Path
    retries: int
    longest_silence: float | None
    n_actors: int

    def __call__(self, channel: Channel) -> Any:
        """In a worker. Gives whether it failed, and its result."""
        from rlverdict.engine.launchers.worker import load_and_call

        result = load_and_call(self.function, channel)
        return getattr(result, "failure", None) or isinstance(result, WorkerFailure), result


@dataclass
class SlurmJob:
    sequences: list[list[PackedTask]]
    """The tasks of one sequence share a folder, so they take turns."""
    cores: int
    import_path: list[str]
    fruitless_starts: int = 0

    def __call__(self) -> None:
        """SIGUSR2 warns of the time limit; SIGTERM comes with pre-emption and with `scancel`."""
        sys.path[:] = self.import_path
        before, requeue = self._progress(), signal.getsignal(signal.SIGUSR2)
        try:
            _on_signals(_stop)
            self._work()
            _on_signals(signal.SIG_IGN)
            return
        except Stopped as stopped:
            is_out_of_time = stopped.args[0] == signal.SIGUSR2
        if not (is_out_of_time or _is_still_running()):
            sys.exit("The job was ended. Its runs have saved what they could.")
        is_fruitless = is_out_of_time and self._progress() == before
        self.fruitless_starts = self.fruitless_starts + 1 if is_fruitless else 0
        if self.fruitless_starts >= _MOST_FRUITLESS_STARTS:
            sys.exit("Its run cannot pause, or not within the time limit. Raise slurm.time.")
        assert callable(requeue)
        requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> DelayedSubmission:
        """What submitit queues again."""
        return DelayedSubmission(replace(self))

    def _work(self) -> None:
        from rlverdict.engine.launchers.processes import ProcessLauncher

        with closing(ProcessLauncher(self.cores)) as launcher:
            for turn in zip_longest(*self.sequences):
                left: list[PackedTask] = [t for t in turn if t and not t.result.exists()]
                tasks = [
                    Task(
                        t, retries=t.retries, longest_silence=t.longest_silence, n_actors=t.n_actors
                    )
                    for t in left
                ]
                with closing(launcher.map(tasks)) as results:
                    for index, ending in results:
                        _keep(left[index], ending)

    def _progress(self) -> set[Path]:
        tasks = [task for sequence in self.sequences for task in sequence]
        checkpoints = {path for task in tasks for path in task.folder.glob("*/checkpoints/*.ckpt")}
        return checkpoints | {task.result for task in tasks if task.result.exists()}


def _keep(task: PackedTask, ending: Any) -> None:
    has_failed, result = (True, ending) if isinstance(ending, WorkerFailure) else ending
    if has_failed:
        # Slurm's SIGTERM may have reached a worker or a script first, and that is no result.
        time.sleep(_SECONDS_FOR_A_SIGNAL)
    write_whole(task.result, pickle.dumps(result))


def _on_signals(handler: Any) -> None:
    for number in _SIGNALS:
        signal.signal(number, handler)


def _stop(number: int, frame: Any) -> None:
    _on_signals(signal.SIG_IGN)  # while the workers save
    raise Stopped(number)


def _is_still_running() -> bool:
    """As in the grace time before pre-emption. Otherwise Slurm has cancelled or queued the job."""
    if os.environ["SUBMITIT_EXECUTOR"] != "slurm":
        return False
    command = ["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # one job's own id is also that of the whole array
        command[-1] = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return b"JobState=RUNNING" in subprocess.run(command, capture_output=True).stdout
