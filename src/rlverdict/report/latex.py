"""The score tables as LaTeX that needs only the booktabs package."""

import re
import unicodedata

from rlverdict.report.tables import Table, score_tables
from rlverdict.report.words import code_point, one_line
from rlverdict.stats import Analysis

# A tabular neither wraps nor breaks across pages, so larger tables are cut into several.
_MOST_ROWS = 40
_AGENTS_PER_TABLE = 3
_LONGEST_NAME = 28

_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩµ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "
        "tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
        "mu".split(),
        strict=True,
    )
)
_MATHS = _GREEK | {
    "×": "times",
    "±": "pm",
    "∞": "infty",
    "≤": "leq",
    "≥": "geq",
    "→": "rightarrow",
    "·": "cdot",
}
_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "…": "ldots",
    "†": "dag",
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
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"$\\{name}$" for char, name in _MATHS.items()}
    | {char: f"\\{name}{{}}" for char, name in _WORDS.items()}
    | {"−": "$-$", "–": "{--}", "—": "{---}", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"}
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
    tables = score_tables(analysis, _LONGEST_NAME, _AGENTS_PER_TABLE)
    floats = [
        _float(table, start) for table in tables for start in range(0, len(table.rows), _MOST_ROWS)
    ]
    return "\n".join(["% Needs \\usepackage{booktabs}.", *floats])


def _float(table: Table, start: int) -> str:
    alignment = "".join("r" if right else "l" for right in table.numeric)
    return "\n".join(
        [
            "\\begin{table*}[tp]",
            "\\centering",
            f"\\caption{{{_escape(f'{table.title}. {table.caption}')}}}",
            "\\footnotesize",
            "\\setlength{\\tabcolsep}{4pt}",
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


def _escape(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    # Two hyphens in a row would be set as a dash.
    return "{}".join("".join(map(_character, part)) for part in re.split("(?<=-)(?=-)", text))


def _character(char: str) -> str:
    if char in _CHARACTERS:
        return _CHARACTERS[char]
    if char.isascii():
        return char
    base, *marks = unicodedata.normalize("NFD", char)
    if marks and base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return code_point(char)
