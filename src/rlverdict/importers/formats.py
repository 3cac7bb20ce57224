"""Delimited text, workbooks and Parquet, each read into a grid."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.grid import (
    HEADER_WITHIN,
    Grid,
    RoleOf,
    Row,
    as_name,
    checked_headers,
    find_header,
    grid_from_rows,
    is_blank,
)
from rlverdict.importers.json_tables import read_json
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.vocabulary import role_of

_TEXT = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (*_TEXT, *_JSON, *_PARQUET, *_WORKBOOK)

_SEPARATORS = ",;\t|"
_NOT_DATA = re.compile(r"\A(?:#.*\n|[ \t]*\n|```.*\n|\"?sep=.*\n)+|^```[ \t]*$", re.MULTILINE)


def read_grid(path: Path, source: Source, notes: Notes) -> Grid:
    name = files.plain_name(path)
    mapped = {theirs: ours for ours, theirs in source.columns.items()}

    def role(header: str) -> str | None:
        return mapped.get(header) or role_of(header)

    if name.endswith(_PARQUET):
        return read_parquet(path)
    if name.endswith(_WORKBOOK):
        return _read_workbook(path, source.sheet, role)
    if name.endswith(_JSON):
        return read_json(path, source, notes)
    if name.endswith((*_TEXT, ".txt")) or "." not in name:
        return read_delimited(path, files.read_text(path, source.encoding, notes), role)
    if name.endswith((".pkl", ".pickle", ".pt", ".pth", ".joblib")):
        raise UserError(
            f"{path} is a pickle, which can run any code and so is never opened. "
            "Export its scores as CSV with the program that wrote it."
        )
    raise UserError(
        f"{path} is not a kind of file that can be read. "
        "Unpack it, or save it as CSV, TSV, Parquet, JSON, JSON lines or xlsx."
    )


def read_delimited(path: Path, text: str, role: RoleOf) -> Grid:
    if text.lstrip().startswith(("<!DOCTYPE", "<html", "version https://git-lfs")):
        raise UserError(f"{path} is a web page or a Git LFS pointer. Download the file itself.")
    # Blanking what is not data, instead of deleting it, keeps the line numbers.
    text = _NOT_DATA.sub(lambda match: "\n" * match[0].count("\n"), text)
    # csv.Sniffer gives up on titles and short rows, and can take a decimal comma for a separator.
    separator = max(_SEPARATORS, key=lambda mark: _fit(path, text, mark, role))
    if _fit(path, text, separator, role)[0] <= 0:
        separator = "\t"  # One column, whose commas can only be within numbers.
    files.check_size(path, text.count(separator) + text.count("\n"), files.MOST_CELLS, "cells")
    rows = list(_rows(path, text, separator))
    unended = rows[-1][0] if rows and not text.rstrip(" \t").endswith("\n") else None
    return grid_from_rows(path, rows, role, separator=separator, unended_line=unended)


def _rows(path: Path, text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if cells and not (len(cells) == 1 and cells[0].startswith("# ")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quotation mark is out of place, or the line is cut short "
            f"({error}). Mend the line."
        ) from None


def _fit(path: Path, text: str, separator: str, role: RoleOf) -> tuple[int, int, int]:
    """How well `separator` explains the top of the file; larger is better."""
    top = islice(_rows(path, text[:100_000], separator, strict=False), HEADER_WITHIN)
    rows = [row for row in top if not all(map(is_blank, row[1]))]
    position = find_header(rows, role)
    if position is None or len(header := rows[position][1]) < 2:
        return 0, 0, 0
    known = len({role(as_name(cell)) for cell in header} - {None})
    matching = sum(len(cells) == len(header) for _, cells in rows[position:])
    return 1 + known, matching, len(header)


def read_parquet(path: Path) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    files.check_size(path, path.stat().st_size, files.MOST_BINARY_BYTES, "bytes")
    with files.as_damage(path, "Parquet file"):
        # Text stays a dictionary, or one long name in many rows could fill the memory.
        texts = [f.name for f in pq.read_schema(path) if "string" in str(f.type)]
        with pq.ParquetFile(path, read_dictionary=texts) as file:
            meta = file.metadata
            groups = [meta.row_group(i) for i in range(meta.num_row_groups)]
            values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
            unpacked = max(8 * values, sum(group.total_byte_size for group in groups))
            files.check_size(path, meta.num_rows, files.MOST_POINTS, "rows")
            files.check_size(path, unpacked, files.MOST_BINARY_BYTES, "bytes")
            content = file.read()
        # Arrow's types keep a null apart from NaN.
        frame = content.to_pandas(
            ignore_metadata=True,
            types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind),
        )
    frame.columns = pd.Index(checked_headers(path, [as_name(name) for name in frame.columns]))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return Grid(path, frame, "row")


def _read_workbook(path: Path, sheet: str | None, role: RoleOf) -> Grid:
    import openpyxl

    data = files.read_archive(path, "xlsx workbook")
    with files.as_damage(path, "xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and extensions, which do not matter here.
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
        title = _choose_sheet(path, book, sheet, role)
        rows = list(_sheet_rows(path, book[title]))
        formulas = openpyxl.load_workbook(data, read_only=True)[title]
        for (line, values), (_, written) in zip(rows, _sheet_rows(path, formulas), strict=True):
            if any(v is None and w is not None for v, w in zip(values, written, strict=True)):
                raise UserError(
                    f"{path}, row {line}: a formula has no stored value. "
                    "Open the workbook in a spreadsheet and save it, or paste values."
                )
    return grid_from_rows(path, rows, role, line_word="row")


def _sheet_rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    count = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        count += len(cells) + 1
        files.check_size(path, count, files.MOST_CELLS, "cells")
        if cells:
            yield line, cells


def _choose_sheet(path: Path, book: Any, wanted: str | None, role: RoleOf) -> str:
    titles = [sheet.title for sheet in book.worksheets]
    if wanted is not None:
        by_position = {str(position): title for position, title in enumerate(titles, start=1)}
        if wanted not in titles and wanted not in by_position:
            raise UserError(f"{path} has no sheet '{wanted}'. {did_you_mean(wanted, titles)}")
        return wanted if wanted in titles else by_position[wanted]
    with_numbers = [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and any(
            isinstance(cell, int | float) or role(as_name(cell)) == "score"
            for _, cells in islice(_sheet_rows(path, sheet), HEADER_WITHIN)
            for cell in cells
        )
    ]
    if len(with_numbers) > 1:
        raise UserError(
            f"{path} has numbers on the sheets {quoted(with_numbers)}. "
            f"Choose one, as in sheet={with_numbers[0]}."
        )
    return (with_numbers or titles)[0]
