import subprocess
import sys

import pytest

from tests.project import ROOT


@pytest.mark.slow
def test_killed_commands_of_every_kind_end_the_same():
    """In a process of its own, since it forks."""
    command = [sys.executable, "-m", "benchmarks.kills", "--quick", "--part=points"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Kills in merge | 8 |" in done.stdout and "| Kills in prune | 6 |" in done.stdout
