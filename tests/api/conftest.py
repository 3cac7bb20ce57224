import pytest
from matplotlib import pyplot

from rlverdict import set_global_seed


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    set_global_seed(None)
    pyplot.close("all")
