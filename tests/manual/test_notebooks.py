import os

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

from tests.manual.reader import copy_project
from tests.project import ROOT

pytestmark = pytest.mark.slow

EXPECTED = {
    "01_first_comparison": "UCBVI is better than Random",
    "02_explore_a_result": "Runs:   20 trained",
    "03_your_own_agent": "'truncation and termination': 'passed'",
}
# Workers take seconds to start. One notebook keeps them, to show that its class reaches them.
WITH_WORKERS = "03_your_own_agent"
FIRST_CELL = """
from unittest.mock import patch
from rlverdict.engine.launchers.sequential import SequentialLauncher
from rlverdict.engine import scheduler
patch.stopall()
if not {with_workers}:
    patch.object(scheduler, "make_launcher", lambda *_, make=SequentialLauncher: make()).start()
%reset -f
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all, since imports are most of a notebook's time. Each starts with no variables."""
    folder = tmp_path_factory.mktemp("project")
    copy_project(folder)
    unset = ("MPLBACKEND", "KEDRO_LOGGING_CONFIG")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=folder / "notebooks", env=variables)
    yield manager
    run_sync(manager.shutdown_kernel)()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_cleanly_and_draws(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    first = FIRST_CELL.format(with_workers=path.stem == WITH_WORKERS)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(first))
    client = NotebookClient(notebook, km=kernel)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    texts = [[output.get("text", ""), *output.get("data", {}).values()] for output in outputs]
    assert any(EXPECTED[path.stem] in str(text) for parts in texts for text in parts)
