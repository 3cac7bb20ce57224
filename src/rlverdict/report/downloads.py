"""The files that a reader can take from the page. They are inside it, so it can still be mailed."""

import base64
import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from rlverdict.common.names import labels, spreadsheet_text
from rlverdict.report.latex import latex_of
from rlverdict.report.tables.table import Table
from rlverdict.report.words import MISSING

# Beyond this the page draws a PNG itself, when one is asked for.
_MOST_BYTES_OF_PNG = 3_000_000
_NUMBER = r"[−+]?\d[\d,]*(?:\.\d+)?(?:e[−+-]?\d+)?"
_ESTIMATE = re.compile(rf"({_NUMBER})(?: \[({_NUMBER}), ({_NUMBER})\])?([*†]*)")


class Downloads:
    """`files` holds each one by its name, in Base64."""

    def __init__(self, figures: Mapping[str, Path]) -> None:
        self.files: dict[str, str] = {}
        room = _MOST_BYTES_OF_PNG
        # A catalog that keeps the figures in memory has no files of them.
        for name, png in figures.items() if isinstance(figures, Mapping) else ():
            self._add(f"{name}.pdf", png.with_suffix(".pdf").read_bytes())
            if (size := png.stat().st_size) <= room:
                room -= size
                self._add(f"{name}.png", png.read_bytes())

    def table(self, table: Table) -> str:
        """Add a table as LaTeX and as CSV, and return the stem of their names."""
        stem = labels([table.title])[table.title]
        stem += f"_{len(self.files)}" * (f"{stem}.csv" in self.files)
        self._add(f"{stem}.tex", latex_of([table]).encode())
        self._add(f"{stem}.csv", csv_of(table).encode(errors="replace"))
        return stem

    def _add(self, name: str, data: bytes) -> None:
        self.files[name] = base64.b64encode(data).decode()


def csv_of(table: Table) -> str:
    """Every row, as rounded on the page. Numbers are plain, and an interval's ends and a
    footnote's mark get columns of their own."""
    columns: list[list[str]] = []
    for is_numeric, (name, *cells) in zip(
        table.numeric, zip(table.header, *table.rows, *table.further_rows, strict=True), strict=True
    ):
        parts = [_parts(cell, is_numeric) for cell in cells]
        for place, suffix in enumerate(("", " low", " high", " note")):
            if not suffix or any(each[place] for each in parts):
                columns.append([spreadsheet_text(name + suffix), *(each[place] for each in parts)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def _parts(cell: str, is_numeric: bool) -> list[str]:
    if is_numeric and (found := _ESTIMATE.fullmatch(cell)):
        return [part.replace("−", "-").replace(",", "") for part in found.groups("")]
    return ["" if cell == MISSING else spreadsheet_text(cell), "", "", ""]
