"""The score tables as LaTeX that needs only the booktabs package."""

import re
import unicodedata
from functools import lru_cache

from rlverdict.report.tables.scores import score_tables
from rlverdict.report.tables.table import Table
from rlverdict.report.words import code_point, one_line
from rlverdict.stats import Analysis

# A tabular neither wraps nor breaks across pages, so larger tables are cut into several.
_MOST_ROWS = 40
_MOST_CHARACTERS_A_ROW = 96
_LONGEST_NAME = 28
_MOST_UNWRAPPED = 45


def _greek_name(char: str) -> str:
    name = unicodedata.name(char).split()[-1].replace("LAMDA", "LAMBDA")
    return name.capitalize() if char.isupper() else name.lower()


_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
# Set as mathematics even where a text command exists: some of those fall back to bitmap fonts.
_MATHS = (
    {char: f"\\{_greek_name(char)}" for char in _GREEK}
    | {"$": r"\$", "{": r"\{", "}": r"\}", "\\": r"\backslash", "<": "<", ">": ">", "|": "|"}
    | {"−": "-", "×": r"\times", "±": r"\pm", "∞": r"\infty", "≤": r"\leq", "≥": r"\geq"}
    | {"→": r"\rightarrow", "·": r"\cdot", "†": r"^\dagger", "\N{MICRO SIGN}": r"\mu"}
)
_WORDS = {
    "~": "textasciitilde",
    "^": "textasciicircum",
    "…": "ldots",
    "ß": "ss",
    "æ": "ae",
    "Æ": "AE",
    "œ": "oe",
    "Œ": "OE",
    "ø": "o",
    "Ø": "O",
    "ł": "l",
    "Ł": "L",
    "ı": "i",
}
_CHARACTERS = (
    {char: f"\\{char}" for char in "&%#_"}
    | {char: f"${command}$" for char, command in _MATHS.items()}
    | {char: f"\\{name}{{}}" for char, name in _WORDS.items()}
    | {"–": "{--}", "—": "{---}", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"}
    | {'"': "\\texttt{\\char34}", "`": "{`}", "'": "{'}"}
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def latex_table(analysis: Analysis) -> str:
    """Table environments to `\\input`, in a document that loads booktabs."""
    for agents_per_table in (4, 3, 2, 1):
        tables = score_tables(analysis, _LONGEST_NAME, agents_per_table)
        by_task = tables[bool(analysis.suite_envs) :]
        if max(map(_width, by_task)) <= _MOST_CHARACTERS_A_ROW:
            break
    return latex_of(tables)


def latex_of(tables: list[Table]) -> str:
    floats = [
        _float(table, start) for table in tables for start in range(0, len(table.rows), _MOST_ROWS)
    ]
    return "\n".join(["% Needs \\usepackage{booktabs}.", *floats])


def _width(table: Table) -> int:
    return sum(2 + max(map(len, column)) for column in zip(table.header, *table.rows, strict=True))


def _float(table: Table, start: int) -> str:
    longest = (max(map(len, column)) for column in zip(table.header, *table.rows, strict=True))
    alignment = "".join(
        "r" if right else "p{0.35\\textwidth}" if length > _MOST_UNWRAPPED else "l"
        for right, length in zip(table.numeric, longest, strict=True)
    )
    return "\n".join(
        [
            "\\begin{table*}[tp]",
            "\\centering",
            f"\\caption{{{_escape(f'{table.title}. {table.caption}')}}}",
            "\\smallskip\\footnotesize",
            "\\setlength{\\tabcolsep}{3pt}",
            f"\\begin{{tabular}}{{{alignment}}}",
            "\\toprule",
            _row(table.header),
            "\\midrule",
            *map(_row, table.rows[start : start + _MOST_ROWS]),
            "\\bottomrule",
            "\\end{tabular}",
            "\\end{table*}",
            "",
        ]
    )


def _row(cells: list[str]) -> str:
    line = " & ".join(map(_escape, cells))
    # The previous row's end would take a leading bracket or star as its own argument.
    return re.sub(r"^([\[*(])", r"{\1}", line) + " \\\\"


@lru_cache(4096)
def _escape(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    # Two hyphens in a row would be set as a dash.
    return "{}".join("".join(map(_character, part)) for part in re.split("(?<=-)(?=-)", text))


def _character(char: str) -> str:
    if char in _CHARACTERS:
        return _CHARACTERS[char]
    if char.isascii():
        return char
    base, *marks = list(unicodedata.normalize("NFD", char))
    if marks and base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return code_point(char)
