import pytest
from matplotlib import pyplot

from rlverdict import set_global_seed
from tests.project import ROOT


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Kedro looks for this in the current folder when it is first imported, and never again.
    monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(ROOT / "conf" / "logging.yml"))
    yield
    set_global_seed(None)
    pyplot.close("all")
