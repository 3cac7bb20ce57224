"""Mountain car, with a reward at the goal or a cost for every step."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rlverdict.envs.parameters import checked
from rlverdict.envs.plane import PlaneEnvironment, Point

_LEFT_EDGE, _RIGHT_EDGE, _GOAL = -1.2, 0.6, 0.5
_TOP_SPEED = 0.07


def drive(
    position: float, velocity: float, action: int, goal_velocity: float
) -> tuple[float, float, bool]:
    """(position, velocity, arrived). It calls none of our functions, so Numba can compile it."""
    force = 0.001 * (action - 1) - 0.0025 * math.cos(3 * position)
    velocity = min(max(velocity + force, -_TOP_SPEED), _TOP_SPEED)
    position = min(max(position + velocity, _LEFT_EDGE), _RIGHT_EDGE)
    if position == _LEFT_EDGE and velocity < 0:
        velocity = 0.0
    return position, velocity, position >= _GOAL and velocity >= goal_velocity


class MountainCar(PlaneEnvironment):
    """Moore's (1990) car, observed as (position, velocity). Action 0 pushes left, 1 coasts and
    2 pushes right.

    Arriving at position 0.5 or beyond, no slower than `goal_velocity`, pays 1 and terminates.
    Unlike Gymnasium's, other steps pay 0 and there is no time limit.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    _rewards = (0.0, 1.0)
    """For an ordinary step, and for the one that arrives."""

    @checked
    def __init__(
        self,
        goal_velocity: Annotated[float, Field(le=_TOP_SPEED)] = 0.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__((_LEFT_EDGE, -_TOP_SPEED), (_RIGHT_EDGE, _TOP_SPEED), 3, render_mode)
        self.goal_velocity, self.reward_range = goal_velocity, self._rewards

    def render(self) -> Any:
        from rlverdict.envs.drawing import FLOOR, GAIN, WALL, draw_plane

        def colours_at(x: Any, y: Any) -> Any:
            ground = np.where((x >= _GOAL)[..., None], GAIN, WALL)
            return np.where((y < _height(x))[..., None], ground, FLOOR)

        car = (self.state[0], _height(self.state[0]) + 0.03)
        return draw_plane((_LEFT_EDGE, 0.0), (_RIGHT_EDGE, 1.1), colours_at, car)

    def _start(self) -> Point:
        return self.np_random.uniform(-0.6, -0.4), 0.0

    def _move(self, x: float, y: float, action: int) -> tuple[Point, float, bool]:
        position, velocity, arrived = drive(x, y, action, self.goal_velocity)
        return (position, velocity), self._rewards[arrived], arrived


class ClassicMountainCar(MountainCar):
    """Gymnasium's MountainCar-v0, where every step pays −1, without its time limit."""

    _rewards = (-1.0, -1.0)


def _height(position: Any) -> Any:
    return 0.45 * np.sin(3 * position) + 0.55
