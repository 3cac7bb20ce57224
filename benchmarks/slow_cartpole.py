"""A simulator that computes for a millisecond at each step."""

import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv

STEP_SECONDS = 0.001


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        # CPU time, not sleep, which any number of actors could overlap on a single core.
        end = time.thread_time() + STEP_SECONDS
        outcome = super().step(action)
        while time.thread_time() < end:
            pass
        return outcome
