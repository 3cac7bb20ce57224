"""A continuous environment seen through a grid of bins."""

import math
from bisect import bisect_right
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from rlverdict.common.errors import SettingError, UserError
from rlverdict.envs.base import Step, checked_index
from rlverdict.envs.model import reward_range, sampler
from rlverdict.envs.parameters import Count, checked


class DiscretizeStateWrapper(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Cuts each dimension of a bounded box into `n_bins` equal intervals, closed below.

    The state is Σ_j bin_j · n_bins^j, so the first dimension varies fastest. A value outside the
    box falls in the nearest bin.
    """

    @checked
    def __init__(self, env: gym.Env, n_bins: Count) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, n_bins=n_bins)
        super().__init__(env)
        box = env.observation_space
        if not (isinstance(box, Box) and box.is_bounded()):
            raise UserError(
                f"DiscretizeStateWrapper needs observations in a bounded Box, not {box}. "
                "Give them bounds first, with gymnasium.wrappers.TransformObservation."
            )
        if box.low.size * math.log2(n_bins) >= 63:
            raise SettingError(
                ("n_bins",),
                f"{n_bins} bins in {box.low.size} dimensions are too many states. Use fewer bins.",
            )
        self.n_bins = n_bins
        self._n_states = n_bins**box.low.size
        self.observation_space = Discrete(self._n_states)
        self.reward_range = reward_range(env)
        self._shape = box.shape
        # Edges in the observations' own precision, so that a cell's corner lies in that cell.
        low, high = box.low.ravel().astype(np.float64), box.high.ravel().astype(np.float64)
        self._edges = np.linspace(low, high, n_bins + 1, axis=1).astype(
            np.result_type(box.low, np.float32)
        )
        self._inner_edges: list[list[float]] = self._edges[:, 1:-1].tolist()
        self._sample = sampler(env)

    def observation(self, observation: Any) -> int:
        state, stride = 0, 1
        for value, edges in zip(np.ravel(observation).tolist(), self._inner_edges, strict=True):
            if math.isnan(value):
                raise FloatingPointError("an observation holds a NaN, which belongs to no bin")
            state += stride * bisect_right(edges, value)
            stride *= self.n_bins
        return state

    def continuous_state(self, state: int, randomize: bool = False) -> NDArray[Any]:
        """The lower corner of a state's cell or, with `randomize`, a uniform point in it."""
        dimensions = np.arange(len(self._edges))
        bins = (
            checked_index(state, self._n_states, "state") // self.n_bins**dimensions % self.n_bins
        )
        point = self._edges[dimensions, bins]
        if randomize:
            point += (self._edges[dimensions, bins + 1] - point) * self.np_random.random(len(point))
        return point.reshape(self._shape)

    def sample(self, state: int, action: Any) -> Step:
        """A step from a uniform point of the state's cell."""
        if self._sample is None:
            raise UserError(f"{self.env} offers no sample(state, action) to discretise.")
        step = self._sample(self.continuous_state(state, randomize=True), action)
        return self.observation(step[0]), *step[1:]
