"""Delimited text, workbooks, Parquet and arrays, each read into a grid."""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers import files, grid
from rlverdict.importers.grid import HEADER_WITHIN, Grid, RoleOf, Row, as_name
from rlverdict.importers.json_tables import read_json
from rlverdict.importers.notes import TORN, Notes, brief, offer, quoted
from rlverdict.importers.vocabulary import STEPS, folded, is_return, is_summary, role_of

_TABLE = re.compile(r".*\.(csv|tsv|tab|json|jsonl|ndjson|parquet|pq|xlsx|xlsm)")
_SETTINGS = r"(.*[-_])?(config|args|h?params|hyperparams|settings|meta|metadata|manifest)\.json"
_NOT_DATA = re.compile(r"\A(?:#.*\n|[ \t]*\n|```.*\n|\"?sep=.*\n)+|^```[ \t]*$", re.MULTILINE)


def is_table(path: Path) -> bool:
    return bool(_TABLE.fullmatch(name := files.plain_name(path))) and not re.match(_SETTINGS, name)


def read_grid(path: Path, source: Source, notes: Notes, is_log: bool = False) -> Grid:
    """A log may be empty, or end in a line that is still being written."""
    mapped = {source.tag: "score"} | {theirs: ours for ours, theirs in source.columns.items()}

    def role(header: str) -> str | None:
        logged = "score" if is_return(header) else "step" if folded(header) in STEPS else None
        return mapped.get(header) or role_of(header) or logged

    match Path(files.plain_name(path)).suffix[1:]:
        case "parquet" | "pq":
            return _read_parquet(path)
        case "npy":
            return grid.from_array(path, read_array(path, files.read_bytes(path)), source)
        case "xlsx" | "xlsm":
            return _read_workbook(path, source.sheet, role)
        case "json" | "jsonl" | "ndjson":
            is_blank = is_log and not re.search(rb"[]}]", files.read_bytes(path))
            return Grid(path, pd.DataFrame()) if is_blank else read_json(path, source, role, notes)
        case "csv" | "tsv" | "tab" | "txt" | "log" | "dat" | "":
            text = files.read_text(path, source.encoding, notes)
            return read_log(path, text, role, notes) if is_log else _read_text(path, text, role)
        case "pkl" | "pickle" | "pt" | "pth" | "joblib":
            raise UserError(f"{path} is a pickle, which can run code and is never opened. Use CSV.")
    raise UserError(f"{path} cannot be read. Unpack it, or save it as CSV, Parquet, JSON or xlsx.")


def read_log(path: Path, text: str, role: RoleOf, notes: Notes) -> Grid:
    """A program's CSV log without a last line that is torn, or is a total."""
    whole, _, last = text.rpartition("\n")
    is_torn = whole and (last.count('"') % 2 or re.search(r"([-+]|\d[eE])$", last))
    text = whole + "\n" if is_torn else text
    found = _read_text(path, text, role) if "\n" in text.strip() else Grid(path, pd.DataFrame())
    if (is_short := found.cells.index.isin(found.short_lines))[:-1].any():
        raise found.fault(is_short, "the line is cut short. Complete or delete it.")
    if is_torn or is_short.any():
        notes.add(TORN, f"line of {brief(path)}")
    if len(is_short) > 1 and is_summary(as_name(found.cells.iloc[-1, 0])):
        is_short[-1] = True
        notes.add("Rows of totals or averages were left out: {}.", brief(path))
    return found.only(~is_short)


def _read_text(path: Path, text: str, role: RoleOf) -> Grid:
    if text.lstrip().startswith(("<!DOCTYPE", "<html", "version https://git-lfs")):
        raise UserError(f"{path} is a web page or a Git LFS pointer. Download the file itself.")
    # Blanking what is not data, instead of deleting it, keeps the line numbers.
    text = _NOT_DATA.sub(lambda match: "\n" * match[0].count("\n"), text)
    # csv.Sniffer gives up on titles and short rows, and can take a decimal comma for a separator.
    # If no mark fits there is one column, whose commas can only be within numbers.
    fits = {mark: _fit(path, text, mark, role) for mark in ",;\t|"}
    separator = max(fits, key=fits.__getitem__) if any(fits.values()) else "\t"
    files.check_size(path, text.count(separator) + text.count("\n"), files.MOST_CELLS, "cells")
    rows = list(_rows(path, text, separator))
    unended = rows[-1][0] if rows and not text.rstrip(" \t").endswith("\n") else None
    return grid.from_rows(path, rows, role, separator=separator, unended_line=unended)


