"""JSON and JSON lines in their usual shapes, flattened into a grid."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.grid import Grid, as_name, checked_headers, grid_from_rows
from rlverdict.importers.notes import Notes
from rlverdict.importers.paths import guess_axis
from rlverdict.importers.vocabulary import folded, role_of, run_number

Record = dict[str, Any]
Keys = tuple[str, ...]

_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_WRAPPERS = {"data", "results", "records", "rows", "runs", "items", "scores", "agents"}
_SHAPES = 'Use a list of records, or {"agent": {"env": [one score a run]}}.'


def read_json(path: Path, source: Source, notes: Notes) -> Grid:
    try:
        text = files.read_text(path, source.encoding, notes)
        files.check_size(path, text.count(","), files.MOST_CELLS, "cells")
        content, lines = _parse(path, text, notes)
        return _Shapes(path, source, notes).grid(content, lines)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be results. {_SHAPES}") from None


def _parse(path: Path, text: str, notes: Notes) -> tuple[Any, list[int]]:
    """The one value in `text` or, if there are several, the list of them and their lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Record:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise UserError(f"{path}: an object has the key '{key}' twice. Keep or rename one.")
        return mapping

    decoder = json.JSONDecoder(
        object_pairs_hook=without_repeats, parse_int=lambda s: int(s) if len(s) < 99 else float(s)
    )
    values: list[Any] = []
    lines, end, line, counted = [], 0, 1, 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if values and text[start] == "{" and "\n" not in text[start:]:
                notes.add("A torn last line was dropped, with whatever it held: {}.", path.name)
                break
            cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            cure = "The file is cut short: copy it again." if cut else "Mend it there."
            raise UserError(
                f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
                f"({error.msg}). JSON has no comments, single quotes or trailing commas. {cure}"
            ) from None
        values.append(value)
        lines.append(line)
    if not values:
        raise UserError(f"{path} is empty. Export the results again.")
    return (values, lines) if len(values) > 1 else (values[0], [])


