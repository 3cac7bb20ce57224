import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.reader import copy_project
from tests.project import ROOT

EXPECTED = {
    "01_first_comparison": "UCBVI is better than Random",
    "02_explore_a_result": "Runs:   20 trained",
    "03_your_own_agent": "'truncation and termination': 'passed'",
}
# Workers take seconds to start. The last notebook keeps them, to show that its class reaches them.
WITHOUT_WORKERS = """
from rlverdict.experiment.launchers.sequential import SequentialLauncher
from rlverdict.experiment.options import RunOptions
RunOptions.make_launcher = lambda *_: SequentialLauncher()
"""


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_cleanly_and_draws(path, tmp_path, monkeypatch):
    copy_project(tmp_path)
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    if path.stem != "03_your_own_agent":
        notebook.cells.insert(0, nbformat.v4.new_code_cell(WITHOUT_WORKERS))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    texts = [[output.get("text", ""), *output.get("data", {}).values()] for output in outputs]
    assert any(EXPECTED[path.stem] in str(text) for parts in texts for text in parts)
