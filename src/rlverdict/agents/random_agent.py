"""The baseline that every learner should beat."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from rlverdict.agents.base import Agent, Arrays


class RandomAgent(Agent):
    """Samples the action space at every step and learns nothing."""

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self._actions = copy.deepcopy(self.env.action_space)

    def act(self, observation: Any, h: int) -> Any:
        return self.policy(observation, h)

    def policy(self, observation: Any, h: int = 0) -> Any:
        actions = self._actions
        if isinstance(actions, Discrete):
            return int(actions.start) + int(self.rng.random() * actions.n)
        # A space has a generator of its own, which evaluation would not reseed.
        actions.seed(int(self.rng.integers(2**31)))
        return actions.sample()

    def action_probabilities(self, h: int = 0) -> NDArray[np.float64] | None:
        states, actions = self.env.observation_space, self._actions
        if isinstance(states, Discrete) and isinstance(actions, Discrete):
            return np.full((states.n, actions.n), 1 / actions.n)
        return None

    def export_policy(self) -> Arrays:
        return {}

    def import_policy(self, arrays: Arrays) -> None:
        pass
