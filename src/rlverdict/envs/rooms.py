"""Grids divided into rooms, in which the goal is hard to stumble on."""

from itertools import pairwise, product
from typing import Annotated, Literal

from pydantic import Field

from rlverdict.common.errors import SettingError
from rlverdict.envs.grid_plan import Cell
from rlverdict.envs.grid_world import GridWorld
from rlverdict.envs.parameters import Count, Probability, checked

_ROOMS_PER_ROW = 5
_FOUR_ROOMS = """
    S...#....
    ....#....
    .........
    ....#....
    #######.#
    ....#....
    .........
    ....#....
    G...#....
"""


class FourRoom(GridWorld):
    """A 9 × 9 grid whose goal, paying 1, is three doors from the start. Difficulty 1 adds a decoy
    of 0.1 in the first room, and at difficulty 2 every other cell also pays −0.005."""

    @checked
    def __init__(
        self,
        reward_free: bool = False,
        difficulty: Annotated[int, Field(ge=0, le=2)] = 0,
        array_observation: bool = False,
        render_mode: str | None = None,
    ) -> None:
        decoy = {(3, 3): 0.1} if difficulty >= 1 else {}
        super().__init__(
            layout=_FOUR_ROOMS,
            success_probability=0.95,
            reward_at={(8, 0): 0.0} if reward_free else decoy,
            default_reward=-0.005 if difficulty == 2 and not reward_free else 0.0,
            array_observation=array_observation,
            render_mode=render_mode,
        )


class NRoom(GridWorld):
    """Square rooms chained in a snake, five to a row. The start is the centre of the middle room,
    which pays 0.01. The first room's centre pays 0.1, and the last one's pays 1 and is terminal.

    Where the middle room is also the last, the start moves off the goal: to the first of two
    rooms, or to the corner of a single one. A trap is a terminal cell diagonally below a centre.
    """

    @checked
    def __init__(
        self,
        nrooms: Count = 7,
        reward_free: bool = False,
        array_observation: bool = False,
        room_size: Annotated[int, Field(ge=2)] = 5,
        success_probability: Probability = 0.95,
        remove_walls: bool = False,
        initial_state_distribution: Literal["center", "uniform"] = "center",
        include_traps: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if include_traps and room_size < 3:
            raise SettingError(("include_traps",), "traps need a room_size of at least 3.")
        corners = [_corner(room, room_size) for room in range(nrooms)]
        centres = [(row + room_size // 2, column + room_size // 2) for row, column in corners]
        nrows, ncols = (max(side) + room_size for side in zip(*corners, strict=True))
        cells = set(product(range(nrows), range(ncols)))
        floor = cells if remove_walls else _floor(corners, centres, room_size)
        start = centres[min(nrooms // 2, nrooms - 2)] if nrooms > 1 else (0, 0)
        # Where two of these are one cell, the later and larger reward stays.
        rewards = {start: 0.01, centres[0]: 0.1, centres[-1]: 1.0}
        traps = [(row + 1, column + 1) for row, column in centres] if include_traps else []
        super().__init__(
            nrows,
            ncols,
            start_coord=(start,) if initial_state_distribution == "center" else tuple(floor),
            terminal_states=(centres[-1], *traps),
            success_probability=success_probability,
            reward_at={} if reward_free else rewards,
            walls=tuple(cells - floor),
            array_observation=array_observation,
            render_mode=render_mode,
        )


def _corner(room: int, size: int) -> Cell:
    """The top-left cell of a room. Every second row of rooms runs from right to left."""
    row, place = divmod(room, _ROOMS_PER_ROW)
    column = _ROOMS_PER_ROW - 1 - place if row % 2 else place
    return row * (size + 1), column * (size + 1)


def _floor(corners: list[Cell], centres: list[Cell], size: int) -> set[Cell]:
    """The rooms, and the straight line from each centre to the next, which cuts the doors."""
    floor = {
        (row + i, column + j) for row, column in corners for i in range(size) for j in range(size)
    }
    for neighbours in pairwise(centres):
        (top, left), (bottom, right) = sorted(neighbours)
        floor.update(product(range(top, bottom + 1), range(left, right + 1)))
    return floor
