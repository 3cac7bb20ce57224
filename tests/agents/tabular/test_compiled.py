import os
import subprocess
import sys

import numba
import pytest

from rlverdict.agents import Limit, OptQLAgent
from rlverdict.envs import Chain
from rlverdict.jit.compiled import compiled

CALLEE = """
from rlverdict.jit.compiled import compiled
from constants import OFFSET

@compiled
def shifted(x):
    return x {} OFFSET
"""
CALLER = """
from rlverdict.jit.compiled import compiled
from callee import shifted

def doubling(inner):
    @compiled
    def doubled(x):
        return 2 * inner(x)
    return doubled

function = doubling(shifted)
"""
# Forgetting the modules stands in for a new process, which would cost a second each time.
LAUNCH = """
import importlib, sys
def launch():
    for name in ("caller", "callee", "constants"):
        sys.modules.pop(name, None)
    function = importlib.import_module("caller").function
    print(function(10), "loaded" if function.stats.cache_hits else "compiled")
"""


def run(code, folder, **variables):
    environment = {**os.environ, **variables}
    if variables:
        environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-B", "-c", code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format("+"))
    (tmp_path / "constants.py").write_text("OFFSET = 1")
    return tmp_path


def test_edits_elsewhere_and_damaged_entries_are_compiled_again(project):
    script = f"""{LAUNCH}
from pathlib import Path
launch(); launch()
Path("callee.py").write_text({CALLEE.format("-")!r}); launch()
Path("constants.py").write_text("OFFSET = 2"); launch()
for entry in Path("__pycache__").glob("*.nb?"):
    entry.write_bytes(b"")
launch(); launch()
"""
    assert run(script, project, XDG_CACHE_HOME=str(project / "user")) == [
        *("22 compiled", "22 loaded", "18 compiled", "16 compiled", "16 compiled", "16 loaded")
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder as Linux does")
def test_a_package_folder_that_cannot_be_written(project):
    (project / "__pycache__").touch()  # unlike permissions, a file in the way also stops root
    script = f"""{LAUNCH}
import os, warnings
launch(); launch()
os.environ["XDG_CACHE_HOME"] = "__pycache__"
with warnings.catch_warnings(record=True) as caught:
    launch(); launch()
print(*("NUMBA_CACHE_DIR" in str(warning.message) for warning in caught))
"""
    lines = run(script, project, XDG_CACHE_HOME=str(project / "user"))
    assert lines == ["22 compiled", "22 loaded", "22 compiled", "22 compiled", "True"]


def successor(x):
    return x + 1


@pytest.mark.filterwarnings("ignore:Compiled code cannot be kept")
@pytest.mark.parametrize(
    "gone",
    [
        None,
        "numba.core.caching.NullCache",
        "numba.core.caching.CompileResultCacheImpl",
        "numba.core.caching.CompileResultCacheImpl.reduce",
        "numba.core.caching.CompileResultCacheImpl.rebuild",
    ],
)
def test_a_change_inside_numba_only_costs_a_compilation(monkeypatch, tmp_path, gone):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.delitem(sys.modules, "rlverdict.jit.code_cache")
    if gone:
        monkeypatch.delattr(gone)
    first, second = compiled(successor), compiled(successor)
    assert first(1) == second(1) == 2
    assert len(second.stats.cache_hits) == (gone is None)


def test_a_second_process_compiles_nothing(tmp_path):
    for records in (None, []):
        agent = OptQLAgent(Chain())
        agent.history.step_records = records
        agent.advance(Limit(episodes=1))
    script = """
from numba.core import event
from rlverdict.agents import OptQLAgent
from rlverdict.envs import Chain
from rlverdict.fast.table_loop import loop_of
with event.install_recorder("numba:compile") as compilations:
    for records in (None, []):
        agent = OptQLAgent(Chain(), n_episodes=1)
        agent.history.step_records = records
        agent.fit()
print(len(compilations.buffer), len(loop_of(OptQLAgent._algorithm).stats.cache_hits))
"""
    assert run(script, tmp_path) == ["0 1"]
