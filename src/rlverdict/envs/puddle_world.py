"""A square with two costly puddles between the start and the goal."""

import math
from typing import Any

import numpy as np

from rlverdict.envs.parameters import checked
from rlverdict.envs.plane import PlaneEnvironment, Point

NOISE = 0.01
_STRIDE, _GOAL, _RADIUS, _COST_OF_DEPTH = 0.05, 0.95, 0.1, 400.0


def wade(
    x: float, y: float, action: int, noise_x: float, noise_y: float
) -> tuple[float, float, float, bool]:
    """(x, y, reward, terminated). It calls none of our functions, so Numba can compile it too."""
    x = min(max(x + _STRIDE * ((action == 2) - (action == 3)) + noise_x, 0.0), 1.0)
    y = min(max(y + _STRIDE * ((action == 0) - (action == 1)) + noise_y, 0.0), 1.0)
    to_level = math.sqrt((x - min(max(x, 0.1), 0.45)) ** 2 + (y - 0.75) ** 2)
    to_upright = math.sqrt((x - 0.45) ** 2 + (y - min(max(y, 0.4), 0.8)) ** 2)
    depth = max(_RADIUS - to_level, 0.0) + max(_RADIUS - to_upright, 0.0)
    return x, y, -1.0 - _COST_OF_DEPTH * depth, x >= _GOAL and y >= _GOAL


class PuddleWorld(PlaneEnvironment):
    """After Boyan and Moore (1995) and Sutton (1996), starting inside a puddle. Actions 0 to 3
    go up, down, right and left.

    A step pays −1, less 400 times its depth in each puddle where it lands. Arriving in the top
    right corner terminates, and there is no time limit.
    """

    @checked
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__((0.0, 0.0), (1.0, 1.0), 4, render_mode)
        self.reward_range = (-1 - 2 * _COST_OF_DEPTH * _RADIUS, -1.0)

    def render(self) -> Any:
        from rlverdict.envs.drawing import FLOOR, GAIN, LOSS, draw_plane

        def colours_at(x: Any, y: Any) -> Any:
            to_level = np.hypot(x - x.clip(0.1, 0.45), y - 0.75)
            to_upright = np.hypot(x - 0.45, y - y.clip(0.4, 0.8))
            ground = np.where((np.minimum(to_level, to_upright) < _RADIUS)[..., None], LOSS, FLOOR)
            return np.where((np.minimum(x, y) >= _GOAL)[..., None], GAIN, ground)

        return draw_plane(self.low, self.high, colours_at, self.state)

    def _start(self) -> Point:
        return self.np_random.uniform(0.3, 0.4), self.np_random.uniform(0.7, 0.8)

    def _move(self, x: float, y: float, action: int) -> tuple[Point, float, bool]:
        x, y, reward, arrived = wade(x, y, action, *self.np_random.normal(0, NOISE, 2).tolist())
        return (x, y), reward, arrived
