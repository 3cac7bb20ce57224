"""Ctrl-C, SIGTERM and alarms. Only the main thread receives them."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

if sys.platform == "win32":
    # There is no alarm signal, so a thread stands in. It cannot break into a blocked call.
    _ALARM = signal.SIGBREAK
    _timers: list[threading.Timer] = []

    def _set_timer(seconds: float) -> None:
        while _timers:
            _timers.pop().cancel()
        if seconds:
            _timers.append(threading.Timer(seconds, _thread.interrupt_main, [_ALARM]))
            _timers[-1].start()

else:
    _ALARM = signal.SIGALRM

    def _set_timer(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds)


def on_interrupt(handler: Callable[[], None]) -> AbstractContextManager[bool]:
    """Call `handler` for Ctrl-C or SIGTERM during the block."""
    return _handling(handler, signal.SIGINT, signal.SIGTERM)


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """The first Ctrl-C or SIGTERM waits for the end of the block; a second does not."""
    is_pending = False

    def defer() -> None:
        nonlocal is_pending
        if is_pending:
            interrupt()
        is_pending = True

    with on_interrupt(defer):
        yield
    if is_pending:
        interrupt()


@contextmanager
def alarm(handler: Callable[[], None]) -> Iterator[Callable[[float], None]]:
    """Gives a function that has `handler` called in so many seconds, unless it is called again
    first or the block ends."""
    is_set = False

    def set_alarm(seconds: float) -> None:
        nonlocal is_set
        if is_handled:
            is_set = True
            _set_timer(seconds)

    with _handling(handler, _ALARM) as is_handled:
        try:
            yield set_alarm
        finally:
            if is_set:
                set_alarm(0)


@contextmanager
def _handling(handler: Callable[[], None], *numbers: int) -> Iterator[bool]:
    if threading.current_thread() is not threading.main_thread():
        yield False
        return
    before = [signal.signal(number, lambda *_: handler()) for number in numbers]
    try:
        yield True
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous or signal.SIG_DFL)


def interrupt() -> None:
    raise KeyboardInterrupt
