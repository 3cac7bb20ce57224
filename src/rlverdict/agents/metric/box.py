"""Observations in a Box, as compiled code takes them."""

from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlverdict.agents.optimism import OptimisticLearner
from rlverdict.common.errors import UserError
from rlverdict.envs.boxes import ends


class BoxLearner(OptimisticLearner):
    """A state is the observation as a flat vector of float64."""

    observation_spaces = (Box,)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self._box = cast(Box, self.env.observation_space)
        self._low = ends(self._box)[0]

    def _state(self, observation: Any) -> NDArray[np.float64]:
        point = np.array(observation, np.float64).ravel()
        if len(point) != len(self._low):
            raise UserError(
                f"an observation has {len(point)} numbers, but its space has {len(self._low)}."
            )
        return point
