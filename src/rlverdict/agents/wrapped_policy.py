"""A stored policy together with the wrappers whose statistics it was trained on."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.envs.wrapper_state import PolicyWrappers


class WrappedPolicy:
    """Stands in for an agent's `policy`, and takes the task's own observations."""

    def __init__(self, policy: Callable[..., Any], wrappers: PolicyWrappers) -> None:
        self.__wrapped__, self.wrappers = policy, wrappers  # the first keeps its signature

    def __call__(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        h = kwargs.get("h", args[0] if args and type(args[0]) is int else 0)
        return self.act(h, observation, *args, **kwargs)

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
