"""What DQN and PQN share: a value for each whole action, and a falling chance of a random one."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

from rlverdict.agents.action_parts import DISCRETE_SPACES, MaskSettings
from rlverdict.agents.base import Arrays
from rlverdict.agents.deep.agent import DeepAgent


class EpsilonSettings(MaskSettings):
    exploration_fraction: float = Field(0.1, ge=0)
    """The share of the budget over which ε goes from its initial to its final value."""
    exploration_initial_eps: float = Field(1.0, ge=0, le=1)
    """ε, the chance of a random action, at the start."""
    exploration_final_eps: float = Field(0.05, ge=0, le=1)
    """ε after `exploration_fraction` of the budget."""


class EpsilonGreedy(DeepAgent):
    """A choice is an action's number. Each combination of an action's parts has a number."""

    action_spaces = DISCRETE_SPACES
    q_net: nn.Module
    _values_whole_actions = True
    _best_by_state: NDArray[np.float64] | None = None

    def to_action(self, choice: Any) -> Any:
        if self.first_action is not None:
            return self.first_action + int(choice)
        return self._action_parts.to_action(self._action_parts.combinations[int(choice)])

    @property
    def exploration_rate(self) -> float:
        first, last, span = self._epsilon_schedule()
        return first + min(1.0, self.history.spent(self._budget) / span) * (last - first)

    def action_probabilities(self, h: int = 0) -> NDArray[np.float64] | None:
        # Kept, because exact evaluation asks again at every stage.
        if self._best_by_state is None and (values := self._scores_by_state()) is not None:
            self._best_by_state = np.eye(self.n_actions)[values.argmax(axis=1)]
        return self._best_by_state

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        self._best_by_state = None

    def _epsilon_schedule(self) -> tuple[float, float, float]:
        """Its first and last values, and how much of the budget lies between them."""
        settings = self.settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if first == last or settings.exploration_fraction == 0:
            return last, last, math.inf
        return first, last, settings.exploration_fraction * self.budget.amount

    def _count_actions(self) -> None:
        actions = self.env.action_space
        self.first_action = int(actions.start) if isinstance(actions, Discrete) else None
        self.n_actions = len(self._action_parts.combinations)

    def _modules(self) -> nn.Module:
        return self.q_net

    _actor = _decider = _modules
