"""A table of cells under a header, before anything is known about what it means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.names import from_spreadsheet_text
from rlverdict.importers.vocabulary import role_of

Row = tuple[int, Sequence[Any]]
RoleOf = Callable[[str], str | None]

HEADER_WITHIN = 50
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Grid:
    path: Path
    cells: pd.DataFrame
    """Indexed by line. Only None, a null or blank text is empty: NaN is a value."""
    line_word: str = "line"
    """What the index counts: lines, rows or records."""
    separator: str = ""
    short_lines: tuple[int, ...] = ()
    """Lines with fewer cells than the header."""
    unended_line: int | None = None
    """The last line, if no line end follows it."""

    @property
    def headers(self) -> list[str]:
        return list(self.cells.columns)

    def where(self, line: int) -> str:
        return f"{self.path}, {self.line_word} {line}"

    def names(self, header: str) -> pd.Series:
        """A column as names, with '' for an empty cell."""
        column = self.cells[header]
        try:
            codes, values = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise UserError(
                f"{self.path}: column '{header}' holds lists. Give each value a row of its own."
            ) from None
        texts = np.array([*map(as_name, values), ""], dtype=object)
        return pd.Series(texts[codes], column.index, dtype=object)


def as_name(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    text = _TERMINAL_COLOUR.sub("", str(cell)).replace("\0", "").strip().strip("\ufeff\u200b")
    return unicodedata.normalize(
        "NFC", from_spreadsheet_text(text.encode(errors="replace").decode())
    )


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(rows: Sequence[Row], role: RoleOf = role_of) -> int | None:
    """Which of the first rows is the header, below any titles and export details."""
    top = [[as_name(cell) for cell in cells] for _, cells in rows[:HEADER_WITHIN]]
    known = [len({role(name) for name in names} - {None}) for names in top] + [0]
    filled = [sum(map(bool, names)) for names in top]
    usual = max(Counter(filled).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    for position, names in enumerate(top):
        if known[position] > 2 or (known[position] == 2 and filled[position] >= usual - 1):
            return position
        if max(known[position:]) > 2 or known[position + 1] == 2:
            continue
        # pandas leaves the header of its index empty, and no other column may lack one.
        below = top[position + 1 :]
        unnamed = [i for i, name in enumerate(names) if not name and _any_in(below, i)]
        is_index = unnamed == [0] or (len(unnamed) == 1 and _counts_rows(below, unnamed[0]))
        if (is_index or not unnamed) and filled[position] + len(unnamed) >= usual:
            if filled[position] == 1 and sum(filled[position + 1 : position + 2]) > 1 + is_index:
                continue
            return None if _holds_scores(names) else position
    return None


def _any_in(rows: Sequence[Sequence[Any]], column: int) -> bool:
    return any(len(row) > column and not is_blank(row[column]) for row in rows)


def _counts_rows(rows: Sequence[Sequence[Any]], column: int) -> bool:
    return all(
        len(row) > column and as_name(row[column]) == str(number) for number, row in enumerate(rows)
    )


def _holds_scores(names: list[str]) -> bool:
    """Numbers head a table only as the numbers of runs."""
    numbers = [name for name in names if re.fullmatch(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?", name)]
    if len(numbers) == sum(map(bool, names)):
        return numbers not in ([str(i + k) for i in range(len(numbers))] for k in (0, 1))
    return not any(map(role_of, names)) and not all(number.isdigit() for number in numbers)


def grid_from_rows(path: Path, rows: Sequence[Row], role: RoleOf = role_of, **details: Any) -> Grid:
    """The table among `rows`, without titles, empty rows, empty margins or repeated headers."""
    rows = [row for row in rows if not all(map(is_blank, row[1]))]
    if not rows:
        raise UserError(f"{path} is empty. Export the results again.")
    position = find_header(rows, role)
    if position is None:
        raise UserError(
            f"{path} has no header in its first {HEADER_WITHIN} lines. "
            "Add a line that names every column, such as agent,env,run,score."
        )
    header = rows[position][1]
    names = [as_name(cell) for cell in header]
    below = [cells for _, cells in rows[position + 1 : position + HEADER_WITHIN]]
    while not names[-1] and not (below and _counts_rows(below, len(names) - 1)):
        names.pop()
    width, word = len(names), details.get("line_word", "line")
    lines: list[int] = []
    body, short = [], []
    for line, cells in rows[position + 1 :]:
        if cells == header or (not lines and _is_rule(cells)):
            continue
        if len(cells) > width and not all(map(is_blank, cells[width:])):
            raise UserError(
                f"{path}, {word} {line}: there are more cells than the header's {width}. Name "
                "every column, and put quotes around a name or a number that holds a comma."
            )
        if len(cells) < width:
            short.append(line)
        lines.append(line)
        body.append(cells if len(cells) == width else [*cells, *[None] * width][:width])
    frame = pd.DataFrame(body, index=lines, columns=range(width), dtype=object)
    margins = [i for i, name in enumerate(names) if not name and frame[i].map(is_blank).all()]
    frame = frame.drop(columns=margins)
    frame.columns = pd.Index(checked_headers(path, [names[i] for i in map(int, frame.columns)]))
    return Grid(path, frame, short_lines=tuple(short) if word == "line" else (), **details)


def _is_rule(cells: Sequence[Any]) -> bool:
    """Dashes under every name: a ruled line, or a row that says "no unit"."""
    return len(cells) > 1 and all(re.fullmatch(r"[-=:]+", as_name(cell)) for cell in cells)


def checked_headers(path: Path, names: list[str]) -> list[str]:
    """`names`, with '' for the index that pandas writes."""
    names = [re.sub(r"^(Unnamed: 0|__index_level_0__)$", "", name) for name in names]
    for name, count in Counter(names).items():
        if count > 1:
            what = f"are called '{name}'" if name else "have no name"
            raise UserError(f"{path}: {count} columns {what}. Give each a name of its own.")
    return names
