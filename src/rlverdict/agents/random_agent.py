"""The baseline that every learner should beat."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from rlverdict.agents.action_parts import DISCRETE_SPACES, ActionParts, MaskSettings, masked
from rlverdict.agents.backend import warn_once
from rlverdict.agents.base import Agent, Arrays
from rlverdict.common.arguments import parameters_of


class RandomAgent(Agent):
    """Samples the action space at every step and learns nothing."""

    Settings = MaskSettings

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self._actions = copy.deepcopy(self.env.action_space)

    def act(self, observation: Any, h: int) -> Any:
        if self.env.action_mask is None or not self._takes_masks:
            return self.policy(observation, h)
        return self.policy(observation, h, action_mask=self.env.action_mask)

    def policy(self, observation: Any, h: int = 0, action_mask: Any = None) -> Any:
        actions = self._actions
        if action_mask is not None and (parts := self._parts_to_mask):
            # The best of random scores is a uniform choice among those allowed.
            scores = masked(self.rng.random(parts.n_entries), parts.usable(action_mask))
            return parts.to_action(scores[parts.entries].argmax(axis=1))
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

    @cached_property
    def _takes_masks(self) -> bool:
        """A subclass's `policy` may not."""
        return "action_mask" in parameters_of(self.policy)[0]

    @cached_property
    def _parts_to_mask(self) -> ActionParts | None:
        if not getattr(self.settings, "use_action_mask", True):  # A subclass may have its own.
            return None
        if isinstance(self._actions, DISCRETE_SPACES):
            return ActionParts(self._actions)
        kind = type(self._actions).__name__
        warn_once(self, [f"{type(self).__name__} ignores action masks on a {kind} action space."])
        return None
