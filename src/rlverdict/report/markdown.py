"""The score tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from rlverdict.report.tables.scores import score_tables
from rlverdict.report.tables.table import Table
from rlverdict.report.words import one_line
from rlverdict.stats import Analysis

# Brackets are left alone, to keep intervals readable: a link also needs the parenthesis after them.
_MARKUP = re.compile(r"[\\`*_<>|~$&#@]|(?<=\])[(\[:]|:(?=//)|(?<=www)\.|\[(?=\^)")


def markdown_table(analysis: Analysis) -> str:
    return "\n".join(map(_table, score_tables(analysis, agents_per_table=8)))


def _table(table: Table) -> str:
    rule = "|" + "|".join("--:" if right else ":--" for right in table.numeric) + "|"
    heading = f"**{_escape(table.title)}.** {_escape(table.caption)}"
    return "\n".join([heading, "", _row(table.header), rule, *map(_row, table.rows), ""])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
