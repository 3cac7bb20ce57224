"""Gymnasium's classic control tasks, at their registered constants.

Each move changes `state` in place and returns (reward, terminated). Operations come in
Gymnasium's order, so that they round alike.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rlverdict.jit.kernel import exact_kernel

Doubles = NDArray[np.float64]
Outcome = tuple[float, bool]
Four = tuple[float, float, float, float]

FALLEN = 12 * 2 * math.pi / 360


@exact_kernel
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@exact_kernel
def move_cart_pole(state: Doubles, action: float) -> Outcome:
    """Barto, Sutton and Anderson (1983), with Euler steps of 0.02 s."""
    position, speed, angle, spin = state[0], state[1], state[2], state[3]
    cosine, sine, mass, moment = math.cos(angle), math.sin(angle), 0.1 + 1.0, 0.1 * 0.5
    push = ((10.0 if action == 1 else -10.0) + moment * (spin * spin) * sine) / mass
    turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * (cosine * cosine) / mass))
    state[0] = position + 0.02 * speed
    state[1] = speed + 0.02 * (push - moment * turning * cosine / mass)
    state[2] = angle + 0.02 * spin
    state[3] = spin + 0.02 * turning
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > FALLEN


@exact_kernel
def move_mountain_car(state: Doubles, action: float, goal_velocity: float) -> Outcome:
    """Moore (1990)."""
    force = (action - 1) * 0.001 - math.cos(3 * state[0]) * 0.0025
    velocity = clip(state[1] + force, -0.07, 0.07)
    position = clip(state[0] + velocity, -1.2, 0.6)
    if position == -1.2 and velocity < 0:
        velocity = 0.0
    state[0], state[1] = position, velocity
    return -1.0, position >= 0.5 and velocity >= goal_velocity


@exact_kernel
def move_pendulum(state: Doubles, action: float, gravity: float) -> Outcome:
    """The torque is a float32, and so are its products with constants."""
    angle, spin, torque = state[0], state[1], np.float32(clip(action, -2.0, 2.0))
    from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
    effort = np.float32(0.001) * (torque * torque)
    turning = 3 * gravity / 2 * math.sin(angle) + np.float32(3) * torque
    state[1] = clip(spin + float(turning) * 0.05, -8.0, 8.0)
    state[0] = angle + state[1] * 0.05
    return -(from_upright * from_upright + 0.1 * (spin * spin) + float(effort)), False


@exact_kernel
def move_acrobot(state: Doubles, action: float) -> Outcome:
    """Sutton and Barto's equations, with one Runge-Kutta step of 0.2 s."""
    start, torque = (state[0], state[1], state[2], state[3]), action - 1
    k1 = _acrobot_rates(start, torque)
    k2 = _acrobot_rates(_ahead(start, k1, 0.1), torque)
    k3 = _acrobot_rates(_ahead(start, k2, 0.1), torque)
    k4 = _acrobot_rates(_ahead(start, k3, 0.2), torque)
    for i in range(4):
        state[i] += 0.2 / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    for i in range(2):
        while abs(state[i]) > math.pi:
            state[i] -= math.copysign(2 * math.pi, state[i])
    state[2] = clip(state[2], -4 * math.pi, 4 * math.pi)
    state[3] = clip(state[3], -9 * math.pi, 9 * math.pi)
    is_up = -math.cos(state[0]) - math.cos(state[1] + state[0]) > 1
    return (0.0 if is_up else -1.0), is_up


@exact_kernel
def _acrobot_rates(state: Four, torque: float) -> Four:
    """For links of unit mass, length and inertia, with their centres of mass half way."""
    first, second, first_spin, second_spin = state
    cosine, sine = math.cos(second), math.sin(second)
    d1 = 0.25 + (1.25 + cosine) + 1.0 + 1.0
    d2 = 0.25 + 0.5 * cosine + 1.0
    phi2 = 0.5 * 9.8 * math.cos(first + second - math.pi / 2)
    swing = -0.5 * (second_spin * second_spin) * sine - second_spin * first_spin * sine
    phi1 = swing + 1.5 * 9.8 * math.cos(first - math.pi / 2) + phi2
    drive = torque + d2 / d1 * phi1 - 0.5 * (first_spin * first_spin) * sine - phi2
    second_turning = drive / (1.25 - d2 * d2 / d1)
    return first_spin, second_spin, -(d2 * second_turning + phi1) / d1, second_turning


@exact_kernel
def _ahead(y: Four, rate: Four, t: float) -> Four:
    return y[0] + t * rate[0], y[1] + t * rate[1], y[2] + t * rate[2], y[3] + t * rate[3]
