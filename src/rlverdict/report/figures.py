"""Charts as matplotlib figures, sized and set for a paper."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import text_to_path

from rlverdict.report.artists import colour_map, draw_panel, legend_handle, literal
from rlverdict.report.charts import Chart, Panel
from rlverdict.report.words import shorten

# In inches: one column of a two-column paper, and both.
_COLUMN, _PAGE = 3.4, 7.0
_LINE_HEIGHT = 0.15
_SMALL_TYPE = 7

_PAPER: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.labelsize": 8,
    "axes.linewidth": 0.6,
    "figure.labelsize": 8,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "legend.fontsize": _SMALL_TYPE,
    "legend.title_fontsize": _SMALL_TYPE,
    "xtick.labelsize": _SMALL_TYPE,
    "ytick.labelsize": _SMALL_TYPE,
    "text.usetex": False,
    "text.parse_math": True,
    # Publishers refuse matplotlib's default, Type 3 fonts.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": 300,
}


class PaperFigure(Figure):
    """Carries the settings that matplotlib reads only when it saves."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_PAPER):
            super().savefig(*args, **kwargs)


def draw_figures(charts: Iterable[Chart]) -> dict[str, Figure]:
    """A figure for each chart, by file stem, ready for a plain `savefig` as PDF or PNG."""
    with mpl.rc_context(_PAPER):
        return {chart.key: _paper_figure(chart) for chart in charts}


def draw_chart(chart: Chart, figure: Figure) -> None:
    """Draw on the caller's figure, replacing its content and keeping its size and type sizes."""
    figure.clear()
    figure.set_layout_engine("constrained")
    _draw(chart, figure, figure.get_figwidth())


def _paper_figure(chart: Chart) -> Figure:
    width, height = _size(chart)
    figure = PaperFigure(figsize=(width, height), dpi=150)
    _draw(chart, figure, width)
    # Laid out once, rather than again for every format that it is saved in.
    ConstrainedLayoutEngine(h_pad=0.03, w_pad=0.04, compress=bool(chart.colour_bar)).execute(figure)
    return figure


def _draw(chart: Chart, figure: Figure, width: float) -> None:
    panels = chart.panels
    rows, columns = _shape(chart)
    grid = figure.add_gridspec(rows, columns)
    one_x_label = len(panels) > 1 and len({panel.x.label for panel in panels}) == 1
    one_y_label = rows > 1 and len({panel.y.label for panel in panels}) == 1
    panel_width = (width - _names_width(chart)) / columns
    all_axes = []
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(index, columns)])
        draw_panel(axes, panel, panel_width)
        all_axes.append(axes)
        axes.set_title(literal(_fitted(panel.title, panel_width - 0.15)))
        neighbour = panels[index - 1] if index % columns else None
        if not one_x_label:
            axes.set_xlabel(literal(panel.x.label))
        if not one_y_label and not (neighbour and neighbour.y.label == panel.y.label):
            axes.set_ylabel(literal(panel.y.label))
        if neighbour and panel.y.categories and neighbour.y.categories == panel.y.categories:
            axes.set_yticks([])
    label_size = mpl.rcParams["axes.labelsize"]
    if one_x_label and panels[0].x.label:
        figure.supxlabel(literal(panels[0].x.label), fontsize=label_size)
    if one_y_label and panels[0].y.label:
        figure.supylabel(literal(panels[0].y.label), fontsize=label_size)
    _add_legend(figure, chart, width)
    _add_colour_bar(figure, chart, all_axes)


def _add_legend(figure: FigureBase, chart: Chart, width: float) -> None:
    if not chart.legend:
        return
    legend = figure.legend(
        [legend_handle(key) for key in chart.legend],
        [" "] * len(chart.legend),
        title=literal(_legend_title(chart, width)) or None,
        loc="outside upper center",
        ncols=_legend_columns(chart, width),
        frameon=False,
        borderpad=0,
        borderaxespad=0.4,
        columnspacing=1.2,
        handlelength=2.2 if any(key.shape in ("line", "rule") for key in chart.legend) else 1,
        handletextpad=0.5,
        labelspacing=0.3,
    )
    legend.get_title().set(color="#555555", multialignment="center")
    # Some versions of matplotlib drop entries that are given with a leading underscore.
    for text, key in zip(legend.get_texts(), chart.legend, strict=True):
        text.set_text(literal(key.style.label))


