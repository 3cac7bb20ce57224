"""The client's side of a cluster: reaching it, and knowing its workers."""

import asyncio
import json
import logging
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import connect
from distributed.versions import VersionMismatchWarning

from rlverdict.common.errors import UserError
from rlverdict.common.files import typed_path
from rlverdict.engine.launchers.dask import software

_SECONDS_TO_CONNECT = 5
_SECONDS_BETWEEN_ROLL_CALLS = 1


class ClusterConnection:
    def __init__(self, scheduler: str | None, n_jobs: int, remark: Callable[[str], None]) -> None:
        self.software = software.installed()
        self.threads: dict[str, int] = {}
        """For each worker that has the right software."""
        self._remark, self._last_roll_call = remark, -float("inf")
        self._is_lost = self._was_deserted = False
        with ExitStack() as cleanup:
            _quieten_dask(cleanup)
            if scheduler is None:
                cluster = cleanup.enter_context(_local_cluster(n_jobs))
                self.client = Client(cluster, set_as_default=False)
            else:
                self.client = _join(_address(scheduler))
            cleanup.callback(self._disconnect)
            self.address = self.client.scheduler.address
            self._check_scheduler()
            self.call_the_roll()
            self._cleanup = cleanup.pop_all()

    def call_the_roll(self) -> None:
        """Notice workers that have come or gone, and refuse any with other software."""
        if time.monotonic() - self._last_roll_call < _SECONDS_BETWEEN_ROLL_CALLS:
            return
        present = self.client.nthreads()
        if new := [address for address in present if address not in self.threads]:
            for address, found in self.on_workers(software.installed, workers=new).items():
                if isinstance(found, OSError):  # it has left again
                    del present[address]
                else:
                    self.refuse_mismatch(f"worker at {address}", found)
        self.threads, self._last_roll_call = present, time.monotonic()
        if not present and not self._was_deserted:
            self._remark(f"Waiting for workers to join the Dask scheduler at {self.address}.")
        self._was_deserted = not present

    def on_workers(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return self.client.run(function, *args, on_error="return", **options)

    def refuse_mismatch(self, who: str, found: software.Software | Exception) -> None:
        if isinstance(found, Exception):
            problems = [f"it cannot import this rlverdict ({type(found).__name__}: {found})"]
        else:
            problems = software.differences(self.software, found)
        if problems:
            raise UserError(
                f"the Dask {who} has other software: {'; '.join(problems)}. "
                "Install the same versions everywhere, and restart it."
            )

    def is_alive(self) -> bool:
        if not self._is_lost:
            try:
                self.client.nthreads()
            except Exception:
                self._is_lost = True
        return not self._is_lost

    def lost(self) -> UserError:
        return UserError(
            f"lost the Dask scheduler at {self.address}. The work so far is stored; "
            "the same command goes on from here."
        )

    def close(self) -> None:
        self._cleanup.close()

    def _check_scheduler(self) -> None:
        """It unpickles tasks, but computes nothing."""
        try:
            found = self.client.run_on_scheduler(software.installed)
            found = {name: found[name] for name in ("Python", "rlverdict", "distributed")}
        except Exception as error:
            found = error
        self.refuse_mismatch(f"scheduler at {self.address}", found)

    def _disconnect(self) -> None:
        with suppress(OSError):
            self.client.close(timeout=_SECONDS_TO_CONNECT)


def _local_cluster(n_jobs: int) -> LocalCluster:
    """Its workers can live in this process, since they only host others. Throwaway TLS keys
    keep the machine's other users from running code on it."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=n_jobs,
        processes=False,
        host="127.0.0.1",
        security=True,
        memory_limit=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


def _address(scheduler: str) -> str:
    """Dask would wait for ever for a scheduler file that is not there."""
    file = typed_path(scheduler)
    if "://" in scheduler or not (file.suffix == ".json" or file.is_file()):
        return scheduler.strip()
    try:
        return json.loads(file.read_bytes())["address"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"scheduler: {file} is not the file of a running Dask scheduler. "
            f"Start one with: dask scheduler --scheduler-file {file}"
        ) from None


def _join(address: str) -> Client:
    async def knock() -> None:
        """A client that fails to start is slow and loud to discard."""
        options = Security().get_connection_args("client")
        comm = await connect(address, timeout=_SECONDS_TO_CONNECT, **options)
        comm.abort()

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop
            thread.submit(asyncio.run, knock()).result()
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except FileNotFoundError as error:
        problem = f"a TLS file in Dask's configuration is missing ({error})"
        raise UserError(f"scheduler: {problem}. Fix distributed.comm.tls there.") from None
    except OSError:
        cure = "Check the address, and that `dask scheduler` is running there."
        if address.startswith("tls://"):
            cure += " Check the certificates too."
        raise UserError(f"scheduler: no Dask scheduler answers at {address}. {cure}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        cure = "Give tcp://HOST:PORT, or tls://HOST:PORT with certificates in Dask's configuration."
        raise UserError(f"scheduler: cannot use {address} ({error}). {cure}") from None


def _quieten_dask(cleanup: ExitStack) -> None:
    """Whatever matters in its log comes back as an error of ours; a resumed run is a large task."""
    cleanup.enter_context(
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
    )
    for logger in map(logging.getLogger, ("distributed", "distributed.client")):
        cleanup.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
