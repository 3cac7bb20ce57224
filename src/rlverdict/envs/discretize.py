"""A continuous environment seen through a grid of bins."""

from typing import Any

import gymnasium as gym
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from rlverdict.common.errors import UserError, under_key
from rlverdict.envs.base import Step, checked_index
from rlverdict.envs.boxes import Bins, is_bounded_box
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
        if not is_bounded_box(box):
            raise UserError(
                f"DiscretizeStateWrapper needs observations in a bounded Box, not {box}. "
                "Give them bounds first, with gymnasium.wrappers.TransformObservation."
            )
        with under_key("n_bins"):
            self._bins = Bins(box, n_bins)
        self.n_bins = n_bins
        self.observation_space = Discrete(self._bins.n_cells)
        self.reward_range = reward_range(env)
        self._sample = sampler(env)

    def observation(self, observation: Any) -> int:
        return self._bins.group_of(observation)

    def continuous_state(self, state: int, randomize: bool = False) -> NDArray[Any]:
        """The lower corner of a state's cell or, with `randomize`, a uniform point in it."""
        cell = checked_index(state, self._bins.n_cells, "state")
        return self._bins.point_in(cell, self.np_random if randomize else None)

    def sample(self, state: int, action: Any) -> Step:
        """A step from a uniform point of the state's cell."""
        if self._sample is None:
            raise UserError(f"{self.env} offers no sample(state, action) to discretise.")
        step = self._sample(self.continuous_state(state, randomize=True), action)
        return self.observation(step[0]), *step[1:]
