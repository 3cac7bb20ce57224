"""Whole rollouts of ACE's policies in compiled code, on the environments that we can compile."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rlverdict.agents.linear.softmax import Actor, draw, softmax
from rlverdict.agents.linear.tile_coder import Floats, Indices, TileCoder, encode
from rlverdict.envs import mountain_car, puddle_world
from rlverdict.envs.layers import without_harmless_wrappers
from rlverdict.envs.tables import TransitionTable, read_table
from rlverdict.jit.compiled import compiled

_PUDDLE_WORLD, _MOUNTAIN_CAR, _TABLE = range(3)
_wade, _drive = compiled(puddle_world.wade), compiled(mountain_car.drive)


class Dynamics(NamedTuple):
    kind: int
    table: TransitionTable
    goal_velocity: float = 0.0
    step_reward: float = 0.0
    goal_reward: float = 0.0


def dynamics_of(env: gym.Env) -> Dynamics | None:
    """None for any other environment, and wherever a wrapper or a subclass may change one."""
    core, no_table = without_harmless_wrappers(env), TransitionTable.empty()
    if type(core) is puddle_world.PuddleWorld:
        return Dynamics(_PUDDLE_WORLD, no_table)
    if type(core) in (mountain_car.MountainCar, mountain_car.ClassicMountainCar):
        assert isinstance(core, mountain_car.MountainCar)
        return Dynamics(_MOUNTAIN_CAR, no_table, core.goal_velocity, *core.reward_range)
    table = read_table(env) if isinstance(env.observation_space, gym.spaces.Discrete) else None
    return None if table is None else Dynamics(_TABLE, table)


@compiled
def _step(dynamics: Dynamics, state: Floats, action: int) -> tuple[float, bool]:
    """Move `state` in place; (reward, terminated)."""
    if dynamics.kind == _PUDDLE_WORLD:
        across = puddle_world.NOISE * np.random.standard_normal()
        up = puddle_world.NOISE * np.random.standard_normal()
        state[0], state[1], reward, arrived = _wade(state[0], state[1], action, across, up)
        return reward, arrived
    if dynamics.kind == _MOUNTAIN_CAR:
        state[0], state[1], arrived = _drive(state[0], state[1], action, dynamics.goal_velocity)
        return dynamics.goal_reward if arrived else dynamics.step_reward, arrived
    table = dynamics.table
    pair = int(state[0]) * table.n_actions + action
    first, end = table.row_start[pair], table.row_start[pair + 1]
    outcome = first + draw(table.probability[first:end], np.random.random())
    state[0] = table.next_state[outcome]
    return table.reward[outcome], table.terminated[outcome]


@compiled
def roll_out(
    dynamics: Dynamics,
    coder: TileCoder,
    actor: Actor,
    states: Floats,
    seed: int,
    horizon: int,
    x: Indices,
    pi: Floats,
    returns: Floats,
) -> None:
    """One return from each of `states`, which are moved in place. `x` and `pi` are scratch.

    The generator is Numba's own, so NumPy's is left alone.
    """
    np.random.seed(seed)
    for rollout in range(len(states)):
        state, total = states[rollout], 0.0
        for _ in range(horizon):
            encode(coder, state, x)
            softmax(actor, x, pi)
            reward, terminated = _step(dynamics, state, draw(pi, np.random.random()))
            total += reward
            if terminated:
                break
        returns[rollout] = total
