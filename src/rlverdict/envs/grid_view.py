"""Where the states of a grid lie, for pictures of policies and values."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from numpy.typing import NDArray

from rlverdict.envs.grid_world import MOVES, GridWorld
from rlverdict.envs.tables import read_table


class GridView(NamedTuple):
    states: NDArray[np.int64]
    """The state at [row, column], and -1 where the agent can never stand."""
    terminal: NDArray[np.bool_]
    """Whether the cell at [row, column] ends the episode."""
    moves: tuple[str, ...]
    """For each action, "left", "right", "up" or "down"."""


def grid_view(env: gym.Env) -> GridView | None:
    """The layout of one of our grids, FrozenLake or CliffWalking, if `read_table` can read it."""
    grid = env.unwrapped
    if not isinstance(grid, GridWorld | FrozenLakeEnv | CliffWalkingEnv) or not read_table(env):
        return None
    if isinstance(grid, GridWorld):
        terminal = grid.terminal[grid.states] & (grid.states >= 0)
        return GridView(grid.states.copy(), terminal, tuple(MOVES))
    if isinstance(grid, FrozenLakeEnv):
        letters = np.asarray(grid.desc)
        states = np.arange(letters.size).reshape(letters.shape)
        return GridView(states, np.isin(letters, [b"G", b"H"]), ("left", "down", "right", "up"))
    states = np.arange(grid.nS).reshape(grid.shape)
    terminal = states == states.max()
    return GridView(np.where(grid._cliff, -1, states), terminal, ("up", "right", "down", "left"))
