"""One step of a compiled environment, for kernels to call. It does what `TrainingEnv` does:

while may_step(copies):
    observe(copies, copy)  # Starts an episode if need be. Act on copies.observations[copy].
    reward, terminated, truncated = step(copies, copy, action)
    # copies.observations[copy] is now the true next observation, even at an episode's end.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.fast.envs import classic, plane
from rlverdict.fast.envs.classic import Doubles
from rlverdict.fast.envs.draws import uniform
from rlverdict.jit.kernel import Floats, exact_kernel

# One branch for each, so that a loop is compiled once for all environments.
CART_POLE, ACROBOT, MOUNTAIN_CAR, PENDULUM, SPARSE_CAR, BALL, TWIN_ROOMS, PUDDLES = range(8)
STEPS, EPISODES = 0, 1
BETWEEN_EPISODES = -1


class EnvArrays(NamedTuple):
    """Copies of one environment, and what they have done since `CompiledEnvs.block` began."""

    kind: int
    parameters: Doubles
    cut: int
    """The length at which an episode is truncated."""
    sources: NDArray[np.int64]
    states: Doubles
    observations: Floats
    h: NDArray[np.int64]
    """For each copy, the steps of its episode so far, or BETWEEN_EPISODES."""
    returns: Doubles
    counts: NDArray[np.int64]
    """[done or allowed, STEPS or EPISODES]."""
    steps: Doubles
    """For each step: the copy, h, the action, the reward, terminated, and whether it was last."""
    episodes: Doubles
    """For each episode: the count of steps at its end, its return and its length."""


@exact_kernel
def may_step(copies: EnvArrays) -> bool:
    counts = copies.counts
    return counts[0, STEPS] < counts[1, STEPS] and counts[0, EPISODES] < counts[1, EPISODES]


@exact_kernel
def observe(copies: EnvArrays, copy: int) -> None:
    if copies.h[copy] != BETWEEN_EPISODES:
        return
    kind, state, source = copies.kind, copies.states[copy], copies.sources[copy]
    if kind == CART_POLE:
        for i in range(4):
            state[i] = uniform(source, -0.05, 0.1)
    elif kind == ACROBOT:
        for i in range(4):
            state[i] = np.float32(uniform(source, -0.1, 0.2))
    elif kind == PENDULUM:
        state[0] = uniform(source, -math.pi, 2 * math.pi)
        state[1] = uniform(source, -1.0, 2.0)
    elif kind == BALL:
        plane.start_ball(state, copies.parameters, source)
    elif kind == TWIN_ROOMS:
        state[0], state[1] = 0.1 if uniform(source, 0.0, 1.0) < 0.5 else 1.1, 0.1
    elif kind == PUDDLES:
        state[0] = uniform(source, 0.3, 0.4 - 0.3)
        state[1] = uniform(source, 0.7, 0.8 - 0.7)
    else:
        state[0], state[1] = uniform(source, -0.6, 0.6 - 0.4), 0.0
    copies.h[copy], copies.returns[copy] = 0, 0.0
    _show(kind, state, copies.observations[copy])


@exact_kernel
def step(copies: EnvArrays, copy: int, action: float) -> tuple[float, bool, bool]:
    """`action` is a float64: the index of a discrete action, or Pendulum's torque."""
    kind, state, parameters = copies.kind, copies.states[copy], copies.parameters
    if kind == CART_POLE:
        reward, terminated = classic.move_cart_pole(state, action)
    elif kind == ACROBOT:
        reward, terminated = classic.move_acrobot(state, action)
    elif kind == PENDULUM:
        action = classic.clip(action, -2.0, 2.0)
        reward, terminated = classic.move_pendulum(state, action, parameters[0])
    elif kind == BALL:
        reward, terminated = plane.move_ball(state, action, parameters, copies.sources[copy]), False
    elif kind == TWIN_ROOMS:
        reward = plane.move_in_rooms(state, action, parameters, copies.sources[copy])
        terminated = False
    elif kind == PUDDLES:
        reward, terminated = plane.move_in_puddles(state, action, copies.sources[copy])
    else:
        reward, terminated = classic.move_mountain_car(state, action, parameters[0])
        if kind == SPARSE_CAR:
            reward = 1.0 if terminated else 0.0
    _show(kind, state, copies.observations[copy])

    done, h = copies.counts[0], copies.h[copy]
    truncated = h + 1 >= copies.cut
    is_last, record = terminated or truncated, copies.steps[done[STEPS]]
    record[0], record[1], record[2] = copy, h, action
    record[3], record[4], record[5] = reward, terminated, is_last
    done[STEPS] += 1
    copies.returns[copy] += reward
    copies.h[copy] = BETWEEN_EPISODES if is_last else h + 1
    if is_last:
        episode = copies.episodes[done[EPISODES]]
        episode[0], episode[1], episode[2] = done[STEPS], copies.returns[copy], h + 1
        done[EPISODES] += 1
    return reward, terminated, truncated


@exact_kernel
def _show(kind: int, state: Doubles, observation: Floats) -> None:
    """Angles come first in a state, and are observed as their cosines and sines."""
    n_angles = 2 if kind == ACROBOT else 1 if kind == PENDULUM else 0
    for i in range(n_angles):
        observation[2 * i], observation[2 * i + 1] = math.cos(state[i]), math.sin(state[i])
    for i in range(n_angles, len(state)):
        observation[n_angles + i] = state[i]
