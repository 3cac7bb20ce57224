"""A table of cells under a header, before anything is known about what it means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.names import from_spreadsheet_text
from rlverdict.config.source import Source
from rlverdict.importers.vocabulary import PHASE, role_of

Row = tuple[int, Sequence[Any]]
RoleOf = Callable[[str], str | None]
_EVALUATION = "(?i)eval|test|val(id.*)?$"
HEADER_WITHIN, _RULE = 50, re.compile(r" ?[-=:]+( [-=:]+)+ ?")


@dataclass(frozen=True)
class Grid:
    path: Path
    cells: pd.DataFrame  # Indexed by line. Only None, a null or blank text is empty, not NaN.
    line_word: str = "line"  # What the index counts: lines, rows or records.
    separator: str = ""
    short_lines: tuple[int, ...] = ()  # Lines with fewer cells than the header.
    unended_line: int | None = None  # The last line, if no line end follows it.

    @property
    def headers(self) -> list[str]:
        return list(self.cells.columns)

    def evaluated(self, headers: Iterable[str]) -> np.ndarray:
        """The rows that a column such as `mode` marks as evaluations."""
        marks = [self.names(h).str.match(_EVALUATION) for h in filter(PHASE.match, headers)]
        return np.array(marks, bool).reshape(len(marks), len(self.cells)).sum(axis=0) > 0

    def where(self, line: int) -> str:
        return f"{self.path}, {self.line_word} {line}"

    def only(self, is_kept: Any) -> Self:
        return replace(self, cells=self.cells[is_kept])

    def fault(self, is_wrong: Any, problem: str) -> UserError:
        return UserError(f"{self.where(self.cells.index[np.argmax(is_wrong)])}: {problem}")

    def converted(self, header: str, convert: Callable[[Any], Any]) -> np.ndarray:
        try:
            codes, values = pd.factorize(self.cells[header])
        except (TypeError, NotImplementedError):
            raise UserError(f"{self.path}: '{header}' holds lists. Give each a row.") from None
        return np.array([*map(convert, values), convert(None)], dtype=object)[codes]

    def names(self, header: str) -> pd.Series:
        return pd.Series(self.converted(header, as_name), self.cells.index, dtype=object)


def as_name(cell: Any) -> str:
    """Without terminal colours or invisible marks; '' for an empty cell."""
    if cell is None or (isinstance(cell, float) and cell.is_integer()):
        return "" if cell is None else str(int(cell))
    text = re.sub(r"\x1b\[[\d;]*m|\0", "", str(cell)).strip().strip("\ufeff\u200b")
    text = from_spreadsheet_text(text.encode(errors="replace").decode())
    return unicodedata.normalize("NFC", text)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(rows: Sequence[Row], role: RoleOf) -> int | None:
    """Which of the first rows is the header, below any titles and export details."""
    top = [[as_name(cell) for cell in cells] for _, cells in rows[:HEADER_WITHIN]]
    known = [len({role(n) for n in names if re.search(r"[^\d.-]", n)} - {None}) for names in top]
    filled = [sum(map(bool, names)) for names in top]
    usual = max(Counter(filled).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    for position, names in enumerate(top):
        if known[position] > 2 or (known[position] == 2 and filled[position] >= usual - 1):
            return position
        if max(known[position:]) > 2 or known[position + 1 : position + 2] == [2]:
            continue
        # pandas leaves the header of its index empty, and no other column may lack one.
        below = top[position + 1 :]
        unnamed = [*{i for r in below for i, n in enumerate(names[: len(r)]) if r[i] and not n}]
        is_index = unnamed == [0] or (len(unnamed) == 1 and _counts_rows(below, unnamed[0]))
        is_title = filled[position] == 1 and sum(filled[position + 1 : position + 2]) > 1 + is_index
        if (is_index or not unnamed) and filled[position] + len(unnamed) >= usual and not is_title:
            return None if _holds_scores(names) else position
    return None


def _counts_rows(rows: Sequence[Sequence[Any]], at: int) -> bool:
    return all(len(row) > at and as_name(row[at]) == str(k) for k, row in enumerate(rows))


def _holds_scores(names: list[str]) -> bool:
    """Numbers head a table only as the numbers of runs."""
    numbers = [name for name in names if re.fullmatch(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?", name)]
    if len(numbers) == sum(map(bool, names)):
        return numbers not in ([str(i + k) for i in range(len(numbers))] for k in (0, 1))
    return not any(map(role_of, names)) and not all(number.isdigit() for number in numbers)


def from_rows(path: Path, rows: Sequence[Row], role: RoleOf, **details: Any) -> Grid:
    """The table among `rows`, without titles, empty rows, empty margins or repeated headers."""
    if not (rows := [row for row in rows if not all(map(_is_blank, row[1]))]):
        raise UserError(f"{path} is empty. Export the results again.")
    if (position := find_header(rows, role)) is None:
        raise UserError(f"{path} has no header. Add a line such as agent,env,run,score.")
    header, word = rows[position][1], details.get("line_word", "line")
    names, body = [*map(as_name, header)], [row for row in rows[position + 1 :] if row[1] != header]
    below = [cells for _, cells in body[:HEADER_WITHIN]]
    while not names[-1] and not (below and _counts_rows(below, len(names) - 1)):
        names.pop()
    # Dashes under every name are a ruled line, or a row that says "no unit".
    body = list(dropwhile(lambda row: _RULE.fullmatch(" ".join(map(as_name, row[1]))), body))
    width = len(names)
    for line, cells in body:
        if len(cells) > width and not all(map(_is_blank, cells[width:])):
            cure = "Name every column, and put quotes around whatever holds a comma."
            raise UserError(f"{path}, {word} {line}: there are more cells than headers. {cure}")
    padded = [[*cells, *[None] * (width - len(cells))][:width] for _, cells in body]
    frame = pd.DataFrame(padded, [line for line, _ in body], range(width), dtype=object)
    kept = [i for i, name in enumerate(names) if name or not frame[i].map(_is_blank).all()]
    short = tuple(line for line, cells in body if len(cells) < width and word == "line")
    frame = headed(path, frame[kept], [names[i] for i in kept])
    return Grid(path, frame, short_lines=short, **details)


def from_array(path: Path, array: np.ndarray, source: Source) -> Grid:
    """Numbers with no header, of which `wide` says what the last axis counts."""
    if array.ndim == 2 and "score" in source.columns:
        return Grid(path, pd.DataFrame(array).rename(columns=str), "record")
    if array.shape[1:] == (3,) and (array[:, 0] > 1e9).all():  # As TensorBoard downloads them.
        return Grid(path, pd.DataFrame(array[:, 1:], columns=["step", "value"]), "record")
    if source.wide not in ("run", "step") or array.ndim > 2:
        raise UserError(
            f"{path} is a list or matrix of shape {array.shape}. Say what its last axis counts, "
            "with wide=step or wide=run, or number its columns: columns.step=0,columns.score=1."
        )
    matrix = np.atleast_2d(array) if source.wide == "step" else np.atleast_2d(array).T
    run, step = np.indices(matrix.shape).reshape(2, -1)
    frame = pd.DataFrame({"run": run, "checkpoint": step, "value": matrix.ravel()})
    return Grid(path, frame.iloc[:, int(len(matrix) == 1) :], "record")


def headed(path: Path, frame: pd.DataFrame, headers: Iterable[Any]) -> pd.DataFrame:
    """`frame` under `headers`, with '' for the index that pandas writes."""
    names = [re.sub(r"^(Unnamed: 0|__index_level_0__)$", "", as_name(name)) for name in headers]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UserError(f"{path}: {count} columns are called '{name}'. Name each differently.")
    return frame.set_axis(names, axis=1)
