"""Where operating systems differ in how processes are shielded, watched and ended."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

if sys.platform == "win32":

    @contextmanager
    def interrupts_held_back() -> Iterator[None]:
        yield

    def leave_parents_group() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    def is_parent_alive(parent: int) -> bool:
        return psutil.pid_exists(parent)

    def kill_group(pid: int) -> None:
        with suppress(psutil.Error):
            psutil.Process(pid).kill()

    def describe_exit(code: int) -> str:
        return f"exit status {code}"

    def allow_many_open_files() -> None:
        pass

    def give_way() -> None:
        time.sleep(0)

else:
    import resource

    def give_way() -> None:
        os.sched_yield()

    @contextmanager
    def interrupts_held_back() -> Iterator[None]:
        """A process started in the block is deaf to Ctrl-C until it calls `leave_parents_group`."""
        from multiprocessing import resource_tracker

        from joblib.externals.loky.backend import resource_tracker as loky_resource_tracker

        # Started first, because starting them lifts the block.
        resource_tracker.ensure_running()
        loky_resource_tracker.ensure_running()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def leave_parents_group() -> None:
        """Out of Ctrl-C's reach, and into a group that can be ended as one."""
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def is_parent_alive(parent: int) -> bool:
        return os.getppid() == parent

    def kill_group(pid: int) -> None:
        """End the group that this process leads or led, if there is one."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    def describe_exit(code: int) -> str:
        if code == -signal.SIGKILL:
            return "it was killed, perhaps for want of memory"
        return f"exit status {code}" if code >= 0 else str(signal.strsignal(-code))

    def allow_many_open_files() -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def kill_family(pid: int) -> None:
    """End a living worker and all that it started. Its actors lead groups of their own, and one
    that is stuck in compiled code would never notice that its learner had gone."""
    for descendant in descendants(pid):
        kill_group(descendant.pid)
    kill_group(pid)


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
