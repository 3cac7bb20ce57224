"""Writes `fast/digests.json` again.

    python -m tests.agents.digests

This declares that each fast path does what the functions that it replaces now do. So run it only
after making the same change under `fast/`, or after an edit that changes no result.
"""

import importlib
import json

from rlverdict.fast.choice import FAST_PATHS
from rlverdict.fast.envs.matching import ENVIRONMENTS
from rlverdict.fast.replaced import DIGESTS, FastPath, digest_of


def replaced_functions():
    values = [
        v for name in FAST_PATHS.values() for v in vars(importlib.import_module(name)).values()
    ]
    paths = [*ENVIRONMENTS.values(), *(value for value in values if isinstance(value, FastPath))]
    return sorted({function for path in paths for function in path.functions})


def current_digests():
    return {f.key: digest_of(getattr(f.home(), f.name)) for f in replaced_functions()}


if __name__ == "__main__":
    digests = current_digests()
    assert all(digests.values()), [key for key, digest in digests.items() if not digest]
    DIGESTS.write_text(json.dumps(digests, indent=2) + "\n", encoding="utf-8", newline="\n")
