"""How long runs took. Times differ from one launch to the next, so no result table holds any."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlverdict.engine.tabulate import Finished
from rlverdict.results.metadata import ResultMetadata
from rlverdict.store.records import Manifest

_READINGS = 11


def with_times(metadata: ResultMetadata, finished: Finished) -> ResultMetadata:
    by_cell: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
    by_agent: dict[str, dict[Path, float | None]] = defaultdict(dict)  # variants share their runs
    for run, outcome in finished:
        if stored := outcome.stored:
            by_cell[run.group.agent, run.group.env].append(stored.manifest)
            by_agent[run.group.agent][stored.path] = stored.manifest.compile_seconds
    agents = [
        agent.model_copy(update={"compile_seconds": _total(list(by_agent[agent.name].values()))})
        for agent in metadata.agents
    ]
    cells = [
        c.model_copy(update={"clock": clock_of(by_cell[c.agent, c.env])}) for c in metadata.cells
    ]
    return metadata.model_copy(update={"agents": agents, "cells": cells})


def clock_of(manifests: Sequence[Manifest]) -> dict[str, list[tuple[float, float]]]:
    """At each tenth of training, the mean seconds that the runs which got there had taken."""
    timed = [each for each in manifests if each.compile_seconds is not None and each.steps]
    runs = [np.array([(0, 0, 0), *m.clock, (m.steps, m.episodes, m.seconds)]) for m in timed]
    units = ("steps", "episodes")[: 1 + any("episodes" in (m.budget or ()) for m in timed)]
    clock = {}
    for column, unit in enumerate(units if runs else ()):
        grid = np.linspace(0, max(run[-1, column] for run in runs), _READINGS)
        times = [np.interp(grid, run[:, column], run[:, 2], right=np.nan) for run in runs]
        means = np.maximum.accumulate(np.nanmean(times, axis=0))
        clock[unit] = [
            (round(float(x), 1), float(f"{s:.4g}")) for x, s in zip(grid, means, strict=True)
        ]
    return clock


def _total(seconds: list[float | None]) -> float | None:
    return None if not seconds or None in seconds else sum(filter(None, seconds))
