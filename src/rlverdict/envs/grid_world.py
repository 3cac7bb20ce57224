"""A slippery grid with walls."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlverdict.common.errors import SettingError
from rlverdict.envs.base import Step
from rlverdict.envs.finite_mdp import FiniteMDP, SparseTransitions
from rlverdict.envs.grid_plan import (
    DEFAULT_WALLS,
    Cells,
    RewardsByCell,
    plan_from_coordinates,
    plan_from_layout,
)
from rlverdict.envs.parameters import Count, Probability, checked

MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
"""The actions in order, each with its change of (row, column)."""


class GridWorld(FiniteMDP):
    """Cells are (row, column) from the top left, and states number the open ones row by row.

    Actions are 0 left, 1 right, 2 up and 3 down. A move into a wall stays put. Any other succeeds
    with `success_probability`, or slips to one of the other open neighbours. A step pays the
    reward of the cell that it leaves.

    The bottom-right cell pays 1 unless `reward_at` is given, and is terminal unless
    `terminal_states` is. `start_coord` may list several cells, which are then equally likely.
    `layout` draws the grid as text instead: `#` wall, `.` floor, `S` start, `G` terminal goal
    paying 1, `r` reward of 1, `T` terminal trap. `array_observation` replaces the state's number
    by the centre of its cell, as (x, y) in the unit square.
    """

    @checked
    def __init__(
        self,
        nrows: Count = 5,
        ncols: Count = 5,
        start_coord: Cells = ((0, 0),),
        terminal_states: Cells | None = None,
        success_probability: Probability = 0.9,
        reward_at: RewardsByCell | None = None,
        walls: Cells | None = DEFAULT_WALLS,
        default_reward: float = 0.0,
        layout: str | tuple[str, ...] | None = None,
        array_observation: bool = False,
        render_mode: str | None = None,
    ) -> None:
        coordinates = ((nrows, ncols), start_coord, terminal_states, walls)
        if layout is None:
            plan = plan_from_coordinates(*coordinates, reward_at)
        elif coordinates == ((5, 5), ((0, 0),), None, DEFAULT_WALLS):
            plan = plan_from_layout(layout, reward_at)
        else:
            raise SettingError(
                ("layout",),
                "a map already sets nrows, ncols, start_coord, terminal_states and walls. "
                "Leave those out.",
            )
        self.nrows, self.ncols = plan.nrows, plan.ncols
        is_open = np.ones((self.nrows, self.ncols), bool)
        for cell in plan.walls:
            is_open[cell] = False
        self.cells = np.argwhere(is_open)
        """The (row, column) of each state."""
        self.states = np.full(is_open.shape, -1)
        """The state of each cell, and -1 on walls."""
        self.states[is_open] = np.arange(len(self.cells))

        rewards = np.full((len(self.cells), len(MOVES)), default_reward)
        for cell, reward in plan.rewards.items():
            rewards[self.states[cell]] = reward
        initial = np.bincount([self.states[cell] for cell in plan.starts], minlength=len(rewards))
        super().__init__(
            rewards,
            _slippery_moves(self.states, self.cells, success_probability),
            initial / initial.sum(),
            tuple(int(self.states[cell]) for cell in plan.terminals),
            render_mode,
        )
        self.array_observation = array_observation
        self._centres = (self.cells[:, ::-1] + 0.5) / (self.ncols, self.nrows)
        if array_observation:
            self.observation_space = Box(0.0, 1.0, (2,), np.float64)

    def sample(self, state: Any, action: Any) -> Step:
        """With `array_observation`, `state` may be any point; the nearest open cell is meant."""
        if self.array_observation and np.ndim(state) == 1:
            offsets = (self._centres - state) * (self.ncols, self.nrows)
            state = int(np.square(offsets).sum(axis=1).argmin())
        return super().sample(state, action)

    def render(self) -> Any:
        from rlverdict.envs.drawing import draw_cells

        return draw_cells(self.states, self.R[:, 0], self.terminal, self.state)

    def _observation(self, state: int) -> Any:
        return self._centres[state].copy() if self.array_observation else state


def _slippery_moves(
    states: NDArray[np.int64], cells: NDArray[np.int64], success: float
) -> SparseTransitions:
    walled = np.pad(states, 1, constant_values=-1)
    neighbours = np.stack([walled[tuple((cells + 1 + move).T)] for move in MOVES.values()], axis=1)
    is_open = neighbours >= 0
    state, action, move = np.indices((len(cells), len(MOVES), len(MOVES))).reshape(3, -1)
    n_others = is_open.sum(axis=1)[state] - 1
    can_slip = is_open[state, action] & (n_others > 0)
    probability = np.where(
        move == action,
        np.where(can_slip, success, 1.0),
        (can_slip & is_open[state, move]) * (1 - success) / np.maximum(n_others, 1),
    )
    following = np.where(is_open[state, move], neighbours[state, move], state)
    return SparseTransitions(state, action, following, probability)
