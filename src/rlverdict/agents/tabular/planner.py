"""Dynamic programming on a sparse model, for the agents that are given or can sample one."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rlverdict.agents.base import AgentSettings, Arrays
from rlverdict.agents.budget import Limit
from rlverdict.agents.greedy_agent import GreedyAgent
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import SettingError


class PlannerSettings(AgentSettings):
    gamma: float = Field(0.95, ge=0, le=1)
    """Discount per step; 1 needs a horizon."""
    epsilon: float = Field(1e-6, gt=0)
    """Without a horizon, stop once a sweep changes no value by more than this."""
    terminal: Literal["stop", "absorbing"] = "stop"
    """Whether a terminal state that leads to itself pays once, as in a rollout, or for ever."""

    @model_validator(mode="after")
    def _values_are_finite(self) -> Self:
        if self.horizon is None and self.gamma == 1:
            raise SettingError(("gamma",), "must be below 1 unless a horizon is given.")
        return self


class Outcomes(NamedTuple):
    """A model as one entry for each thing that can follow a `pair`, state · A + action."""

    pair: NDArray[Any]
    next_state: NDArray[Any]
    probability: NDArray[Any]
    reward: NDArray[Any]
    terminated: NDArray[Any]


class Planner(GreedyAgent):
    """Solves the model that `_outcomes` gives, once, and plays no episodes."""

    Settings = PlannerSettings
    plans_by_stage = True

    @property
    def Q(self) -> NDArray[np.float64]:
        """Optimal values, [state, action], or [stage, state, action] with a horizon."""
        return self._solution[0]

    @property
    def V(self) -> NDArray[np.float64]:
        """Optimal values, [state], or [stage, state] with a horizon."""
        return self.Q.max(axis=-1)

    def fit(self) -> dict[str, Any]:
        return self.fit_statistics()

    def partial_fit(self, fraction: float) -> dict[str, Any]:
        return self.fit()

    def advance(self, limit: Limit) -> None:
        self.fit()

    def fit_statistics(self) -> dict[str, Any]:
        precision = 0.0 if self.settings.horizon else self.settings.epsilon
        return {"n_iterations": self._solution[1], "precision": precision}

    def _outcomes(self) -> Outcomes:
        raise NotImplementedError

    @cached_property
    def _solution(self) -> tuple[NDArray[np.float64], int]:
        return solve(self._outcomes(), (self._n_states, self._n_actions), self.settings)

    def _derive_policy(self) -> Arrays:
        values = self.V[0] if self.settings.horizon else self.V
        return self._table_policy(self.Q.argmax(axis=-1), values)


def solve(
    model: Outcomes, shape: tuple[int, int], settings: PlannerSettings
) -> tuple[NDArray[np.float64], int]:
    """Q, from repeating Q ← R + γ·P·max Q, and the number of sweeps that it took."""
    n_pairs, n_actions = shape[0] * shape[1], shape[1]
    goes_on = ~model.terminated
    if settings.terminal == "absorbing":
        goes_on |= model.next_state == model.pair // n_actions
    reward = np.bincount(model.pair, model.probability * model.reward, n_pairs)
    if not np.isfinite(reward).all():
        raise Diverged("the model holds a reward that is not finite")
    weight = model.probability * goes_on

    def sweep(q: NDArray[np.float64]) -> NDArray[np.float64]:
        future = np.bincount(model.pair, weight * q.max(axis=1)[model.next_state], n_pairs)
        return (reward + settings.gamma * future).reshape(shape)

    q = np.zeros(shape)
    if settings.horizon:
        by_stage = np.empty((settings.horizon, *shape))
        for h in reversed(range(settings.horizon)):
            q = by_stage[h] = sweep(q)
        return by_stage, settings.horizon
    # The change shrinks by γ a sweep; the bound ends the loop where rounding keeps it from that.
    sweeps, change, bound = 0, np.inf, np.inf
    while min(change, bound) > settings.epsilon:
        previous, q = q, sweep(q)
        change = np.abs(q - previous).max()
        bound = bound * settings.gamma if sweeps else 2 * change
        sweeps += 1
    return q, sweeps
