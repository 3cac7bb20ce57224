"""One run as any reader finds it, and how a curve becomes a score."""

import math
from dataclasses import dataclass, field

import numpy as np

from rlverdict.config.source import Source
from rlverdict.importers.vocabulary import RUNNING_MEANS, folded


@dataclass(frozen=True)
class ImportedCurve:
    """Returns in the order of `step`. Several evaluation episodes may share a step."""

    step: np.ndarray
    value: np.ndarray
    length: np.ndarray | float = math.nan
    episode: np.ndarray | None = None
    tag: str = ""
    counts_steps: bool = True  # Otherwise `step` holds episodes.


@dataclass
class ImportedRun:
    status: str
    score: float = math.nan
    steps: int | None = None
    tag: str = ""  # The column or scalar that held the score.
    curves: dict[str, ImportedCurve] = field(default_factory=dict)  # training and evaluation
    kind: str = ""  # Which curve gave the score; empty where the data states the score.
    basis: str = ""  # How it did so, in words.
    points: int = 0  # How many episodes or checkpoints it has.
    n_scored: int = 0  # How many of the curve's last values make the score.
    agent: str = ""
    env: str = ""
    label: tuple[str, ...] = ()  # What tells it from the other runs of its agent and environment.
    labelled: bool = True  # Otherwise its label is only the rank of its score.
    origin: str = ""
    normalised: bool = False
    spread: str = ""  # A column of standard deviations, where nothing says that this is one run.
    config: dict[str, str] = field(default_factory=dict)
    extra: dict[str, float] = field(default_factory=dict)


def make_curve(arrays: dict[str, np.ndarray], kind: str, tag: str) -> ImportedCurve:
    """From the arrays score and, as far as the data has them, step, episode and length."""
    if "step" in arrays:
        order = np.argsort(arrays["step"], kind="stable")
        arrays = {key: array[order] for key, array in arrays.items()}
    value, length, episode = arrays["score"], arrays.get("length", np.nan), arrays.get("episode")
    episode = None if episode is None or np.isnan(episode).any() else episode
    if "step" in arrays:
        return ImportedCurve(arrays["step"], value, length, episode, tag)
    count = np.arange(len(value)) if episode is None else episode
    if kind == "evaluation":
        gaps = np.diff(count)
        if gaps.size and gaps.min() > 0 and np.median(gaps) > 1:  # Every so many episodes.
            return ImportedCurve(count, value, length, None, tag, counts_steps=False)
        return ImportedCurve(np.zeros(len(value)), value, length, count, tag)
    if np.all(length >= 0) and np.sum(length) < 2**53:
        return ImportedCurve(np.cumsum(length), value, length, count, tag)
    return ImportedCurve(count + (count[:1] == 0).sum(), value, length, count, tag, False)


def run_of_curves(source: Source, curves: dict[str, ImportedCurve]) -> ImportedRun:
    """Score a run by its last evaluation or else by its last training episodes."""
    if not (curves := {kind: curve for kind, curve in curves.items() if len(curve.value)}):
        return ImportedRun("failed")
    kind = source.returns if source.returns in curves else min(curves)
    curve, points = curves[kind], len(curves[kind].value)
    if kind == "evaluation":
        count, points = int((curve.step == curve.step[-1]).sum()), len(np.unique(curve.step))
        basis = "the mean return of its last evaluation, never its best"
    elif folded(curve.tag) in RUNNING_MEANS:
        count, basis = 1, "the last logged running mean of its training returns"
    elif count := source.last_episodes or 0:
        basis = f"the mean return of its last {count} training episodes (or all, if it has fewer)"
    else:
        count = source.episodes_scored(points)
        basis = "the mean return of the last tenth of its training episodes (100 at most)"
    basis += ", exploration included" * (kind == "training")
    with np.errstate(invalid="ignore", over="ignore"):
        score = float(curve.value[-count:].mean())
    steps = int(curve.step[-1]) if curve.counts_steps and curve.step[-1] else None
    status = "ok" if math.isfinite(score) else "diverged"
    return ImportedRun(status, score, steps, curve.tag, curves, kind, basis, points, count)
