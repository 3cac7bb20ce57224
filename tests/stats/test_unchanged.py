"""A study that asks for nothing new keeps the numbers and verdicts of release 1.

`python -m tests.stats.test_unchanged`, with release 1 on the path, wrote `release_1.json.gz`.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rlverdict.stats import analyse
from rlverdict.stats.sequential import decide_sequentially
from tests.stats.frames import frame, quick

FILE = Path(__file__).with_name("release_1.json.gz")
STUDIES = {
    "one task": (1, {"margin": 1, "min_gap": 0.5}),
    "suite": (5, {"bounds": [-20, 20], "floor": -3}),
    "costs": (2, {"lower_is_better": True, "test": "permutation", "baseline": "g[x=0]"}),
    "shared": (2, {"shared_runs": True, "test": "mann_whitney"}),
    "paired": (1, {"paired": True}),
    "auto": (1, {"looks": 2}),
    "auto on a suite": (2, {"looks": 2}),
}


def tables(name):
    n_tasks, values = STUDIES[name]
    runs = np.sin(np.arange(3 * n_tasks * 10) ** 2).reshape(3, n_tasks, 10)
    runs[2, 0, 3] = np.nan
    agents = {f"g[x={k}]": dict(zip("vwxyz", runs[k] + 0.7 * k, strict=False)) for k in range(3)}
    scores, settings = frame(**agents), quick(**values)
    state = decide_sequentially(scores, settings, normalised=True) if "auto" in name else None
    found = analyse(scores, settings, normalised=True, sequential=state)
    return {"summary": found.summary, "pairs": found.pairs, "profiles": found.profiles}


@pytest.mark.parametrize("name", STUDIES)
def test_every_number_and_verdict_stays(name):
    stored = json.loads(gzip.decompress(FILE.read_bytes()))[name]
    for key, table in tables(name).items():
        expected = pd.DataFrame(stored[key])
        found = table.iloc[:, : expected.shape[1]]
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9)


if __name__ == "__main__":
    every = {s: {key: t.to_dict("list") for key, t in tables(s).items()} for s in STUDIES}
    FILE.write_bytes(gzip.compress(json.dumps(every).encode(), mtime=0))
