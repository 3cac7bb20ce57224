"""Optimistic Q-learning (Jin, Allen-Zhu, Bubeck and Jordan 2018)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.arrays import extended
from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.optimism import (
    CountBonusSettings,
    OptimisticLearner,
    ValueBounds,
    count_bonus,
    step_size,
)
from rlverdict.jit.compiled import compiled

_FIRST_CAPACITY = 256


class OptQLSettings(CountBonusSettings):
    add_bonus_after_update: bool = False
    """Add the latest bonus to an average of plain targets, instead of averaging bonuses too."""


class OptQLMemory(NamedTuple):
    """A (stage, state) gets a row when it is first acted in. Row 0 stands for all the others."""

    row_of: NDArray[np.uint32]  # [H, state]
    n_rows: NDArray[np.int64]  # [1]
    visits: NDArray[np.float64]  # [row, action]
    q: NDArray[np.float64]
    upper: NDArray[np.float64]  # Q̄
    best_action: NDArray[np.int32]  # [row]
    values: NDArray[np.float64]  # [H + 1, state]
    bounds: ValueBounds
    gamma: float
    bonus_scale: float
    bonus_comes_after: bool


@compiled
def _act(memory: OptQLMemory, state: int, h: int, draw: float) -> int:
    return memory.best_action[memory.row_of[h, state]]


@compiled
def _learn(
    memory: OptQLMemory,
    state: int,
    action: int,
    reward: float,
    following: int,
    terminated: bool,
    h: int,
) -> bool:
    upper, cap = memory.upper, memory.bounds.cap[h]
    if memory.row_of[h, state] == 0:
        memory.row_of[h, state] = memory.n_rows[0]
        for untried in range(upper.shape[1]):
            upper[memory.n_rows[0], untried] = cap
        memory.n_rows[0] += 1
    row = memory.row_of[h, state]
    n = memory.visits[row, action] = memory.visits[row, action] + 1
    bonus = count_bonus(n, memory.bonus_scale, memory.bounds.span[h])
    future = 0.0 if terminated else memory.values[h + 1, following]
    target = reward + (0.0 if memory.bonus_comes_after else bonus) + memory.gamma * future
    alpha = step_size(n, len(memory.row_of))
    q = memory.q[row, action] = (1 - alpha) * memory.q[row, action] + alpha * target
    upper[row, action] = q + bonus if memory.bonus_comes_after else q
    best, best_action = -np.inf, 0
    for rival in range(upper.shape[1]):
        if upper[row, rival] > best:
            best, best_action = upper[row, rival], rival
    memory.best_action[row], memory.values[h, state] = best_action, min(cap, best)
    return memory.n_rows[0] == len(upper)


class OptQLAgent(OptimisticLearner):
    """Q-learning for each stage, from optimistic values: on the n-th visit to (h, s, a),
    Q ← (1−α)·Q + α·(r + b + γ·V_{h+1}(s′)) with α = (H+1)/(H+n).

    b = min(c/√n + span_h/n, span_h), where span_h is the width of the range of values at stage
    h. The paper's Hoeffding bonus is c·√(H³·ι/n) with ι a logarithm of the confidence level;
    this one is far smaller, so the paper's regret bound does not hold.

    The final policy is the training one, and so is still optimistic.
    """

    Settings = OptQLSettings
    _algorithm = Algorithm(_act, _learn)

    @property
    def Q(self) -> NDArray[np.float64]:
        """The optimistic values that the agent is greedy in, [stage, state, action]."""
        memory = self._memory
        is_visited = memory.row_of[..., None] > 0
        return np.where(is_visited, memory.upper[memory.row_of], memory.bounds.cap[:-1, None, None])

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        after = trial.suggest_categorical("add_bonus_after_update", [False, True])
        return {**super().sample_parameters(trial), "add_bonus_after_update": after}

    def _new_memory(self) -> OptQLMemory:
        bounds, shape = self._bounds(), (_FIRST_CAPACITY, self._n_actions)
        return OptQLMemory(
            row_of=np.zeros((self._n_stages, self._n_states), np.uint32),
            n_rows=np.ones(1, np.int64),
            visits=np.zeros(shape),
            q=np.zeros(shape),
            upper=np.zeros(shape),
            best_action=np.zeros(_FIRST_CAPACITY, np.int32),
            values=np.repeat(bounds.cap[:, None], self._n_states, axis=1),
            bounds=bounds,
            gamma=self.settings.gamma,
            bonus_scale=self.settings.bonus_scale_factor,
            bonus_comes_after=self.settings.add_bonus_after_update,
        )

    def _grown_memory(self) -> OptQLMemory:
        memory, names = self._memory, ("visits", "q", "upper", "best_action")
        rows = min(2 * len(memory.q), memory.row_of.size + 2)
        return memory._replace(**{name: extended(getattr(memory, name), rows) for name in names})

    def _derive_policy(self) -> Arrays:
        memory = self._memory
        return self._table_policy(memory.best_action[memory.row_of], memory.values[0])
