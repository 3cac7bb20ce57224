"""Keeping absolute paths, the user's name and the values of variables out of a bundle.

What rlverdict wrote is cleaned. What the user wrote cannot be without changing what it does, so it
is only searched.
"""

import getpass
import os
import pickle
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlverdict.bundles.places import Places

_SAME_EVERYWHERE = {"bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr"}
# The runs may have been made on another machine than this one.
_USUAL_TOPS = {"home", "Users", "users", "scratch", "gpfs", "lustre", "nfs", "afs", "cluster"}
_LEFT_OUT = " (its text is left out of a blind bundle)"
_NOBODY = {"admin", "ec2-user", "jovyan", "root", "runner", "test", "ubuntu", "user", "vscode"}
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD")
# Anything shorter occurs by chance, as `1` and `cuda` do, and so does a short name among bytes.
_SHORTEST_VALUE = 6
_PICKLED_TEXT = re.compile(pickle.SHORT_BINUNICODE + b".", re.DOTALL)
_NOT_WITHIN_A_NAME = r"(?<![\w.+/~$}-])"


class Anonymity:
    def __init__(self, places: Places, variables: Iterable[str], experiment: str = "") -> None:
        """`variables` are those that the runs read. A word of the `experiment` may be part of an
        agent's name, so it is found but never replaced."""
        known = (item for item in places.known.items() if item[0].name)
        self._places = sorted(known, key=lambda item: -len(str(item[0])))
        self._words = dict.fromkeys(_user_names(), "USER")
        for name in {*variables, *filter(_SECRET.search, os.environ)}:
            if len(value := os.environ.get(name, "")) >= _SHORTEST_VALUE:
                self._words[value] = f"${name}"
        self._replaced = {w: r for w, r in self._words.items() if not _whole(w).search(experiment)}
        tops = {path.name for path in Path("/").iterdir()} | _USUAL_TOPS
        self._any_path, self._own_path = _paths_under(tops), _paths_under(tops - _SAME_EVERYWHERE)

    def cleaned(self, text: str) -> str:
        for path, name in self._places:
            text = re.sub(rf"{_NOT_WITHIN_A_NAME}{re.escape(str(path))}(?![\w.-])", str(name), text)
        text = self._any_path.sub(lambda found: "…/" + re.split(r"[/\\]", found[0])[-1], text)
        for word, replacement in self._replaced.items():
            text = _whole(word).sub(replacement, text)
        return text

    def leak_in(self, data: bytes, only_paths: bool = False) -> str | None:
        text = _with_pickled_texts(data).decode(errors="replace")
        if found := self._own_path.search(text):
            return f"the path {found[0]}"
        for word, replacement in self._words.items() if not only_paths else ():
            is_telling = len(word) >= _SHORTEST_VALUE or "\0" not in text
            if is_telling and word.lower() in text.lower() and _whole(word).search(text):
                return (
                    f"the name {word}" if replacement == "USER" else f"the value of {replacement}"
                )
        return None


def error_type(error: str) -> str:
    found = re.search(r"\b[A-Z]\w*(Error|Exception)\b", error)
    return found[0] if found else "An error"


def leave_out_errors(record: dict[str, Any]) -> None:
    """Nothing records which variables a failed run read, or may have printed."""
    for each in record["failures"]:
        each.update(message=error_type(each["message"]) + _LEFT_OUT, traceback="")
    for trial in (trial for study in record["tuning"] for trial in study["trials"]):
        trial["error"] = trial["error"] and error_type(trial["error"]) + _LEFT_OUT


def _with_pickled_texts(data: bytes) -> bytes:
    """A pickle puts a text's length before it, which may read as a letter, and keeps a `Path` as
    its separate names. Both are added as they would be written."""
    texts = [
        data[found.end() : end]
        for found in _PICKLED_TEXT.finditer(data)
        if data[(end := found.end() + data[found.end() - 1]) : end + 1] == pickle.MEMOIZE
    ]
    return b"\n".join([data, *texts, b"/".join(texts).replace(b"//", b"\n")])


def _paths_under(tops: set[str]) -> re.Pattern[str]:
    """A path may have spaces, except in its last name."""
    start = rf"(?:(?:file://)?/(?:{'|'.join(map(re.escape, sorted(tops)))})/|[A-Z]:\\+Users\\+)"
    name = r"[\w.@+-]+"
    return re.compile(rf"{_NOT_WITHIN_A_NAME}{start}(?:{name}(?: {name})?[/\\]+)*{name}")


def _whole(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", re.IGNORECASE)


def _user_names() -> set[str]:
    with suppress(OSError, KeyError):
        return {getpass.getuser()} - _NOBODY
    return set()
