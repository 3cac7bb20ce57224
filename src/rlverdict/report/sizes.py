"""How large a figure must be for its content. Lengths are in inches."""

import math
import textwrap
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from rlverdict.report.charts import Chart, Panel
from rlverdict.report.words import code_point, shorten

# One column of a two-column paper, and both.
_COLUMN, _PAGE = 3.4, 7.0
_LINE = 0.15
_TICK_LABELS = 0.45
_LEGEND_HANDLE = 0.38


def literal(text: str) -> str:
    """`text` with no mathematics in it, and code points for characters that the fonts lack."""
    known = _characters(tuple(mpl.rcParams["font.family"]))
    shown = (char if ord(char) in known or char == "\n" else code_point(char) for char in text)
    return "".join(shown).replace("$", r"\$")


def arrangement(chart: Chart) -> tuple[int, int]:
    """Rows and columns of panels."""
    n = len(chart.panels)
    columns = n if n <= 4 else 3 if n <= 9 else 4 if n <= 16 else 5
    if cells := chart.panels[0].cells:
        columns = min(columns, 2 if n == 4 or cells.values.shape[1] > 12 else 3)
    elif n > 25 and len(chart.panels[0].y.categories) > 8 and _names_width(chart) < 0.8:
        columns = 6
    elif len({tuple(panel.y.categories) for panel in chart.panels}) > 1:
        columns = min(columns, 2 if n == 4 else 3)
    return math.ceil(n / columns), columns


def figure_size(chart: Chart) -> tuple[float, float]:
    rows, columns = arrangement(chart)
    first, names = chart.panels[0], _names_width(chart)
    width = _PAGE if columns > 1 or len(chart.legend) > 8 else max(_COLUMN, names + 2.7)
    if first.cells and first.x.categories:
        texts = {text for row in first.cells.texts for text in row}
        widest = (
            _widest(texts, "xtick.labelsize") * first.cells.text_size / _points("xtick.labelsize")
        )
        square = max(widest + 0.06, 0.14)
        width = max(_COLUMN, names + 0.2 + square * len(first.x.categories))
    each = panel_width(chart, width)
    height = rows * max(_panel_height(panel, each, rows) for panel in chart.panels)
    lines = len(legend_title(chart, width).splitlines()) + bool(first.x.label)
    if chart.legend:
        lines += math.ceil(len(chart.legend) / legend_columns(chart, width))
    return width, height + _LINE * lines + 0.1


def panel_width(chart: Chart, width: float) -> float:
    """About how much of a figure that wide is left for each panel's data."""
    columns = arrangement(chart)[1]
    names = _names_width(chart)
    if not names:
        return (width - 0.2) / columns - (0.25 if chart.colour_bar else _TICK_LABELS)
    if len({tuple(panel.y.categories) for panel in chart.panels}) > 1:
        return width / columns - names - 0.2
    return (width - names) / columns - 0.12


def slanted(panel: Panel, width: float) -> bool:
    """Whether the names along the x axis are too wide to stand side by side."""
    names = panel.x.categories
    return bool(names) and _widest(names, "xtick.labelsize") + 0.04 > width / len(names)


def legend_columns(chart: Chart, width: float) -> int:
    widths = [_widest([key.style.label], "legend.fontsize") for key in chart.legend]
    for rows in range(1, len(widths)):
        columns = math.ceil(len(widths) / rows)
        # The entries fill the columns downwards, the first columns taking any extra ones.
        size, extra = divmod(len(widths), columns)
        starts = [column * size + min(column, extra) for column in range(columns + 1)]
        needed = sum(max(widths[a:b]) for a, b in pairwise(starts))
        if needed + columns * _LEGEND_HANDLE * _points("legend.fontsize") / 7 <= width - 0.05:
            return columns
    return 1


def legend_title(chart: Chart, width: float) -> str:
    return textwrap.fill(chart.legend_title, int(width * 130 / _points("legend.fontsize")))


def fitted_title(title: str, width: float) -> str:
    """`title` on at most two lines of that width."""
    lines, letters = [title], len(title)
    while letters > 4 and _widest(lines, "axes.titlesize") > width + 0.02:
        letters = int(0.93 * letters)
        text = shorten(title, 2 * letters)
        lines = textwrap.wrap(text, letters)
        if len(lines) > 2 or len(max(text.split(), key=len)) > letters:
            lines = [text[: (len(text) + 1) // 2], text[(len(text) + 1) // 2 :]]
    return "\n".join(lines)


def _panel_height(panel: Panel, width: float, rows: int) -> float:
    margins = 0.22 + _LINE * len(fitted_title(panel.title, width).splitlines())
    if slanted(panel, width):
        margins += 0.7 * _widest(panel.x.categories, "xtick.labelsize")
    names = len(panel.y.categories)
    if cells := panel.cells:
        tall, wide = cells.values.shape
        if names:
            return margins + names * (0.26 if cells.texts else 0.14)
        return margins - 0.15 + min(max(width * tall / wide, 0.9), 3.0)
    if names > 6:
        return margins + names * (0.1 if rows > 2 else 0.2)
    if names:
        return margins + 0.05 + names * (0.16 if rows > 2 else 0.3)
    return margins + min(max(0.62 * width, 0.85 if rows > 1 else 1.3), 2.8)


def _names_width(chart: Chart) -> float:
    names = {name for panel in chart.panels for name in panel.y.categories}
    return _widest(names, "ytick.labelsize")


def _points(setting: Any) -> float:
    return FontProperties(size=mpl.rcParams[setting]).get_size_in_points()


def _widest(texts: Iterable[str], size_setting: str) -> float:
    font = FontProperties(size=_points(size_setting))
    measure = text_to_path.get_text_width_height_descent
    return max((measure(literal(text), font, False)[0] for text in texts), default=0) / 72


@cache
def _characters(families: tuple[str, ...]) -> frozenset[int]:
    files = (font_manager.findfont(FontProperties(family=[name])) for name in families)
    return frozenset(code for file in files for code in font_manager.get_font(file).get_charmap())
