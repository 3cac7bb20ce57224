"""The `rlverdict` command in a process of its own."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.engine.study import wait_until

RLVERDICT = [sys.executable, "-m", "rlverdict"]


@contextmanager
def serving(folder, *arguments):
    """Yields the address once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with listening([*RLVERDICT, *arguments, f"--port={port}"], folder, port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def listening(command, folder, port):
    def is_up():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=folder) as server:
        try:
            wait_until(is_up, "the server answers")
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(server.pid).children(recursive=True):
                    child.kill()
            server.kill()
