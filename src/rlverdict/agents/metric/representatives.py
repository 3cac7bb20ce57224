"""Planning on representative states, which RS-UCBVI and RS-KernelUCBVI have in common."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.arrays import extended
from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.empirical_model import (
    Backup,
    EmpiricalModel,
    empty_model,
    lacks_room,
    plan,
    planned,
)
from rlverdict.agents.metric.box import BoxLearner
from rlverdict.agents.metric.cover import Cover, CoverSettings, empty_cover, nearest
from rlverdict.agents.optimism import CountBonusSettings
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]

_FIRST_CAPACITY = 16


class RepresentativeSettings(CoverSettings, CountBonusSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""


class CoverMemory(NamedTuple):
    cover: Cover
    model: EmpiricalModel
    backup: Backup
    values: Floats  # [H + 1, representative]
    actions: NDArray[np.int32]  # [H, representative]
    rule: Any  # the constants of the agent's own `learn`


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
        self._empty_cover = empty_cover(self._box, self.settings)

    @property
    def representatives(self) -> Floats:
        """The states that stand for all others, [representative, dimension]."""
        return self.export_policy()["representatives"]

    def policy(self, observation: Any, h: int = 0) -> int:
        x, actions = self._state(observation), self._greedy_actions(h)
        index, _ = nearest(self.representatives, x, self._empty_cover.scaling, self._empty_cover.p)
        return self._first_action + (int(actions[index]) if len(actions) else 0)

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        min_dist = trial.suggest_float("min_dist", 0.03, 0.3, log=True)
        return {**super().sample_parameters(trial), "min_dist": min_dist}

    def _memory_for(self, rule: Any, prior_weight: float, reward_free: bool) -> CoverMemory:
        settings, horizon, size = self.settings, self._n_stages, _FIRST_CAPACITY
        bounds = self._bounds(reward_free)
        cover = self._empty_cover.grown(size)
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

    def _grown_memory(self) -> CoverMemory:
        memory = self._memory
        cover, size = memory.cover, len(memory.cover.points)
        if cover.n_points[0] + 2 > size:
            size = max(size, min(2 * size, cover.max_count))
        return memory._replace(
            cover=cover.grown(size),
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
