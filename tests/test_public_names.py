import importlib

import pytest

PUBLIC = ["", ".agents", ".envs", ".stats", ".collectors", ".testing"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_export_can_be_imported(name):
    module = importlib.import_module(f"rlverdict{name}")
    assert [export for export in module.__all__ if not hasattr(module, export)] == []
