import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.project import ROOT

EXPECTED = {
    "01_first_comparison": "UCBVI is better than Random",
    "02_explore_a_result": "Runs:   20 trained",
    "03_your_own_agent": "'truncation and termination': 'passed'",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_cleanly_and_draws(path, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    texts = [[output.get("text", ""), *output.get("data", {}).values()] for output in outputs]
    assert any(EXPECTED[path.stem] in str(text) for parts in texts for text in parts)
