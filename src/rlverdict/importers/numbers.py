"""Columns of numbers, as programs and spreadsheets in any country write them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.numbers import parse_number
from rlverdict.importers.grid import Grid

_EMPTY = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none"}
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)")
# pandas drops a thousands mark wherever it stands, and so would read 1,5 as 15.
_SPELLING = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’_]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
        r"(?:e[-+]?\d+)?"
    )
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,' ’]\d{3})+")


def read_numbers(
    grid: Grid, headers: Sequence[str], decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The values of these columns, and which cells are empty; both are [row, column].

    The columns share one decimal mark. It is the only mark that fits every cell or, where both
    fit and give different numbers, the user's choice.
    """
    values = np.full((len(grid.cells), len(headers)), np.nan)
    empty = np.zeros(values.shape, dtype=bool)
    texts: dict[str, tuple[int, str, Any]] = {}
    pending = []
    for k, header in enumerate(headers):
        column = grid.cells[header]
        if pd.api.types.is_any_real_numeric_dtype(column):
            values[:, k] = column.to_numpy(dtype=float, na_value=np.nan)
            empty[:, k] = column.isna()
            continue
        if column.dtype != object:
            column = column.astype(object).where(column.notna(), None)
        for i, (line, cell) in enumerate(zip(column.index.tolist(), column.tolist(), strict=True)):
            if type(cell) is float or (type(cell) is int and abs(cell) < 1e308):
                values[i, k] = cell
            elif (text := _tidy(cell)) in _EMPTY:
                empty[i, k] = True
            else:
                texts.setdefault(text, (line, header, cell))
                pending.append((i, k, text))
    mark = _decimal_mark(grid, texts, decimal)
    for i, k, text in pending:
        values[i, k] = _value(text, mark)
    return values, empty


def read_counts(grid: Grid, header: str) -> np.ndarray:
    """A column of whole numbers, such as steps, with NaN for an empty cell."""
    column = grid.cells[header]
    if pd.api.types.is_any_real_numeric_dtype(column):
        counts = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, names = pd.factorize(grid.names(header))
        counts = np.array([_count(name) for name in names], dtype=float)[codes]
    wrong = (counts < 0) | (counts > 2**53) | (np.floor(counts) < counts)
    if wrong.any():
        line, cell = column.index[wrong.argmax()], column.iloc[wrong.argmax()]
        raise UserError(
            f"{grid.where(line)}: '{cell!s:.40}' in column '{header}' is not a count. "
            "Write a whole number from 0, or delete the line if it holds no result."
        )
    return counts


def _count(name: str) -> float:
    if name.isascii() and name.isdigit():
        return float(name)
    text = _tidy(name)
    if text in _EMPTY or text == "nan":
        return np.nan
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    if text.count(",") == 1 and "." not in text[text.index(",") :]:
        text = text.replace(".", "").replace(",", ".")
    number = parse_number(re.sub(r"[, ]", "", text).upper())
    return -1.0 if number is None or abs(number) > 2**53 else float(number)


def _tidy(cell: Any) -> str:
    if cell is None or cell is pd.NA:
        return ""
    text = str(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("∞", "inf")
    return text.strip().lower().removeprefix("'")


def _value(text: str, mark: str) -> float:
    if mark == "comma":
        text = text.replace(".", "").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return float(re.sub(r"[, '’]", "", text))


def _decimal_mark(grid: Grid, texts: dict[str, tuple[int, str, Any]], declared: str | None) -> str:
    def fault(text: str, problem: str) -> UserError:
        line, header, cell = texts[text]
        return UserError(f"{grid.where(line)}: '{cell!s:.40}' in column '{header}' {problem}")

    def misfit(mark: str) -> str | None:
        fits = _SPELLING[mark].fullmatch
        return next((t for t in texts if not fits(t) and not _NOT_FINITE.fullmatch(t)), None)

    misfits = {mark: misfit(mark) for mark in _SPELLING if declared in (None, mark)}
    marks = [mark for mark, text in misfits.items() if text is None]
    if not marks:
        for text in texts:
            if not any(form.fullmatch(text) for form in (*_SPELLING.values(), _NOT_FINITE)):
                raise fault(text, f"is not a number. {_cure(text)}")
        if declared:
            raise fault(str(misfits[declared]), f"does not fit decimal={declared}. Mend either.")
        raise fault(
            str(misfits["point"]),
            f"has a decimal comma, but '{misfits['comma']}' has a point. Use one mark throughout.",
        )
    if len(marks) == 2:
        # Semicolons come from countries where a point may stand between thousands.
        doubtful = ",." if grid.separator == ";" else ","
        for text in texts:
            if any(sign in text for sign in doubtful):
                either = " or ".join(f"{_value(text, mark):g}" for mark in marks)
                raise fault(text, f"could be {either}. Set decimal=point or decimal=comma.")
    return marks[0]


def _cure(text: str) -> str:
    if "±" in text or "+-" in text or "+/-" in text:
        return "A mean and its spread are not enough: give each run's own score."
    if not re.search(r"\d", text) and not text.startswith("#"):
        return (
            "Delete the line if it holds no result; if the column holds names, say which, "
            "as in columns.agent=HEADER."
        )
    return "Write a plain number such as -12.5, NaN if the run diverged, or nothing if it failed."
