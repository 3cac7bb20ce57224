"""Least-squares value iteration with a bonus (Jin, Yang, Wang and Jordan 2020)."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.arrays import at_least
from rlverdict.agents.base import Arrays, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Budget
from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.empirical_model import empty_model
from rlverdict.agents.linear.features import build_feature_map, feature_matrix
from rlverdict.agents.linear.least_squares import (
    LinearMemory,
    act,
    admit_state,
    end_episode,
    greedy_table,
    learn,
    solve,
)
from rlverdict.agents.linear.regression import inverse_gram, no_rows
from rlverdict.agents.optimism import OptimisticLearner, OptimisticSettings

Floats = NDArray[np.float64]


class LSVIUCBSettings(OptimisticSettings):
    horizon: int = Field(..., ge=1)
    """Steps in an episode."""
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""
    feature_map_fn: str | Callable[..., Any]
    """Called with the environment, it gives an object with `shape` and `map(observation, action)`.
    A dotted name will do."""
    feature_map_kwargs: dict[str, Any] | None = None
    """Further arguments of feature_map_fn."""
    reg_factor: float = Field(0.1, gt=0)
    """λ, the ridge penalty."""


class LSVIUCBAgent(OptimisticLearner):
    """Fits Q_h = φ·w_h by ridge regression after each episode, and plays greedily in Q_h + β.

    With u = φᵀΛ⁻¹φ, β = c·√u + span·u, where span is the width of the range of values. The
    paper's bonus is c·d·H·√(ι·u) with ι a logarithm of the confidence level, and it keeps data
    and Λ for each stage, whereas here the stages share them; its regret bound does not hold.
    With c = 0 there is no bonus and the agent plays uniformly at random. The final policy is
    greedy in weights solved without the bonus.

    An episode costs O(H·(N·A·k + d²)) for N distinct observations and k non-zero features. That
    levels off on finitely many states, and grows in line with the steps taken on continuous ones.
    """

    Settings = LSVIUCBSettings
    observation_spaces = (gym.Space,)
    default_budget = Budget(episodes=100)
    _algorithm = Algorithm(act, learn, end_episode)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        self._acts_at_random = settings.bonus_scale_factor == 0
        self._state_by_bytes: dict[bytes, int] = {}
        if not self.env.observation_space.is_np_flattenable:
            raise UnsupportedEnvironment("LSVIUCBAgent needs observations of a fixed size.")
        self.feature_map = build_feature_map(
            settings.feature_map_fn, self.env, settings.feature_map_kwargs or {}
        )

    @property
    def name(self) -> str:
        return "LSVI-Random-Expl" if self._acts_at_random else "LSVI-UCB"

    def policy(self, observation: Any, h: int = 0) -> int:
        if self._n_states:
            return super().policy(observation, h)
        weights = self.export_policy()["weights"][self._stage(h, self._n_stages)]
        return self._first_action + int((self._features(observation) * weights).sum(1).argmax())

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        reg_factor = trial.suggest_float("reg_factor", 1e-3, 10, log=True)
        return {**super().sample_parameters(trial), "reg_factor": reg_factor}

    def _features(self, observation: Any) -> Floats:
        actions = range(self._first_action, self._first_action + self._n_actions)
        return feature_matrix(self.feature_map, observation, actions)

    def _state(self, observation: Any) -> int:
        """Outside a Discrete space, an observation not met before is added to the memory."""
        if self._n_states:
            return super()._state(observation)
        key = np.asarray(gym.spaces.flatten(self.env.observation_space, observation)).tobytes()
        if key not in self._state_by_bytes:
            self._memory = self._with_state(self._memory, observation)
            self._state_by_bytes[key] = len(self._state_by_bytes)
        return self._state_by_bytes[key]

    def _with_state(self, memory: LinearMemory, observation: Any) -> LinearMemory:
        count, n_actions = int(memory.n_states[0]), self._n_actions
        features = memory.features.with_rows(count * n_actions, self._features(observation))
        memory = memory._replace(features=features)
        if count == len(memory.values):
            values = at_least(memory.values, count + 1)
            memory = memory._replace(
                values=values,
                uncertainty=at_least(memory.uncertainty, len(values) * n_actions),
                model=memory.model.grown(n_states=len(values)),
            )
        admit_state(memory)
        return memory

    def _new_memory(self) -> LinearMemory:
        settings, (d,), size = self.settings, self.feature_map.shape, self._n_states or 1
        memory = LinearMemory(
            n_states=np.zeros(1, np.int64),
            features=no_rows(),
            uncertainty=np.zeros(size * self._n_actions),
            gram=inverse_gram(d, settings.reg_factor),
            model=empty_model(1, size, self._n_actions),
            weights=np.zeros((self._n_stages, d)),
            values=np.zeros(size),
            targets=np.zeros(d),
            bounds=self._bounds(),
            gamma=settings.gamma,
            bonus_scale=settings.bonus_scale_factor,
        )
        for state in range(self._n_states):
            memory = self._with_state(memory, self._first_state + state)
        return memory

    def _grown_memory(self) -> LinearMemory:
        return self._memory._replace(model=self._memory.model.grown())

    def _derive_policy(self) -> Arrays:
        memory = self._memory
        weights = np.zeros_like(memory.weights)
        solve(memory, False, weights)
        if not self._n_states:
            return {"weights": weights}
        actions = np.zeros((self._n_stages, self._n_states), np.int32)
        greedy_table(memory, weights, actions)
        return {**self._table_policy(actions, memory.values), "weights": weights}
