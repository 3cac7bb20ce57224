"""One run as any reader finds it, and how a curve becomes a score."""

import math
from dataclasses import dataclass

import numpy as np

from rlverdict.config.source import Source

_MOST_LAST_EPISODES = 100


@dataclass(frozen=True)
class ImportedCurve:
    """Returns in the order of `step`. Several evaluation episodes may share a step."""

    step: np.ndarray
    value: np.ndarray
    length: np.ndarray | None = None
    episode: np.ndarray | None = None
    counts_steps: bool = True
    """False if the data counts only episodes, which `step` then holds."""
    averaged: bool = False
    """Each value is already a mean over recent training episodes."""


@dataclass(frozen=True)
class ImportedOutcome:
    status: str
    score: float = math.nan
    steps: int | None = None
    episodes: ImportedCurve | None = None
    evaluations: ImportedCurve | None = None
    basis: str = ""
    """How a curve gave the score, in words; empty where the data states the score."""
    points: int = 0
    """How many episodes or checkpoints that curve has."""


@dataclass(frozen=True)
class ImportedRun:
    agent: str
    env: str
    label: tuple[str, ...]
    """What tells it from the other runs of its agent and environment."""
    origin: str
    outcome: ImportedOutcome
    normalised: bool = False


def status_of(score: float) -> str:
    return "ok" if math.isfinite(score) else "diverged"


def outcome_of_curves(
    source: Source, episodes: ImportedCurve | None = None, evaluations: ImportedCurve | None = None
) -> ImportedOutcome:
    """Score a run by its last evaluation or else by its last training episodes."""
    episodes, evaluations = (c if c and len(c.value) else None for c in (episodes, evaluations))
    if evaluations and not (episodes and source.returns == "training"):
        curve, points = evaluations, len(np.unique(evaluations.step))
        last = curve.value[curve.step == curve.step[-1]]
        basis = "the mean return of its last evaluation, never its best"
    elif episodes:
        curve, points = episodes, len(episodes.value)
        count, basis = _last_episodes(episodes, source.last_episodes)
        last = curve.value[-count:]
    else:
        return ImportedOutcome("failed")
    with np.errstate(invalid="ignore", over="ignore"):
        score = float(last.mean())
    steps = int(curve.step[-1]) if curve.counts_steps and curve.step[-1] else None
    return ImportedOutcome(status_of(score), score, steps, episodes, evaluations, basis, points)


def _last_episodes(curve: ImportedCurve, wanted: int | None) -> tuple[int, str]:
    if curve.averaged:
        return 1, "the last logged running mean of its training returns, exploration included"
    if wanted is not None:
        return wanted, (
            f"the mean return of its last {wanted} training episodes (or of all, if it has "
            "fewer), exploration included"
        )
    return min(math.ceil(len(curve.value) / 10), _MOST_LAST_EPISODES), (
        f"the mean return of the last tenth of its training episodes ({_MOST_LAST_EPISODES} at "
        "most), exploration included"
    )
