"""A real `dask scheduler` and real `dask worker`s on loopback, barred from the client's folder."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.engine.study import wait_until

# Every Python process of the cluster runs this as it starts.
_BARRIER = """
import os, sys

def _bar(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.remove"):
        if "{forbidden}" in str(arguments[0]):
            raise PermissionError(f"this machine cannot see {{arguments[0]}}")

sys.addaudithook(_bar)
"""
CLIENTS_FOLDER = "only-the-client-sees-this"


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.workers = folder, [], []
        self.journal, self.fault_file = folder / "journal", folder / "fault"
        self.file = folder / "scheduler.json"
        (folder / "site").mkdir()
        (folder / "site" / "sitecustomize.py").write_text(_BARRIER.format(forbidden=CLIENTS_FOLDER))
        self.fault_file.touch()
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", self.file)
        wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"), "it listens")
        self.address = json.loads(self.file.read_text())["address"]

    def add_worker(self, *options, threads=1, first_on_path=None):
        arguments = [self.address, "--nthreads", threads, "--local-directory", self.folder]
        self.workers.append(self._start("worker", *arguments, *options, path=first_on_path))
        return self.workers[-1]

    def wait_for_workers(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == len(self.workers), "the workers are in")

    def kill(self, process):
        """As when its machine is switched off."""
        with suppress(psutil.NoSuchProcess):
            for member in [psutil.Process(process.pid), *self.family(process)]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()
        self.processes.remove(process)
        self.workers = [worker for worker in self.workers if worker is not process]

    def family(self, process):
        return psutil.Process(process.pid).children(recursive=True)

    def close(self):
        for process in self.processes[::-1]:
            self.kill(process)

    def _start(self, command, *arguments, path=None):
        search = [path, self.folder / "site", os.environ.get("PYTHONPATH")]
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, search))),
            "TOY_JOURNAL": str(self.journal),
            "TOY_FAULT_FILE": str(self.fault_file),
        }
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (self.folder / "log").open("a") as log:
            self.processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", "dask", command, *map(str, arguments), *loopback],
                    cwd=self.folder,
                    env=env,
                    stdout=log,
                    stderr=log,
                )
            )
        return self.processes[-1]
