"""Running a program so that nothing that it started outlives it, or us."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.engine.launchers import system
from rlverdict.engine.scripts.invocation import Invocation

OUTPUT = "output.log"

_SECONDS_TO_END = 2
_LAST_LINES, _LAST_BYTES = 12, 1500
# The pipe closes when this process ends, even if it was killed.
_KILL_WHEN_PIPE_CLOSES = ["/bin/sh", "-c", 'read -r group; read -r _; kill -s KILL -- "-$group"']


@contextmanager
def started(
    invocation: Invocation, out: Path, files_list: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """In `out`, with its output in `output.log` there."""
    with ExitStack() as stack:
        output = stack.enter_context((out / OUTPUT).open("wb"))
        try:
            process = subprocess.Popen(
                invocation.arguments,
                cwd=out,
                env=invocation.variables | {"RLVERDICT_FILES": str(files_list), "PWD": str(out)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise UserError(f"{invocation.arguments[0]} could not be started: {error}") from None
        if sys.platform != "win32":
            guard = subprocess.Popen(
                _KILL_WHEN_PIPE_CLOSES,
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                bufsize=0,
            )
            stack.enter_context(guard).stdin.write(b"%d\n" % process.pid)  # type: ignore[union-attr]
        stack.callback(_end, process)
        yield process


def end_of_output(out: Path) -> str:
    with (out / OUTPUT).open("rb") as file:
        file.seek(max(file.seek(0, 2) - _LAST_BYTES, 0))
        text = re.sub(r"\x1b\[[\d;]*\w", "", file.read().decode(errors="replace"))
    lines = [line for line in text.splitlines() if line.strip()][-_LAST_LINES:]
    return "\n".join(["The end of its output:", *lines]) if lines else "It printed nothing."


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        family = system.descendants(process.pid)  # some may have left its group
        process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
        finally:
            system.kill_all(family)
            process.kill()
    system.kill_group(process.pid)
    process.wait()
