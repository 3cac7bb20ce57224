"""Tasks one after another in this process, where a debugger can reach them."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from rlverdict.engine.jobs.messages import ActorProcess, Died, Stopped
from rlverdict.engine.launchers.base import SECONDS_TO_SAVE, Task, WorkerFailure
from rlverdict.engine.launchers.signals import alarm, on_interrupt


class _Attempt:
    """A task in hand, and its channel."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.is_interrupted = False

    def result(self) -> Any:
        with alarm(self._give_up) as self._set_alarm, on_interrupt(self._interrupt):
            result = WorkerFailure.to_silence(self.task.longest_silence or 0)
            with suppress(Stopped):
                result = self.task.function(self)
        if self.is_interrupted:
            raise KeyboardInterrupt
        return result

    def send(self, message: Any) -> None:
        if self.task.longest_silence and not self.is_interrupted:
            self._set_alarm(self.task.longest_silence)
        self.task.on_message(message)

    def stop_requested(self) -> bool:
        return self.is_interrupted

    def start_actor(self) -> ActorProcess:
        from rlverdict.engine.launchers.worker_process import LocalActor

        return LocalActor()

    def _interrupt(self) -> None:
        """The first signal lets the task save its work; a second does not wait."""
        if self.is_interrupted:
            raise KeyboardInterrupt
        self.is_interrupted = True
        self._set_alarm(SECONDS_TO_SAVE)

    def _give_up(self) -> None:
        raise Stopped


class SequentialLauncher:
    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        with threadpool_limits(1):
            for index, task in enumerate(tasks):
                yield index, _result(task)

    def close(self) -> None:
        pass


def _result(task: Task) -> Any:
    for _ in range(task.retries + 1):
        try:
            return _Attempt(task).result()
        except Died as death:  # of an actor
            cause = str(death)
    return WorkerFailure.to_deaths(task.retries + 1, cause)
