"""Columns of numbers, as programs and spreadsheets in any country write them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rlverdict.common.errors import UserError
from rlverdict.common.numbers import parse_number
from rlverdict.importers.grid import Grid

_EMPTY = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none"}
# pandas drops a thousands mark wherever it stands, and so would read 1,5 as 15.
_SPELLING = {
    mark: re.compile(
        rf"[-+]?(?:nan|inf|infinity|(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’_]\d{{3}})+)"
        rf"(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?)"
    )
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}


def read_numbers(
    grid: Grid, headers: Sequence[str], decimal: str | None, booleans: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The values of these columns, and which cells are empty; both are [row, column].

    The columns share one decimal mark. It is the only mark that fits every cell or, where both
    fit and give different numbers, the user's choice.
    """
    if grid.separator in (",", "\t") and decimal != "comma":
        with suppress(pa.ArrowInvalid):
            plain = [_plain(grid, header, pa.float64()) for header in headers]
            return np.column_stack(plain), np.column_stack([c.is_null() for c in plain])
    values = np.full((len(grid.cells), len(headers)), np.nan)
    empty = grid.cells[list(headers)].isna().to_numpy(copy=True)
    texts: dict[str, list[tuple[int, int]]] = {}
    for k, (_, column) in enumerate(grid.cells[list(headers)].items()):
        if pd.api.types.is_any_real_numeric_dtype(column):
            values[:, k] = column.to_numpy(dtype=float, na_value=np.nan)
            continue
        for i, cell in enumerate(column.tolist()):
            if type(cell) is float or (type(cell) is int and abs(cell) < 1e308):
                values[i, k], empty[i, k] = cell, empty[i, k] and column.dtype != object
            elif (text := _tidy(cell)) in ("true", "false") and booleans:
                values[i, k] = text == "true"
            elif text in _EMPTY:
                empty[i, k] = True
            else:
                texts.setdefault(text, []).append((i, k))
    mark, wrong, problem = _decimal_mark(list(texts), decimal, grid.separator)
    if problem:
        i, k = texts[wrong][0]
        cell = f"'{grid.cells[headers[k]].iloc[i]!s:.40}' in column '{headers[k]}'"
        raise UserError(f"{grid.where(grid.cells.index[i])}: {cell} {problem}")
    for text, place in ((text, place) for text, places in texts.items() for place in places):
        values[place] = _value(text, mark)
    return values, empty


def _plain(grid: Grid, header: str, kind: pa.DataType) -> pa.Array:
    """The quick way, for text as programs write it."""
    cells = [None if cell == "" else cell for cell in grid.cells[header].tolist()]
    return pa.array(cells, pa.string()).cast(kind)


def _decimal_mark(texts: list[str], declared: str | None, separator: str) -> tuple[str, str, str]:
    """The mark or else, after it, a text that is in the way and what is wrong with it."""
    misfits = {m: [t for t in texts if not form.fullmatch(t)] for m, form in _SPELLING.items()}
    if neither := {*misfits["point"]} & {*misfits["comma"]}:
        text = next(text for text in texts if text in neither)
        cure = "Write a plain number, NaN if the run diverged, or nothing if it failed."
        if re.search(r"±|\+/?-", text):
            cure = "A mean and its spread are not enough: give each run's own score."
        elif not re.search(r"\d|^#", text):
            cure = "Fix it or, if the column holds names, say which, as in columns.agent=HEADER."
        return "", text, f"is not a number. {cure}"
    if declared and misfits[declared]:
        return "", misfits[declared][0], f"does not fit decimal={declared}. Fix either."
    if all(misfits.values()):
        problem = f"has a decimal comma, but '{misfits['comma'][0]}' has a point. Use one mark."
        return "", misfits["point"][0], problem
    # Semicolons come from countries where a point may stand between thousands.
    doubtful = [text for text in texts if "," in text or ("." in text and separator == ";")]
    if doubtful and not declared and not any(misfits.values()):
        either = " or ".join(f"{_value(doubtful[0], mark):g}" for mark in _SPELLING)
        return "", doubtful[0], f"could be {either}. Set decimal=point or decimal=comma."
    return declared or ("comma" if misfits["point"] else "point"), "", ""


def read_counts(grid: Grid, header: str, may_be_empty: bool = True) -> np.ndarray:
    """A column of whole numbers, such as steps, with NaN for an empty cell."""
    if pd.api.types.is_any_real_numeric_dtype(column := grid.cells[header]):
        counts = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        try:
            counts = np.asarray(_plain(grid, header, pa.int64()), dtype=float)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            # 1000.000 shows that the point in 500.000 does not stand between thousands.
            texts = "\n".join(column.astype(str).dropna().unique())
            marks = set(re.findall(r"(?m)^ *(?:0|\d{4,})([.,])\d+ *$", texts))
            counts = grid.converted(header, lambda cell: _count(cell, marks)).astype(float)
    wrong = (counts < 0) | (counts > 2**53) | (np.floor(counts) < counts)
    if (wrong := wrong | (np.isnan(counts) & (not may_be_empty))).any():
        problem = f"'{column.iloc[wrong.argmax()]!s:.40}' in column '{header}' is not a count."
        raise grid.fault(wrong, f"{problem} Write a whole number from 0.")
    return counts


def _count(cell: Any, decimal_marks: set[str]) -> float:
    if (text := _tidy(cell)) in _EMPTY or text == "nan":
        return np.nan
    if re.fullmatch(r"[0-9]+|[1-9]\d{0,2}(?:[.,' ’]\d{3})+", text) and not decimal_marks & {*text}:
        return float(re.sub(r"\D", "", text))
    if text.count(",") == 1 and "." not in text[text.index(",") :]:
        text = text.replace(".", "").replace(",", ".")
    number = parse_number(re.sub(r"[, ]", "", text).upper())
    return -1.0 if number is None or abs(number) > 2**53 else float(number)


def _tidy(cell: Any) -> str:
    text = unicodedata.normalize("NFKC", str(cell)).replace("−", "-").replace("∞", "inf")
    return text.strip().lower().removeprefix("'")


def _value(text: str, mark: str) -> float:
    text = text.replace(".", "").replace(",", ".") if mark == "comma" else text
    return float(re.sub(r"[, '’]", "", text))
