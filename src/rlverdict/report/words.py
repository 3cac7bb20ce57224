"""Names and numbers as a reader sees them, before any format's own escaping."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rlverdict.stats.settings import SMALLEST_P_SHOWN

MISSING = "–"
LONGEST_LABEL = 28

# Control characters drive terminals, direction marks reorder the text after them, and lone
# surrogates cannot be saved.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def code_point(char: str) -> str:
    """Stands in for a character that cannot be typeset, so that names stay distinct."""
    return f"[{ord(char):04X}]"


def shorten(text: str, longest: int = LONGEST_LABEL) -> str:
    """One line, cut in the middle: related names tend to differ at their ends."""
    text = one_line(text)
    if len(text) <= longest:
        return text
    tail = longest // 2
    return f"{text[: longest - tail - 1]}…{text[-tail:]}"


def labels(
    names: Iterable[str], longest: int = LONGEST_LABEL, wordings: Mapping[str, str] | None = None
) -> dict[str, str]:
    """A short label for each name, or for its wording, different for different names."""
    found: dict[str, str] = {}
    copies: Counter[str] = Counter()
    taken = set()
    for name in dict.fromkeys(names):
        wording = (wordings or {}).get(name, name)
        label = first = shorten(wording, longest)
        while label in taken:
            copies[first] += 1
            suffix = f" #{copies[first] + 1}"
            label = shorten(wording, longest - len(suffix)) + suffix
        found[name] = label
        taken.add(label)
    return found


def abbreviator(short: Mapping[str, str]) -> Callable[[str], str]:
    """Puts a text on one line, with each name that had to be cut replaced by its label."""
    cut = sorted((name for name in short if short[name] != one_line(name)), key=len, reverse=True)
    if not cut:
        return one_line
    pattern = re.compile("|".join(map(re.escape, cut)))
    return lambda text: one_line(pattern.sub(lambda match: short[match[0]], text))


def number(value: float, decimals: int | None = None) -> str:
    """`value` to that many decimals, or else to about four significant digits."""
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else "∞" if value > 0 else "−∞"
    if abs(value) >= 1e9 or (decimals is None and abs(value) < 1e3):
        text = f"{value + 0.0:.4g}"
    else:
        text = f"{value:z,.{decimals or 0}f}"
    return text.replace("-", "−")


def decimals_for(values: Iterable[float], widths: Iterable[float] = ()) -> int | None:
    """Decimals for a column: three digits of its largest value, and two of a typical interval's
    width. None if that would take so many that exponents read better."""
    sizes = [abs(value) for value in values if math.isfinite(value) and value]
    spans = [width for width in widths if math.isfinite(width) and width > 0]
    if not sizes:
        return 0
    decimals = 2 - math.floor(math.log10(max(sizes)))
    if decimals > 6:
        return None
    if spans:
        for_spans = 1 - math.floor(math.log10(float(np.median(spans))))
        decimals = min(max(decimals, for_spans), decimals + 3)
    return max(decimals, 0)


def with_interval(value: float, low: float, high: float, decimals: int | None = None) -> str:
    if math.isnan(low) or math.isnan(high):
        return number(value, decimals)
    return f"{number(value, decimals)} [{number(low, decimals)}, {number(high, decimals)}]"


def p_value(p: float) -> str:
    if p < SMALLEST_P_SHOWN:
        return f"< {SMALLEST_P_SHOWN:g}"
    return MISSING if math.isnan(p) else f"{p:.{2 if p < 0.01 else 3}g}"


def setting(value: Any) -> str:
    """A hyperparameter's value as it would be typed."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return f"{{{assignments(value, ': ')}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def choice(value: Any) -> str:
    """As `setting`, but a whole float keeps its point: 1 and 1.0 may mean different things."""
    text = setting(value)
    return f"{text}.0" if isinstance(value, float) and text.lstrip("-").isdecimal() else text


def assignments(values: Mapping[str, Any], sign: str = " = ") -> str:
    return ", ".join(f"{key}{sign}{choice(value)}" for key, value in values.items())
