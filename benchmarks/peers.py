"""Virtual environments for the libraries we are measured against, whose pins clash with ours."""

import json
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

PEERS = Path(__file__).resolve().parents[1] / ".peers"


def peer_python(name: str, *installs: Sequence[str]) -> Path:
    """The interpreter of `.peers/<name>`, built with one `pip install` for each of `installs`.

    For example `peer_python("rlberry", ["--no-deps", "rlberry"], ["numpy", "pandas"])`.
    The environment is reused until the arguments change.
    """
    folder = PEERS / name
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    # Written last, so an interrupted build starts again.
    receipt, wanted = folder / "installed.json", json.dumps([list(each) for each in installs])
    PEERS.mkdir(exist_ok=True)
    with FileLock(PEERS / f"{name}.lock"):
        if receipt.exists() and receipt.read_text() == wanted and python.exists():
            return python
        print(f"Installing {name} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True, symlinks=sys.platform != "win32")
        for arguments in installs:
            pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, *arguments], check=True, stdout=sys.stderr)
        receipt.write_text(wanted)
    return python
