import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and threaded linear algebra on busy cores is a hundred times slower.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["MPLBACKEND"] = "Agg"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def refdata():
    """Published results and reference values, which are not ours to ship."""
    folder = Path(os.environ.get("RLVERDICT_REFDATA", ROOT.parent / "shared" / "refdata"))
    if not folder.is_dir():
        pytest.skip("no reference data here; set RLVERDICT_REFDATA to its folder")
    return folder


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """Drawing is most of a small run's time, so it is left out unless a test is marked `drawn`."""
    from tests.project import Project

    if request.node.get_closest_marker("drawn") is None:
        monkeypatch.setattr("rlverdict.report.plan_charts", lambda result, analysis: [])
    return Project(tmp_path)