def _add_colour_bar(figure: FigureBase, chart: Chart, all_axes: list[Axes]) -> None:
    if scale := chart.colour_bar:
        colours = ScalarMappable(Normalize(scale.low, scale.high), colour_map(scale))
        bar = figure.colorbar(colours, ax=all_axes, label=literal(scale.label), pad=0.02)
        bar.outline.set_visible(False)


def _shape(chart: Chart) -> tuple[int, int]:
    """Rows and columns of panels."""
    n = len(chart.panels)
    columns = n if n <= 4 else 3 if n <= 9 else 4 if n <= 16 else 5
    if cells := chart.panels[0].cells:
        columns = min(columns, 2) if n == 4 or cells.values.shape[1] > 12 else min(columns, 3)
    return math.ceil(n / columns), columns


def _size(chart: Chart) -> tuple[float, float]:
    rows, columns = _shape(chart)
    first, names = chart.panels[0], _names_width(chart)
    width = _PAGE if columns > 1 or len(chart.legend) > 8 else max(_COLUMN, names + 2.3)
    if first.cells and first.x.categories:
        width = max(_COLUMN, names + 0.2 + 0.38 * len(first.x.categories))
    panel_width = (width - names) / columns
    height = rows * max(_panel_height(panel, panel_width, rows) for panel in chart.panels)
    height += 0.2 * bool(first.x.label)
    if chart.legend:
        lines = math.ceil(len(chart.legend) / _legend_columns(chart, width))
        height += _LINE_HEIGHT * (lines + len(_legend_title(chart, width).splitlines()))
    return width, height


def _panel_height(panel: Panel, width: float, rows: int) -> float:
    margins = 0.25 + _LINE_HEIGHT * len(_fitted(panel.title, width - 0.15).splitlines())
    if cells := panel.cells:
        if panel.x.categories:
            return margins + 0.26 * len(panel.y.categories) + 0.7 * _widest(panel.x.categories)
        tall, wide = cells.values.shape
        return margins + min(max((width - 0.5) * tall / wide, 0.9), 3.0)
    if categories := len(panel.y.categories):
        return margins + 0.1 + categories * (0.11 if rows > 2 else 0.26 if categories < 9 else 0.17)
    return margins + min(max(0.55 * width, 0.9 if rows > 1 else 1.3), 2.8)


def _names_width(chart: Chart) -> float:
    return max(_widest(panel.y.categories) for panel in chart.panels)


def _legend_columns(chart: Chart, width: float) -> int:
    names = [key.style.label for key in chart.legend]
    scale = _points("legend.fontsize") / _SMALL_TYPE
    if (sum(_widest([name]) + 0.38 for name in names)) * scale <= width:
        return len(names)
    most = max(int(width / ((_widest(names) + 0.38) * scale)), 1)
    return math.ceil(len(names) / math.ceil(len(names) / most))


def _legend_title(chart: Chart, width: float) -> str:
    return textwrap.fill(chart.legend_title, int(width * 125 / _points("legend.fontsize")))


def _fitted(title: str, width: float) -> str:
    """`title` on at most two lines of `width` inches."""
    needed = _widest([title]) * _points("axes.titlesize") / _SMALL_TYPE
    if needed <= width:
        return title
    letters = max(int(0.9 * len(title) * width / needed), 4)
    title = shorten(title, 2 * letters)
    lines = textwrap.wrap(title, letters)
    return "\n".join(lines if len(lines) <= 2 else [title[:letters], title[letters:]])


def _points(setting: Any) -> float:
    return FontProperties(size=mpl.rcParams[setting]).get_size_in_points()


def _widest(texts: Iterable[str]) -> float:
    """In inches, in small type."""
    font = FontProperties(size=_SMALL_TYPE)
    measure = text_to_path.get_text_width_height_descent
    return max((measure(literal(text), font, False)[0] for text in texts), default=0) / 72
