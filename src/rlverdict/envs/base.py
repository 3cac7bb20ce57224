"""What all our environments share."""

from operator import index
from typing import Any

import gymnasium as gym

from rlverdict.common.errors import SettingError, UserError

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Environment(gym.Env):
    """A Gymnasium environment that is also a generative model with bounded rewards."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}
    reward_range: tuple[float, float]

    def __init__(self, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise SettingError(
                ("render_mode",),
                f"should be 'rgb_array', not {render_mode!r}. For a window, pass "
                "render_mode='human' to gymnasium.make.",
            )
        self.render_mode = render_mode

    def sample(self, state: Any, action: Any) -> Step:
        """What `step(action)` would give in `state`, without moving the environment. It draws
        from the same generator, which `reset(seed=…)` seeds."""
        raise NotImplementedError


def checked_index(value: Any, count: int, what: str) -> int:
    try:
        if 0 <= index(value) < count:
            return index(value)
    except TypeError:
        pass
    raise UserError(f"the {what} must be a whole number from 0 to {count - 1}, not {value!r}.")