class _Shapes:
    def __init__(self, path: Path, source: Source, notes: Notes) -> None:
        self.path, self.source, self.notes = path, source, notes
        self.mapped = {theirs: ours for ours, theirs in source.columns.items()}

    def role(self, key: str) -> str | None:
        return self.mapped.get(key) or role_of(key)

    def grid(self, content: Any, lines: list[int]) -> Grid:
        content = self._unwrapped(content)
        if _all_of(list, content) and any(isinstance(cell, str) for cell in content[0]):
            rows = list(enumerate(content, start=1))
            return grid_from_rows(self.path, rows, self.role, line_word="record")
        found: list[tuple[Keys, Record]]
        if _all_of(dict, content):
            found = [((), _flat(record)) for record in content]
        else:
            found = list(self._walk(content, ()))
        levels = self._level_headers(found)
        index, records = [], []
        for number, (keys, record) in enumerate(found, start=1):
            named = {header: key for header, key in zip(levels, keys, strict=True) if header}
            for row in self._rows({**record, **named}, number):
                index.append(lines[number - 1] if len(lines) == len(found) else number)
                records.append(row)
                files.check_size(self.path, len(row) * len(records), files.MOST_CELLS, "cells")
        headers = list(dict.fromkeys(key for record in records for key in record))
        files.check_size(self.path, len(headers) * len(records), files.MOST_CELLS, "cells")
        cells = [[record.get(header) for header in headers] for record in records]
        names = checked_headers(self.path, [as_name(header) for header in headers])
        frame = pd.DataFrame(cells, index=index, columns=names, dtype=object)
        return Grid(self.path, frame, "line" if lines else "record")

    def _unwrapped(self, content: Any) -> Any:
        """Undo an envelope such as {"results": [...]}, and pandas's orientations."""
        if not isinstance(content, dict):
            return content
        if isinstance(content.get("columns"), list) and _all_of(list, content.get("data")):
            return [content["columns"], *content["data"]]
        inner = [
            value
            for key, value in content.items()
            if folded(key) in _WRAPPERS and (isinstance(value, dict) or _all_of(dict, value))
        ]
        columns = list(content.values())
        if _all_of(dict, columns) and any(map(self.role, content)):
            rows = dict.fromkeys(key for column in columns for key in column)
            if all(key.isdigit() for key in rows):
                return [{name: content[name].get(row) for name in content} for row in rows]
        if len(inner) == 1 and not any(_holds_numbers(value) for value in content.values()):
            body = self._unwrapped(inner[0])
            shared = {k: v for k, v in content.items() if self.role(k) in ("agent", "env")}
            shared.pop("name", None)  # Of the file, more often than of an agent.
            return [{**shared, **record} for record in body] if _all_of(dict, body) else body
        return content

    def _walk(self, value: Any, keys: Keys) -> Iterator[tuple[Keys, Record]]:
        """The records in nested objects, each with the keys that lead to it."""
        if isinstance(value, dict):
            if any(self.role(key) in ("score", "normalised") for key in value):
                yield keys, _flat(value)
            else:
                for key, inner in value.items():
                    yield from self._walk(inner, (*keys, key))
        elif _all_of(dict, value):
            yield from ((keys, _flat(record)) for record in value)
        elif isinstance(value, list):
            if any(isinstance(item, list) for item in value):
                raise UserError(
                    f"{self.path}: the rows of a matrix could be runs, tasks or steps. {_SHAPES}"
                )
            for run, score in enumerate(value):
                yield (*keys, str(run)), {"score": score}
        else:
            yield keys, {"score": value}

    def _level_headers(self, found: list[tuple[Keys, Record]]) -> list[str | None]:
        """The column that each level of keys stands for; None where the records have it."""
        if len({len(keys) for keys, _ in found}) > 1:
            raise UserError(f"{self.path} mixes results with other things. {_SHAPES}")
        inside = {self.role(key) for _, record in found for key in record}
        free = [role for role in ("agent", "env") if role not in inside]
        levels = [set(level) for level in zip(*(keys for keys, _ in found), strict=True)]
        headers: list[str | None] = []
        for depth, level in enumerate(levels):
            is_numbered = all(map(run_number, level)) and not (depth == 0 and self.source.wide)
            if is_numbered or (depth == 0 and self.source.wide == "run"):
                if "run" in headers:
                    raise UserError(
                        f"{self.path}: each run has a list. Give records such as "
                        '{"agent": "A", "seed": 0, "steps": [...], "returns": [...]}.'
                    )
                headers.append(None if "run" in inside else "run")
            elif free:
                below = levels[depth + 1] if depth + 1 < len(levels) else set()
                role = free[0]
                if len(free) == 2:
                    role = guess_axis(self.path, level, below, self.source, self.notes)
                free.remove(role)
                headers.append(role)
            elif inside & {"agent", "env"}:
                headers.append(None)
            else:
                raise UserError(f"{self.path} has more levels than agent, env and run. {_SHAPES}")
        return headers

    def _rows(self, record: Record, number: int) -> Iterator[Record]:
        """One row for each position in the record's lists."""
        lists = {k: v for k, v in record.items() if isinstance(v, list) and self.role(k)}
        single = {key: value for key, value in record.items() if _is_scalar(value)}
        if not any(self.role(key) in ("score", "normalised") for key in lists):
            yield single
            return
        if len({len(values) for values in lists.values()}) > 1:
            sizes = ", ".join(f"'{key}' has {len(values)}" for key, values in lists.items())
            raise UserError(
                f"{self.path}, record {number}: its lists differ in length ({sizes}). "
                "Make them equal."
            )
        is_one_run = any(self.role(key) == "run" for key in single)
        counts = is_one_run and not {"step", "episode"} & set(map(self.role, lists))
        positions = list(zip(*lists.values(), strict=True)) or [(None,) * len(lists)]
        for episode, values in enumerate(positions):
            row = {**single, **dict(zip(lists, values, strict=True))}
            yield {**row, "episode": episode} if counts else row


def _all_of(kind: type, items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _flat(record: Record) -> Record:
    """Nested objects as dotted keys. `pd.json_normalize` turns null, a failed run, into NaN."""
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": item for inner, item in _flat(value).items()})
        else:
            flat[key] = value
    return flat
