"""JSON and JSON lines in their usual shapes, flattened into a grid."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files, grid
from rlverdict.importers.notes import TORN, Notes, brief
from rlverdict.importers.paths import guess_axis, spelled
from rlverdict.importers.vocabulary import folded, role_of, run_number

Record = dict[str, Any]
Keys = tuple[str, ...]

_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_WRAPPERS = {"data", "results", "records", "rows", "runs", "items", "scores", "agents"}
_SHAPES = 'Use records or {"agent": {"env": [scores]}}, or spell its keys: wide=env/agent/run.'


def read_json(path: Path, source: Source, role: grid.RoleOf, notes: Notes) -> grid.Grid:
    text, reader = files.read_text(path, source.encoding, notes), _Json(path, source, role, notes)
    files.check_size(path, text.count(","), files.MOST_CELLS, "cells")
    try:
        if not (values := list(reader.values(text))):
            raise UserError(f"{path} is empty. Export the results again.")
        lines, content = map(list, zip(*values, strict=True))
        return reader.table(content, lines) if len(lines) > 1 else reader.table(content[0], [])
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be results. {_SHAPES}") from None


@dataclass(frozen=True)
class _Json:
    path: Path
    source: Source
    role: grid.RoleOf
    notes: Notes

    def values(self, text: str) -> Iterator[tuple[int, Any]]:
        """Each value in `text`, after its line."""
        decoder, end, line, start = json.JSONDecoder(object_pairs_hook=self._object), 0, 1, 0
        while found := _NOT_SPACE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            try:
                value, end = decoder.raw_decode(text, start)
            except UserError:
                raise
            except ValueError as error:
                if end and text[start] == "{" and "\n" not in text[start:]:
                    return self.notes.add(TORN, f"line of {brief(self.path)}")
                cure = "If it is cut short, copy it again. JSON has no comments or trailing commas."
                raise UserError(f"{self.path} is not valid JSON ({error}). {cure}") from None
            yield line, value

    def _object(self, pairs: list[tuple[str, Any]]) -> Record:
        if len(mapping := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise UserError(f"{self.path}: an object has the key '{key}' twice. Rename one.")
        return mapping

    def table(self, content: Any, lines: list[int]) -> grid.Grid:
        if self.source.wide in (None, "agent", "env", "run", "step"):
            content = self._unwrapped(content)
        else:
            content = list(self._spelled(content, str(self.source.wide).split("/")))
        if _all_of(list, content) and any(isinstance(cell, str) for cell in content[0]):
            numbered = list(enumerate(content, start=1))
            return grid.from_rows(self.path, numbered, self.role, line_word="record")
        if _all_of(list, content):
            with files.as_damage(self.path, "matrix of numbers"):
                return grid.from_array(self.path, np.array(content, dtype=float), self.source)
        found = list(self._walk(content, ()))
        levels, index, rows, headers = self._level_headers(found), [], [], dict[str, Any]()
        for number, (keys, record) in enumerate(found, start=1):
            record |= {header: key for header, key in zip(levels, keys, strict=True) if header}
            for row in self._rows(record, number):
                index.append(lines[number - 1] if len(lines) == len(found) else number)
                rows.append(row)
                headers |= row
                files.check_size(self.path, len(headers) * len(rows), files.MOST_CELLS, "cells")
        frame = pd.DataFrame([[*map(row.get, headers)] for row in rows], index, dtype=object)
        word = "line" if lines else "record"
        return grid.Grid(self.path, grid.headed(self.path, frame, headers), word)

    def _spelled(self, value: Any, patterns: list[str]) -> Iterator[Record]:
        """The records under keys that fit `patterns`, one for each level, with what they spell."""
        if not patterns:
            yield value if isinstance(value, dict) else {"score": value}
        for key, inner in value.items() if patterns and isinstance(value, dict) else ():
            if (said := spelled(patterns[0], key, ".")) is not None:
                yield from (record | said for record in self._spelled(inner, patterns[1:]))

    def _unwrapped(self, content: Any) -> Any:
        """Undo an envelope such as {"results": [...]}, and pandas's orientations."""
        if not isinstance(content, dict):
            return content
        if isinstance(content.get("columns"), list) and _all_of(list, content.get("data")):
            return [content["columns"], *content["data"]]
        if _all_of(dict, columns := list(content.values())) and any(map(self.role, content)):
            rows = dict.fromkeys(key for column in columns for key in column)
            if all(key.isdigit() for key in rows):
                return [{name: content[name].get(row) for name in content} for row in rows]
        inner = [value for key, value in content.items() if folded(key) in _WRAPPERS]
        inner = [value for value in inner if isinstance(value, dict) or _all_of(dict, value)]
        if len(inner) != 1 or any(map(_holds_numbers, columns)):
            return content
        shared = {key: v for key, v in content.items() if self.role(key) in ("agent", "env")}
        shared.pop("name", None)  # Of the file, more often than of an agent.
        body = self._unwrapped(inner[0])
        return [shared | record for record in body] if _all_of(dict, body) else body

    def _walk(self, value: Any, keys: Keys) -> Iterator[tuple[Keys, Record]]:
        """The records in nested objects, each with the keys that lead to it."""
        if isinstance(value, dict) and not self._scores(value):
            for key, inner in value.items():
                yield from self._walk(inner, (*keys, key))
        elif _all_of(dict, records := value if isinstance(value, list) else [value]):
            yield from ((keys, flat(record)) for record in records)
        elif not isinstance(value, list):
            yield keys, {"score": value}
        elif any(isinstance(item, list) for item in value):
            raise UserError(f"{self.path}: a matrix's rows could be runs or steps. {_SHAPES}")
        else:
            yield from (((*keys, str(run)), {"score": score}) for run, score in enumerate(value))

    def _scores(self, record: Record) -> list[str]:
        return [key for key in record if self.role(key) in ("score", "normalised")]

    def _level_headers(self, found: list[tuple[Keys, Record]]) -> list[str | None]:
        """The column that each level of keys stands for; None where the records have it."""
        if len({len(keys) for keys, _ in found}) > 1:
            raise UserError(f"{self.path} mixes results with other things. {_SHAPES}")
        inside = {*map(self.role, {key for _, record in found for key in record})}
        levels = [set(level) for level in zip(*(keys for keys, _ in found), strict=True)]
        headers: list[str | None] = []
        for level, below in zip(levels, [*levels[1:], set()], strict=False):
            wide = None if headers else self.source.wide
            free = [role for role in ("agent", "env") if role not in (*inside, *headers)]
            is_run = wide == "run" or (not wide and all(map(run_number, level)))
            if "run" in headers if is_run else not (free or inside & {"agent", "env"}):
                raise UserError(f"{self.path} has more levels than agent, env and run. {_SHAPES}")
            if len(free) == 2 and not is_run:
                free = [guess_axis(self.path, level, below, self.source, self.notes)]
            headers.append(min({"run"} - inside if is_run else free, default=None))
        return headers

    def _rows(self, record: Record, number: int) -> Iterator[Record]:
        """One row for each position in the record's lists."""
        lists = {k: v for k, v in record.items() if isinstance(v, list) and self.role(k)}
        single = {k: v for k, v in record.items() if not isinstance(v, list) or _holds_numbers(v)}
        scores = self._scores(lists)
        stated = self.source.columns.get("score", self.source.tag)
        best = {stated} & {*scores} or {*filter(role_of, scores)}
        lists = {k: v for k, v in lists.items() if k in (best or scores) or k not in scores}
        if not self._scores(lists):
            yield single
            return
        if len({len(values) for values in lists.values()}) > 1:
            sizes = ", ".join(f"'{key}' has {len(values)}" for key, values in lists.items())
            raise UserError(f"{self.path}, record {number}: its lists differ in length: {sizes}.")
        is_timed = {"step", "episode"} & {*map(self.role, lists)}
        if "run" in map(self.role, single) and not is_timed:
            lists["episode"] = list(range(len(lists[self._scores(lists)[0]])))
        for values in [*zip(*lists.values(), strict=True)] or [(None,) * len(lists)]:
            yield single | dict(zip(lists, values, strict=True))


def _all_of(kind: type, items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)


def flat(record: Record, above: str = "") -> Record:
    """Nested objects as dotted keys. `pd.json_normalize` turns null, a failed run, into NaN."""
    found: Record = {}
    for key, value in record.items():
        found |= flat(value, f"{above}{key}.") if isinstance(value, dict) else {above + key: value}
    return found