def _rows(path: Path, text: str, mark: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (len(cells) == 1 and cells[0].startswith("# ")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f"a quotation mark is out of place, or the line is cut short ({error})"
        raise UserError(f"{path}, line {line}: {problem}. Fix the line.") from None


def _fit(path: Path, text: str, mark: str, role: RoleOf) -> tuple[int, ...]:
    """How well the separator `mark` explains the top of the file; larger is better."""
    rows = list(islice(_rows(path, text[:100_000], mark, strict=False), HEADER_WITHIN))
    if (position := grid.find_header(rows, role)) is None or len(header := rows[position][1]) < 2:
        return ()
    known = len({role(as_name(cell)) for cell in header} - {None})
    return known, sum(len(cells) == len(header) for _, cells in rows[position:]), len(header)


def read_array(path: Path, data: bytes) -> np.ndarray:
    """The numbers in the content of an npy file."""
    npy, file = np.lib.format, io.BytesIO(data)
    with files.as_damage(path, "NumPy array"):
        shape, _, dtype = getattr(npy, f"read_array_header_{npy.read_magic(file)[0]}_0")(file)
        if dtype.kind not in "fiu":
            raise UserError(f"{path} holds objects, and a pickle is never opened. Save floats.")
        files.check_size(path, math.prod(shape) * 8, files.MOST_BYTES)
        return np.load(io.BytesIO(data), allow_pickle=False).astype(float)


def _read_parquet(path: Path) -> Grid:
    import pyarrow.parquet as pq

    with files.as_damage(path, "Parquet file"):
        meta = pq.read_metadata(path)
        groups = [meta.row_group(i) for i in range(meta.num_row_groups)]
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        unpacked = max(8 * values, sum(g.total_byte_size for g in groups), path.stat().st_size)
        files.check_size(path, meta.num_rows, files.MOST_POINTS, "rows")
        files.check_size(path, unpacked, files.MOST_BINARY_BYTES)
        # Text stays a dictionary, or one long name in many rows could fill the memory, and the
        # rest keeps Arrow's types, in which a null is not NaN.
        texts = [field.name for field in pq.read_schema(path) if "string" in str(field.type)]
        content = pq.ParquetFile(path, read_dictionary=texts).read()
        types = {t: pd.ArrowDtype(t) for t in content.schema.types if "dictionary" not in str(t)}
        frame = content.to_pandas(ignore_metadata=True, types_mapper=types.get)
    frame.index += 1
    return Grid(path, grid.headed(path, frame, frame.columns), "row")


def _read_workbook(path: Path, wanted: str | None, role: RoleOf) -> Grid:
    import openpyxl

    # The warnings are about styles and extensions, which do not matter here.
    with files.as_damage(path, "xlsx workbook"), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(files.read_archive(path), read_only=True, data_only=True)
        sheets = {str(k): sheet for k, sheet in enumerate(book.worksheets, start=1)}
        sheets |= {sheet.title: sheet for sheet in book.worksheets}
        if wanted is not None and wanted not in sheets:
            raise UserError(f"{path} has no sheet '{wanted}'. {did_you_mean(wanted, sheets)}")
        titles = [wanted] if wanted else [s.title for s in book if _has_numbers(path, s, role)]
        if len(titles) > 1:
            cure = f"Choose one, as in {offer(sheet=titles[0])}"
            raise UserError(f"{path} has numbers on the sheets {quoted(titles)}. {cure}")
        rows = list(_sheet_rows(path, sheet := sheets[(titles or ["1"])[0]]))
        formulas = openpyxl.load_workbook(files.read_archive(path), read_only=True)[sheet.title]
        for (line, values), (_, written) in zip(rows, _sheet_rows(path, formulas), strict=True):
            if values.count(None) > written.count(None):
                cure = "Open the workbook in a spreadsheet and save it, or paste values."
                raise UserError(f"{path}, row {line}: a formula has no stored value. {cure}")
    return grid.from_rows(path, rows, role, line_word="row")


def _sheet_rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    count = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        files.check_size(path, count := count + len(cells) + 1, files.MOST_CELLS, "cells")
        yield from [(line, cells)] if cells else ()


def _has_numbers(path: Path, sheet: Any, role: RoleOf) -> bool:
    top = [cell for _, cells in islice(_sheet_rows(path, sheet), HEADER_WITHIN) for cell in cells]
    found = (isinstance(cell, int | float) or role(as_name(cell)) == "score" for cell in top)
    return sheet.sheet_state == "visible" and any(found)
