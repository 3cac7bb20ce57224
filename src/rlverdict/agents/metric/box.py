"""Observations in a Box, as compiled code takes them."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlverdict.agents.optimism import OptimisticLearner
from rlverdict.common.errors import UserError


class BoxLearner(OptimisticLearner):
    """A state is the observation as a flat vector of float64."""

    observation_spaces = (Box,)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        box: Any = self.env.observation_space
        self._low, self._high = (np.array(end, np.float64).ravel() for end in (box.low, box.high))
        # Some environments write the largest float for "no bound".
        self._is_bounded = bool(np.abs([self._low, self._high]).max() < np.finfo(np.float32).max)

    def _sides(self) -> NDArray[np.float64]:
        """The lengths of a bounded box's sides, with 1 for a side that has none."""
        return np.where(self._high > self._low, self._high - self._low, 1.0)

    def _state(self, observation: Any) -> NDArray[np.float64]:
        point = np.array(observation, np.float64).ravel()
        if len(point) != len(self._low):
            raise UserError(
                f"an observation has {len(point)} numbers, but its space has {len(self._low)}."
            )
        return point
