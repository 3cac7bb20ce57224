"""Our own environments. Each move changes `state` in place and returns the reward, and if it
can terminate, whether it did."""

import math
from typing import Any

from rlverdict.envs.puddle_world import NOISE, wade
from rlverdict.fast.envs.classic import Doubles, clip
from rlverdict.fast.envs.draws import Source, normal
from rlverdict.jit.kernel import exact_kernel

_P, _SIGMA, _SIGMA_INIT, _N_BUMPS, _START, _DRIFT, _BUMPS = 0, 1, 2, 3, 4, 6, 10

_wade = exact_kernel(wade)


def ball_parameters(ball: Any) -> list[float]:
    """In the order of the places above, and then each action's push."""
    bumps = [x for amplitude, width, centre in ball._bumps for x in (amplitude, width, *centre)]
    scalars = [ball.p, ball.sigma, ball.sigma_init, len(ball._bumps)]
    return [*scalars, *ball.mu_init, *ball._drift, *bumps, *(x for u in ball._pushes for x in u)]


@exact_kernel
def start_ball(state: Doubles, ball: Doubles, source: Source) -> None:
    state[0], state[1] = ball[_START], ball[_START + 1]
    _jolt(state, ball[_SIGMA_INIT], ball[_P], source)


@exact_kernel
def move_ball(state: Doubles, action: float, ball: Doubles, source: Source) -> float:
    x, y, reward = state[0], state[1], 0.0
    pushes = _BUMPS + 4 * int(ball[_N_BUMPS])
    for bump in range(_BUMPS, pushes, 4):
        distance = _norm(x - ball[bump + 2], y - ball[bump + 3], ball[_P])
        reward += ball[bump] * max(0.0, 1 - distance / ball[bump + 1])
    for axis in range(2):
        drift = ball[_DRIFT + 2 * axis] * x + ball[_DRIFT + 2 * axis + 1] * y
        state[axis] = drift + ball[pushes + 2 * int(action) + axis]
    _jolt(state, ball[_SIGMA], ball[_P], source)
    return reward


@exact_kernel
def move_in_rooms(state: Doubles, action: float, noises: Doubles, source: Source) -> float:
    x, y, room = state[0], state[1], int(state[0] >= 1)
    stride = 0.1 if action % 2 == 0 else -0.1
    dx, dy = (stride, 0.0) if action < 2 else (0.0, stride)
    low, high = (1.05, 2.0) if room else (0.0, 0.95)
    state[0] = clip(x + dx + noises[room] * normal(source), low, high)
    state[1] = clip(y + dy + noises[room] * normal(source), 0.0, 1.0)
    return max(0.0, 1 - math.hypot(x - room - 0.8, y - 0.8) / 0.1)


@exact_kernel
def move_in_puddles(state: Doubles, action: float, source: Source) -> tuple[float, bool]:
    across, up = NOISE * normal(source), NOISE * normal(source)
    state[0], state[1], reward, arrived = _wade(state[0], state[1], int(action), across, up)
    return reward, arrived


@exact_kernel
def _jolt(state: Doubles, sigma: float, p: float, source: Source) -> None:
    x = state[0] + sigma * normal(source)
    y = state[1] + sigma * normal(source)
    shrink = 1.0 if p == math.inf else max(1.0, _norm(x, y, p))
    state[0], state[1] = clip(x / shrink, -1.0, 1.0), clip(y / shrink, -1.0, 1.0)


@exact_kernel
def _norm(x: float, y: float, p: float) -> float:
    if p == 2:
        return math.sqrt(x * x + y * y)
    larger = max(abs(x), abs(y))
    if p == math.inf or larger == 0:
        return larger
    return larger * (1 + (min(abs(x), abs(y)) / larger) ** p) ** (1 / p)
