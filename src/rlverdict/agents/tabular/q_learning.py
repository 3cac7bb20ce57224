"""Tabular Q-learning (Watkins 1989)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.base import AgentSettings, Arrays, Trial
from rlverdict.agents.compiled_learner import Algorithm, CompiledLearner
from rlverdict.jit.compiled import compiled


class QLearningSettings(AgentSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step."""
    learning_rate: float = Field(0.1, gt=0, le=1)
    """The share of the error that one update removes."""
    epsilon: float = Field(0.1, ge=0, le=1)
    """The chance of a uniformly random action while training."""
    initial_value: float = 0.0
    """Where Q starts. A high value makes the agent try everything."""


class QTable(NamedTuple):
    q: NDArray[np.float64]  # [state, action]
    gamma: float
    learning_rate: float
    epsilon: float


@compiled
def _largest(values: NDArray[np.float64]) -> float:
    largest = values[0]
    for value in values:
        largest = max(largest, value)
    return largest


@compiled
def _act(table: QTable, state: int, h: int, draw: float) -> int:
    """Given the side of epsilon on which it falls, the draw is still uniform, and is used again."""
    q, epsilon = table.q[state], table.epsilon
    if draw < epsilon:
        return min(int(draw / epsilon * len(q)), len(q) - 1)
    best, n_ties = _largest(q), 0
    for value in q:
        n_ties += value == best
    ties_to_skip = min(int((draw - epsilon) / (1 - epsilon) * n_ties), n_ties - 1)
    for action in range(len(q)):
        ties_to_skip -= q[action] == best
        if ties_to_skip < 0:
            return action
    return 0


@compiled
def _learn(
    table: QTable, state: int, action: int, reward: float, following: int, terminated: bool, h: int
) -> bool:
    future = 0.0 if terminated else _largest(table.q[following])
    error = reward + table.gamma * future - table.q[state, action]
    table.q[state, action] += table.learning_rate * error
    return False


class QLearningAgent(CompiledLearner):
    """Epsilon-greedy, with Q(s, a) ← Q(s, a) + α·(r + γ·max Q(s′, ·) − Q(s, a)).

    The next value is 0 after termination, and counts after a time limit or the horizon. Ties are
    broken at random in training, so that the agent explores before it has met a reward; the
    final policy is greedy, takes the lowest action on a tie, and ignores the stage.
    """

    Settings = QLearningSettings
    _algorithm = Algorithm(_act, _learn)
    _acts_at_random = True

    @property
    def Q(self) -> NDArray[np.float64]:
        """The values learnt, [state, action]."""
        return self._memory.q

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 1.0, log=True),
            "epsilon": trial.suggest_float("epsilon", 0.01, 0.5, log=True),
        }

    def _new_memory(self) -> QTable:
        settings = self.settings
        q = np.full((self._n_states, self._n_actions), settings.initial_value)
        return QTable(q, settings.gamma, settings.learning_rate, settings.epsilon)

    def _derive_policy(self) -> Arrays:
        return self._table_policy(self.Q.argmax(axis=1), self.Q.max(axis=1))
