"""Observations as rows of numbers, and running normalisation as Stable-Baselines3 does it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

_CLIP = 10.0
_EPSILON = 1e-8


class RunningMoments:
    """The mean and variance of all rows so far, merged batch by batch (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)
        self.count = 1e-4  # A faint prior, so that one row does not give a variance of 0.

    def update(self, rows: NDArray[Any]) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        batch_mean = rows.sum(axis=0, dtype=np.float64) / len(rows)
        batch_variance = np.square(rows - batch_mean).sum(axis=0) / len(rows)
        shift = batch_mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * batch_variance

    def scaled(self, values: NDArray[Any]) -> NDArray[Any]:
        return (values / np.sqrt(self.variance + _EPSILON)).clip(-_CLIP, _CLIP)


class ObservationFeatures:
    """Flattens observations; discrete parts become one-hot and are never normalised."""

    def __init__(self, space: spaces.Space, normalize: bool) -> None:
        self.space = space
        self.size = spaces.flatdim(space)
        self._from_box = _from_box(space)
        self.moments = RunningMoments((self.size,)) if normalize and self._from_box.any() else None

    def __call__(self, observations: Sequence[Any], learn: bool = False) -> NDArray[np.float32]:
        """[observation, feature]. The statistics move only with `learn`."""
        rows = self._flatten(observations)
        if self.moments is None:
            return rows
        if learn:
            self.moments.update(rows)
        normalised = self.moments.scaled(rows - self.moments.mean)
        return np.where(self._from_box, normalised, rows).astype(np.float32)

    def _flatten(self, observations: Sequence[Any]) -> NDArray[np.float32]:
        if not isinstance(self.space, spaces.Box):
            observations = [spaces.flatten(self.space, one) for one in observations]
        return np.array(observations, np.float32).reshape(len(observations), self.size)


def _from_box(space: spaces.Space) -> NDArray[np.bool_]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return np.concatenate([_from_box(part) for part in parts])
    return np.full(spaces.flatdim(space), isinstance(space, spaces.Box))


class RewardScaler:
    """Divides rewards by the running deviation of each environment's discounted sum of them."""

    def __init__(self, n_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.sums = np.zeros(n_envs)
        self.moments = RunningMoments(())

    def __call__(self, rewards: NDArray[Any], continued: NDArray[np.bool_]) -> NDArray[Any]:
        """Both are [step, environment]; `continued` is False on an episode's first step."""
        scaled = np.empty_like(rewards)
        for t, reward in enumerate(rewards):
            self.sums = self.gamma * self.sums * continued[t] + reward
            self.moments.update(self.sums)
            scaled[t] = self.moments.scaled(reward)
        return scaled
