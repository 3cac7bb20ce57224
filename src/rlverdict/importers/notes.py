"""What the reader of a report must know about how its data was read."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlverdict.common.wording import listed

TORN = "Whatever it held was dropped with the torn last {}."
SUMMARIES = "holds summaries over runs, which cannot give a verdict: that needs each run's score."


class Notes:
    """Sentences, each said once however many files or runs it is true of."""

    def __init__(self) -> None:
        self._cases: dict[str, set[str]] = {}

    def add(self, sentence: str, *cases: str) -> None:
        """Record `sentence`, whose `{}` stands for the list of all its cases."""
        self._cases.setdefault(sentence, set()).update(cases)

    def sentences(self) -> list[str]:
        return [
            sentence.replace("{}", listed(sorted(cases)), 1) if cases else sentence
            for sentence, cases in self._cases.items()
        ]


def quoted(names: Iterable[str], most: int = 12) -> str:
    return listed((f"'{name:.60}'" for name in names), most)


def offer(options: Mapping[str, str] | None = None, **more: str) -> str:
    """Options as they are pasted into --params, through a shell and then a YAML parser."""
    pasted = []
    for key, value in {**(options or {}), **more}.items():
        is_plain = re.fullmatch(r"[\w/.](?:(?!: | #).)*", value)
        pasted.append(f"{shlex.quote(key)}={shlex.quote(value if is_plain else json.dumps(value))}")
    return ",".join(pasted)


def brief(path: Path) -> str:
    """Enough of a log's path to find it, without putting a home folder into a report."""
    return Path(*path.parts[-3:]).as_posix()
