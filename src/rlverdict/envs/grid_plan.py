"""The floor plan of a grid, from coordinates or from a text map."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from rlverdict.common.errors import SettingError

Cell = tuple[int, int]
"""(row, column), with row 0 at the top."""

DEFAULT_WALLS = ((1, 1), (2, 2))

_SYMBOLS = "'#' wall, '.' floor, 'S' start, 'G' goal, 'r' reward, 'T' trap"
_RLBERRY_SYMBOLS = str.maketrans("OIR", ".SG")


def _as_cell_list(cells: Any) -> Any:
    is_one_cell = hasattr(cells, "__len__") and any(not hasattr(c, "__len__") for c in cells)
    return [cells] if is_one_cell else cells


def _as_rewards_by_cell(rewards: Any) -> Any:
    """YAML has no tuples for keys, so a key may be text, and the whole a list of entries."""
    try:
        if isinstance(rewards, Mapping):
            return {
                tuple(re.findall(r"[^\s,()\[\]]+", cell)) if isinstance(cell, str) else cell: reward
                for cell, reward in rewards.items()
            }
        return {tuple(cell[0] if len(cell) == 1 else cell): reward for *cell, reward in rewards}
    except (TypeError, ValueError):
        raise ValueError("should be a list of [row, column, reward] entries.") from None


Cells = Annotated[tuple[Cell, ...], BeforeValidator(_as_cell_list)]
RewardsByCell = Annotated[dict[Cell, float], BeforeValidator(_as_rewards_by_cell)]


class GridPlan(NamedTuple):
    nrows: int
    ncols: int
    starts: tuple[Cell, ...]
    terminals: tuple[Cell, ...]
    rewards: dict[Cell, float]
    walls: tuple[Cell, ...]


def plan_from_coordinates(
    shape: tuple[int, int],
    starts: tuple[Cell, ...],
    terminals: tuple[Cell, ...] | None,
    walls: tuple[Cell, ...] | None,
    rewards: dict[Cell, float] | None,
) -> GridPlan:
    corner = (shape[0] - 1, shape[1] - 1)
    if corner in (walls or ()) and walls is not DEFAULT_WALLS and None in (terminals, rewards):
        raise SettingError(
            ("walls",),
            f"{corner} is the default goal. Leave it open, or give reward_at and terminal_states.",
        )
    terminals = (corner,) if terminals is None else terminals
    rewards = {corner: 1.0} if rewards is None else rewards
    if walls is DEFAULT_WALLS:  # Nobody asked for these, so they give way.
        in_use = {*starts, *terminals, *rewards}
        walls = tuple(cell for cell in walls if _inside(cell, shape) and cell not in in_use)
    return _checked(GridPlan(*shape, starts, terminals, rewards, walls or ()))


def plan_from_layout(layout: str | tuple[str, ...], rewards: dict[Cell, float] | None) -> GridPlan:
    """`layout` has a line for each row. Spaces mean nothing. `rewards` overrides the map's."""
    lines = layout.splitlines() if isinstance(layout, str) else layout
    rows = ["".join(line.split()).translate(_RLBERRY_SYMBOLS) for line in lines if line.strip()]
    for number, row in enumerate(rows):
        if unknown := [symbol for symbol in row if symbol not in "#.SGrT"]:
            raise SettingError(("layout",), f"row {number} holds {unknown[0]!r}. Use {_SYMBOLS}.")
        if len(row) != len(rows[0]):
            raise SettingError(
                ("layout",),
                f"row {number} has {len(row)} cells, but row 0 has {len(rows[0])}. "
                "Write '.' for an empty cell.",
            )

    def cells(symbols: str) -> tuple[Cell, ...]:
        return tuple(
            (i, j) for i, row in enumerate(rows) for j, s in enumerate(row) if s in symbols
        )

    if not cells("S"):
        raise SettingError(("layout",), "there is no start. Mark one with 'S'.")
    rewards = {**dict.fromkeys(cells("Gr"), 1.0), **(rewards or {})}
    return _checked(GridPlan(len(rows), len(rows[0]), cells("S"), cells("GT"), rewards, cells("#")))


def _inside(cell: Cell, shape: tuple[int, int]) -> bool:
    return 0 <= cell[0] < shape[0] and 0 <= cell[1] < shape[1]


def _checked(plan: GridPlan) -> GridPlan:
    if not plan.starts:
        raise SettingError(("start_coord",), "give a cell, such as [0, 0].")
    walls = set(plan.walls)
    named: dict[str, Iterable[Cell]] = {
        "walls": plan.walls,
        "start_coord": plan.starts,
        "terminal_states": plan.terminals,
        "reward_at": plan.rewards,
    }
    for key, cells in named.items():
        for cell in cells:
            if not _inside(cell, (plan.nrows, plan.ncols)):
                raise SettingError(
                    (key,),
                    f"{cell} is outside the grid. Rows run from 0 to {plan.nrows - 1} "
                    f"and columns from 0 to {plan.ncols - 1}.",
                )
            if key != "walls" and cell in walls:
                raise SettingError((key,), f"{cell} is a wall. Choose an open cell.")
    return plan
