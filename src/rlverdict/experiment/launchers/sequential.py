"""Tasks one after another in this process, where a debugger can reach them."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from rlverdict.experiment.launchers.base import Task
from rlverdict.experiment.launchers.signals import on_interrupt
from rlverdict.experiment.running.messages import Stopped


@dataclass
class _DirectChannel:
    on_message: Callable[[Any], None]
    is_interrupted: bool = False

    def send(self, message: Any) -> None:
        self.on_message(message)

    def stop_requested(self) -> bool:
        return self.is_interrupted

    def interrupt(self) -> None:
        """The first signal lets the task save its work; a second does not wait."""
        if self.is_interrupted:
            raise KeyboardInterrupt
        self.is_interrupted = True


class SequentialLauncher:
    def map(self, tasks: Sequence[Task]) -> Generator[tuple[int, Any]]:
        with threadpool_limits(1):
            for index, task in enumerate(tasks):
                channel = _DirectChannel(task.on_message)
                try:
                    with on_interrupt(channel.interrupt):
                        result = task.function(channel)
                except Stopped:
                    raise KeyboardInterrupt from None
                if channel.is_interrupted:
                    raise KeyboardInterrupt
                yield index, result

    def close(self) -> None:
        pass
