"""Representative states: a set of points far apart, which grows with the states seen."""

import math
from typing import NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from rlverdict.agents.arrays import extended
from rlverdict.common.errors import SettingError
from rlverdict.common.model import FrozenModel
from rlverdict.envs.boxes import side_lengths
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]

_NO_LIMIT = 2**31 - 1


class CoverSettings(FrozenModel):
    lp_metric: float = Field(2.0, ge=1, allow_inf_nan=True)
    """p in the distance ‖(x − y)/scaling‖_p; `inf` is allowed."""
    scaling: tuple[PositiveFloat, ...] | None = None
    """One length for each dimension. By default the box's sides, or ones if it is unbounded."""
    min_dist: float = Field(0.1, ge=0)
    """A state farther than this from every representative becomes one."""
    max_repr: int | None = Field(1000, ge=1)
    """The most representatives. None means ⌈(√d/min_dist)^d⌉ in d dimensions."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max_repr is None and self.min_dist == 0:
            raise SettingError(("max_repr",), "give a number when min_dist is 0.")
        return self


class Cover(NamedTuple):
    """The first `n_points[0]` of `points` are the representatives."""

    points: Floats  # [capacity, d]
    n_points: NDArray[np.int64]
    scaling: Floats
    p: float
    min_dist: float
    max_count: int

    def grown(self, capacity: int) -> "Cover":
        """A copy with room for `capacity` points."""
        return self._replace(points=extended(self.points, capacity), n_points=self.n_points.copy())


def empty_cover(box: Box, settings: CoverSettings) -> Cover:
    """It has no room yet."""
    d = box.low.size
    scaling = side_lengths(box) if settings.scaling is None else settings.scaling
    if len(scaling) != d:
        raise SettingError(("scaling",), f"give {d} numbers, one for each dimension.")
    return Cover(
        points=np.zeros((0, d)),
        n_points=np.zeros(1, np.int64),
        scaling=np.array(scaling, np.float64),
        p=settings.lp_metric,
        min_dist=settings.min_dist,
        max_count=min(settings.max_repr or _covering_number(d, settings.min_dist), _NO_LIMIT),
    )


def _covering_number(d: int, min_dist: float) -> int:
    logarithm = d * math.log(math.sqrt(d) / min_dist)
    # Rounded first, so that (√2/0.1)² is 200 and not 201.
    return max(1, math.ceil(round(math.exp(min(logarithm, math.log(_NO_LIMIT))), 6)))


@compiled
def distance(x: Floats, y: Floats, scaling: Floats, p: float) -> float:
    total = 0.0
    if p == 2:
        for j in range(len(x)):
            total += ((x[j] - y[j]) / scaling[j]) ** 2
        return math.sqrt(total)
    largest = 0.0
    for j in range(len(x)):
        gap = abs(x[j] - y[j]) / scaling[j]
        total, largest = total + gap, max(largest, gap)
    if p == 1:
        return total
    if p == np.inf or largest == 0:
        return largest
    total = 0.0
    for j in range(len(x)):  # relative to the largest gap, so that a high power cannot underflow
        total += (abs(x[j] - y[j]) / scaling[j] / largest) ** p
    return largest * total ** (1 / p)


@compiled
def nearest(points: Floats, x: Floats, scaling: Floats, p: float) -> tuple[int, float]:
    """The index of the point nearest to `x` and its distance; (0, ∞) if there is none."""
    best, least = 0, np.inf
    for index in range(len(points)):
        gap = distance(x, points[index], scaling, p)
        if gap < least:
            best, least = index, gap
    return best, least


@compiled
def represent(cover: Cover, x: Floats) -> int:
    """The representative of `x`, which becomes one if it is far from all and there is room."""
    count = cover.n_points[0]
    index, gap = nearest(cover.points[:count], x, cover.scaling, cover.p)
    if gap <= cover.min_dist or count == cover.max_count:
        return index
    for j in range(len(x)):
        cover.points[count, j] = x[j]
    cover.n_points[0] += 1
    return count
