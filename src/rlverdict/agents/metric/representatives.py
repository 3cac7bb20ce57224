"""Planning on representative states, which RS-UCBVI and RS-KernelUCBVI have in common."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.compiled import compiled
from rlverdict.agents.compiled_learner import extended
from rlverdict.agents.empirical_model import (
    Backup,
    EmpiricalModel,
    empty_model,
    lacks_room,
    plan,
    planned,
)
from rlverdict.agents.metric.box import BoxLearner
from rlverdict.agents.optimism import CountBonusSettings
from rlverdict.common.errors import SettingError

Floats = NDArray[np.float64]

_FIRST_CAPACITY = 16
_NO_LIMIT = 2**31 - 1


class RepresentativeSettings(CountBonusSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""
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


class CoverMemory(NamedTuple):
    cover: Cover
    model: EmpiricalModel
    backup: Backup
    values: Floats  # [H + 1, representative]
    actions: NDArray[np.int32]  # [H, representative]
    rule: Any  # the constants of the agent's own `learn`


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


@compiled
def is_full(memory: CoverMemory) -> bool:
    """A step can add two representatives, and a link from each one that there is then."""
    most = min(memory.cover.n_points[0] + 2, memory.cover.max_count)
    return most > len(memory.cover.points) or lacks_room(memory.model, 0, most)


@compiled
def act(memory: CoverMemory, x: Floats, h: int, draw: float) -> int:
    cover = memory.cover
    index, _ = nearest(cover.points[: cover.n_points[0]], x, cover.scaling, cover.p)
    return memory.actions[h, index]


@compiled
def end_episode(memory: CoverMemory) -> float:
    plan(memory.model, memory.backup, memory.values, memory.actions)
    return float(memory.cover.n_points[0])


class RepresentativeLearner(BoxLearner):
    """UCBVI with pooled stages on a cover of the states seen, replanned after each episode.

    An untried pair leads nowhere and has the full bonus, and values are capped at the most that
    stage 0 can earn. The final policy is greedy in a plan with no bonus and no cap, in which an
    untried pair earns the least possible.
    """

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        scaling, d = self.settings.scaling, len(self._low)
        if scaling is None:
            scaling = self._sides() if self._is_bounded else np.ones(d)
        if len(scaling) != d:
            self.close()
            raise SettingError(("scaling",), f"give {d} numbers, one for each dimension.")
        self._scaling = np.array(scaling, np.float64)

    @property
    def representatives(self) -> Floats:
        """The states that stand for all others, [representative, dimension]."""
        return self.export_policy()["representatives"]

    def policy(self, observation: Any, h: int = 0) -> int:
        x, actions = self._state(observation), self._greedy_actions(h)
        index, _ = nearest(self.representatives, x, self._scaling, self.settings.lp_metric)
        return self._first_action + (int(actions[index]) if len(actions) else 0)

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        min_dist = trial.suggest_float("min_dist", 0.03, 0.3, log=True)
        return {**super().sample_parameters(trial), "min_dist": min_dist}

    def _memory_for(self, rule: Any, prior_weight: float, reward_free: bool) -> CoverMemory:
        settings, horizon, size = self.settings, self._n_stages, _FIRST_CAPACITY
        bounds = self._bounds(reward_free)
        cover = Cover(
            points=np.zeros((size, len(self._low))),
            n_points=np.zeros(1, np.int64),
            scaling=self._scaling,
            p=settings.lp_metric,
            min_dist=settings.min_dist,
            max_count=min(settings.max_repr or self._covering_number(), _NO_LIMIT),
        )
        backup = Backup(
            gamma=settings.gamma,
            cap=np.full(horizon + 1, bounds.cap[0]),
            prior_value=np.zeros(horizon + 1),
            prior_is_uniform=False,
            prior_weight=prior_weight,
            uses_bonus=True,
            untried_bonus=np.full(horizon + 1, bounds.span[0]),
        )
        model = empty_model(1, size, self._n_actions, spare=size)
        values, actions = np.zeros((horizon + 1, size)), np.zeros((horizon, size), np.int32)
        return CoverMemory(cover, model, backup, values, actions, rule)

    def _covering_number(self) -> int:
        d = len(self._low)
        logarithm = d * math.log(math.sqrt(d) / self.settings.min_dist)
        # Rounded first, so that (√2/0.1)² is 200 and not 201.
        return max(1, math.ceil(round(math.exp(min(logarithm, math.log(_NO_LIMIT))), 6)))

    def _grown_memory(self) -> CoverMemory:
        memory = self._memory
        cover, size = memory.cover, len(memory.cover.points)
        if cover.n_points[0] + 2 > size:
            size = max(size, min(2 * size, cover.max_count))
        return memory._replace(
            cover=cover._replace(points=extended(cover.points, size)),
            model=memory.model.grown(spare=size, n_states=size),
            values=extended(memory.values, size, axis=1),
            actions=extended(memory.actions, size, axis=1),
        )

    def _derive_policy(self) -> Arrays:
        memory = self._memory
        floor = self._bounds(getattr(self.settings, "reward_free", False)).floor
        actions, values = planned(memory.model, memory.backup.without_bonus(floor), self._n_stages)
        count = memory.cover.n_points[0]
        policy = self._table_policy(actions[:, :count], values[0, :count])
        return {**policy, "representatives": memory.cover.points[:count].copy()}
