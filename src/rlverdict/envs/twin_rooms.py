"""Two rooms with the same task and no door between them."""

from typing import Any

from rlverdict.envs.parameters import Deviation, checked
from rlverdict.envs.plane import PlaneEnvironment, Point, clip, tent

_MOVES = ((0.1, 0.0), (-0.1, 0.0), (0.0, 0.1), (0.0, -0.1))
_X_RANGES = ((0.0, 0.95), (1.05, 2.0))


class TwinRooms(PlaneEnvironment):
    """Each episode starts at (0.1, 0.1) or (1.1, 0.1) and stays in that room. The actions move
    0.1 along +x, −x, +y and −y, with Gaussian noise of that room's deviation.

    A step pays max(0, 1 − distance / 0.1) at the state that it leaves, measured from (0.8, 0.8)
    or (1.8, 0.8). It never terminates.
    """

    @checked
    def __init__(
        self,
        noise_room1: Deviation = 0.01,
        noise_room2: Deviation = 0.01,
        render_mode: str | None = None,
    ) -> None:
        super().__init__((0.0, 0.0), (2.0, 1.0), len(_MOVES), render_mode)
        self.noises = (noise_room1, noise_room2)

    def render(self) -> Any:
        from rlverdict.envs.drawing import draw_rewards

        return draw_rewards(self.low, self.high, _reward, _is_wall, self.state)

    def _start(self) -> Point:
        return (0.1, 0.1) if self.np_random.random() < 0.5 else (1.1, 0.1)

    def _move(self, x: float, y: float, action: int) -> tuple[Point, float, bool]:
        room = int(x >= 1)
        dx, dy = _MOVES[action]
        noise_x, noise_y = self.np_random.normal(0.0, self.noises[room], 2).tolist()
        following = clip(x + dx + noise_x, *_X_RANGES[room]), clip(y + dy + noise_y, 0.0, 1.0)
        return following, _reward(x, y), False


def _reward(x: Any, y: Any) -> Any:
    x_in_room = x - (x >= 1)
    return tent(((x_in_room - 0.8) ** 2 + (y - 0.8) ** 2) ** 0.5, 0.1)


def _is_wall(x: Any, y: Any) -> Any:
    return (x > _X_RANGES[0][1]) & (x < _X_RANGES[1][0])
