"""Whether two copies of the same work have the same result. Times and paths play no part."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlverdict.store.records import Manifest, Scores, read_record
from rlverdict.store.run_tables import EPISODES, read_columns


def training_difference(a: Path, of_a: Manifest, b: Path, of_b: Manifest) -> str | None:
    """Pickled policies are passed over, since equal objects can have different pickles."""
    if (of_a.steps, of_a.episodes) != (of_b.steps, of_b.episodes):
        return "they trained for different lengths"
    episodes = read_columns(a / EPISODES), read_columns(b / EPISODES)
    if not _are_equal(*episodes, names=("step", "return")):
        return "their training episodes differ"
    files = [m.policies[-1].file for m in (of_a, of_b) if m.policies]
    if files and all(file.endswith(".npz") for file in files):
        with np.load(a / files[0]) as first, np.load(b / files[1]) as second:
            if sorted(first) != sorted(second) or not _are_equal(first, second, names=first):
                return "their final policies differ"
    return None


def scoring_difference(a: Path, b: Path) -> str | None:
    first, second = read_record(Scores, a), read_record(Scores, b)
    assert first and second
    played = [
        repr([(p.returns, sorted(p.info.items())) for p in s.policies]) for s in (first, second)
    ]
    if repr(first.score) != repr(second.score):
        return f"their scores are {first.score!r} and {second.score!r}"
    return None if played[0] == played[1] else "their evaluations differ"


def trials_in(journal: Path) -> dict[Any, Any]:
    """What each trial and finalist of a study tried and scored. A last line may be torn."""
    trials, finalists = [], {}
    for line in _lines(journal):
        if "params" in line:
            trials.append([line.get(key) for key in ("state", "params", "value", "values")])
        for name, value in line.get("user_attr", {}).items():
            if isinstance(value, dict) and "training_seconds" in value:
                finalists[name] = value["score"]
    return {key: repr(value) for key, value in (*enumerate(trials), *finalists.items())}


def _lines(journal: Path) -> Iterator[dict[str, Any]]:
    return map(json.loads, journal.read_bytes().split(b"\n")[:-1])


def _are_equal(a: Mapping[str, Any], b: Mapping[str, Any], names: Any) -> bool:
    return all(a[n].shape == b[n].shape and a[n].tobytes() == b[n].tobytes() for n in names)
