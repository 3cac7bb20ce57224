"""A stored policy together with the wrappers whose statistics it was trained on."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.envs.roles import only_changes
from rlverdict.envs.wrapper_state import PolicyWrappers


class WrappedPolicy:
    """Stands in for an agent's `policy`, and takes the task's own observations."""

    def __init__(self, policy: Callable[..., Any], wrappers: PolicyWrappers) -> None:
        self.__wrapped__, self.wrappers = policy, wrappers  # the first keeps its signature

    def __call__(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        is_step = args and isinstance(args[0], Integral) and not isinstance(args[0], bool)
        h = kwargs.get("h", args[0] if is_step else None)
        for wrapper in self.wrappers.wrappers if h is None else ():
            if not only_changes(type(wrapper), gym.ObservationWrapper):
                warnings.warn(
                    f"{type(wrapper).__name__} may need earlier observations, but without the "
                    "episode's step each call starts a new episode. Call policy(observation, h).",
                    stacklevel=2,
                )
        return self.act(h or 0, observation, *args, **kwargs)

    def act(self, h: int, observation: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`h` says where episodes start, even to a policy that does not take it."""
        action = self.__wrapped__(self.wrappers.observe(observation, h), *args, **kwargs)
        self.wrappers.last_action = action
        return action

    def before(self, module: Any) -> Any:
        """A torch module that applies the wrappers, and then `module`."""
        from rlverdict.agents.wrapper_modules import Normalised, Observed

        first, *others = self.wrappers.wrappers
        if type(first) is gym.wrappers.NormalizeObservation and not others:
            self.wrappers.restore()
            deviation = np.sqrt(first.obs_rms.var + first.epsilon)
            return Normalised(first.obs_rms.mean, deviation, module).eval()
        return Observed(self.wrappers, module).eval()
