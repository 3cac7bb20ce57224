"""Noisy linear dynamics inside a unit ball, and the benchmark built on them."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rlverdict.common.errors import SettingError
from rlverdict.envs.parameters import Deviation, Probability, checked, finite_array
from rlverdict.envs.plane import PlaneEnvironment, Point, clip, tent

_MOVES = ((0.05, 0.0), (-0.05, 0.0), (0.0, 0.05), (0.0, -0.05))
_IDENTITY = ((1.0, 0.0), (0.0, 1.0))


class PBall2D(PlaneEnvironment):
    """x′ = A·x + B·u + sigma·ξ, brought back into the unit p-norm ball, where u is the action's
    row of `action_list` and ξ is standard normal. It starts at mu_init + sigma_init·ξ.

    A step pays Σ b·max(0, 1 − ‖x − centre‖_p / c) at the state that it leaves, over bumps of
    amplitude b and width c (`reward_smoothness`). It never terminates.
    """

    @checked
    def __init__(
        self,
        p: Annotated[float, Field(ge=1, allow_inf_nan=True)] = 2.0,
        action_list: Any = _MOVES,
        reward_amplitudes: tuple[Probability, ...] = (1.0,),
        reward_smoothness: tuple[Annotated[float, Field(gt=0)], ...] = (0.25,),
        reward_centers: tuple[Point, ...] = ((0.75, 0.0),),
        A: Any = _IDENTITY,
        B: Any = _IDENTITY,
        sigma: Deviation = 0.01,
        sigma_init: Deviation = 0.001,
        mu_init: Point = (0.0, 0.0),
        render_mode: str | None = None,
    ) -> None:
        controls = finite_array("action_list", action_list, (None, None))
        super().__init__((-1.0, -1.0), (1.0, 1.0), len(controls), render_mode)
        if not len(reward_amplitudes) == len(reward_smoothness) == len(reward_centers):
            raise SettingError(
                ("reward_centers",),
                "reward_amplitudes, reward_smoothness and reward_centers need one entry for each "
                f"bump, but have {len(reward_amplitudes)}, {len(reward_smoothness)} "
                f"and {len(reward_centers)}.",
            )
        self.p, self.sigma, self.sigma_init, self.mu_init = p, sigma, sigma_init, mu_init
        self._bumps = list(zip(reward_amplitudes, reward_smoothness, reward_centers, strict=True))
        self._drift = finite_array("A", A, (2, 2)).ravel().tolist()
        self._pushes = (controls @ finite_array("B", B, (2, controls.shape[1])).T).tolist()
        self.reward_range = (0.0, max([1.0, *(self._most_near(*bump[1:]) for bump in self._bumps)]))

    def render(self) -> Any:
        from rlverdict.envs.drawing import draw_rewards

        return draw_rewards(
            self.low, self.high, self._reward, lambda x, y: self._norm(x, y) > 1, self.state
        )

    def _start(self) -> Point:
        return self._jolted(*self.mu_init, self.sigma_init)

    def _move(self, x: float, y: float, action: int) -> tuple[Point, float, bool]:
        (a, b, c, d), (dx, dy) = self._drift, self._pushes[action]
        following = self._jolted(a * x + b * y + dx, c * x + d * y + dy, self.sigma)
        return following, self._reward(x, y), False

    def _jolted(self, x: float, y: float, sigma: float) -> Point:
        """The point after noise, brought back into the ball."""
        noise_x, noise_y = self.np_random.standard_normal(2).tolist()
        x, y = x + sigma * noise_x, y + sigma * noise_y
        shrink = 1.0 if self.p == math.inf else max(1.0, self._norm(x, y))
        return clip(x / shrink, -1.0, 1.0), clip(y / shrink, -1.0, 1.0)

    def _reward(self, x: Any, y: Any) -> Any:
        total = 0.0 * abs(x)
        for amplitude, width, (centre_x, centre_y) in self._bumps:
            total += amplitude * tent(self._norm(x - centre_x, y - centre_y), width)
        return total

    def _most_near(self, width: float, centre: Point) -> float:
        """A bound on the reward within one bump: bumps that overlap add up, perhaps beyond 1."""
        return sum(
            amplitude
            for amplitude, other_width, (x, y) in self._bumps
            if self._norm(x - centre[0], y - centre[1]) < width + other_width
        )

    def _norm(self, x: Any, y: Any) -> Any:
        """The p-norm, for floats or arrays."""
        if self.p == 2:
            return (x * x + y * y) ** 0.5
        larger = np.maximum(abs(x), abs(y))
        if self.p != math.inf:  # Powers of a ratio of at most 1 cannot overflow.
            ratio = np.minimum(abs(x), abs(y)) / (larger + (larger == 0))
            larger = larger * (1 + ratio**self.p) ** (1 / self.p)
        return larger if np.ndim(larger) else float(larger)


_WIDE, _NARROW = math.sqrt(2) / 2, 0.2
_UPPER_RIGHT, _LOWER_LEFT = (0.5, 0.5), (-0.5, -0.5)
# For each level: sigma, and the bumps' amplitudes, widths and centres.
_LEVELS = (
    (0.01, (), (), ()),
    (0.01, (1.0,), (_WIDE,), (_UPPER_RIGHT,)),
    (0.01, (1.0,), (_NARROW,), (_UPPER_RIGHT,)),
    (0.025, (1.0,), (_NARROW,), (_UPPER_RIGHT,)),
    (0.01, (1.0, 0.1), (_NARROW, _WIDE), (_LOWER_LEFT, _UPPER_RIGHT)),
    (0.025, (1.0, 0.1), (_NARROW, _WIDE), (_LOWER_LEFT, _UPPER_RIGHT)),
)


class BallBenchmark(PBall2D):
    """`PBall2D` with a first action that stays put, truncated after 30 steps.

    Level 0 pays nothing, 1 has a wide bump, 2 a narrow one, and 4 a narrow one opposite a wide
    decoy. Levels 3 and 5 are 2 and 4 with more noise.
    """

    max_episode_steps = 30

    @checked
    def __init__(
        self, level: Annotated[int, Field(ge=0, le=5)] = 1, render_mode: str | None = None
    ) -> None:
        sigma, amplitudes, widths, centres = _LEVELS[level]
        super().__init__(
            action_list=((0.0, 0.0), *_MOVES),
            reward_amplitudes=amplitudes,
            reward_smoothness=widths,
            reward_centers=centres,
            sigma=sigma,
            render_mode=render_mode,
        )


@checked
def get_benchmark_env(level: int = 1, render_mode: str | None = None) -> BallBenchmark:
    """The ball benchmark at a level from 0 to 5, under the name that rlberry gave it."""
    return BallBenchmark(level, render_mode)
