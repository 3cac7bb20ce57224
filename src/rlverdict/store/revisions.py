"""What stands for our own code in a run's key.

Each built-in has a revision, raised only when its results change, so a refactoring retrains
nothing. `revisions.json` also holds the digest of each file of the agents and environments as it
was released; one that differs from it has been edited in this checkout.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from rlverdict.store.code_digest import Sources

TABLE = Path(__file__).with_name("revisions.json")
LOOP = "rlverdict.agents.base"
"""Its revision is that of the training and scoring that all runs share."""

_FOLDERS_THAT_SHAPE_RUNS = ("agents", "envs", "fast", "jit")


@cache
def table() -> dict[str, Any]:
    return json.loads(TABLE.read_bytes())


def shapes_runs(module_name: str) -> bool:
    package, folder, *_ = f"{module_name}.".split(".")
    return package == "rlverdict" and folder in _FOLDERS_THAT_SHAPE_RUNS


def changes_to_built_ins(sources: Sources) -> dict[str, str]:
    """The revisions above 1 and the local edits that these sources depend on, by module."""
    built_ins, released = table()["built_ins"], table()["files"]
    revised = {
        name: f"revision {built_ins[name]['revision']}"
        for name in {LOOP, *sources.built_ins}
        if name in built_ins and built_ins[name]["revision"] > 1
    }
    return revised | {
        name: digest + revised.get(name, "")
        for name, digest in sources.digests.items()
        if shapes_runs(name) and digest != released.get(name)
    }
