"""A panel's marks and axes in matplotlib."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from rlverdict.report import charts
from rlverdict.report.palette import BLANK
from rlverdict.report.sizes import literal, slanted

_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "D",
    "triangle-up": "^",
    "triangle-down": "v",
    "x": "X",
    "star": "*",
}


def colour_map(scale: charts.ColourScale) -> Colormap:
    return LinearSegmentedColormap.from_list("scale", list(scale.colours))


def legend_handle(key: charts.Key) -> Artist:
    if key.shape == "patch":
        return Patch(facecolor=key.style.colour)
    if key.shape == "point":
        return Line2D([], [], **_dots(key.style, 4.5))
    return Line2D([], [], **(_stroke(key.style) if key.shape == "line" else _rule(key.style)))


def draw_panel(axes: Axes, panel: charts.Panel, width: float) -> None:
    """`width` is about how many inches the panel will have."""
    for mark in panel.marks:
        _draw_mark(axes, mark, size=1.0 if width > 1.2 else 0.7)
    _set_axis(axes.xaxis, panel.x, most_ticks=6 if width > 2 else 4 if width > 1.2 else 3)
    _set_axis(axes.yaxis, panel.y, most_ticks=6 if width > 2 else 4)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    if panel.x.limits:
        axes.set_xlim(panel.x.limits)
    if panel.y.limits:
        axes.set_ylim(panel.y.limits)
    if panel.y.categories:
        axes.set_ylim(len(panel.y.categories) - 0.5, -0.5)
        axes.spines["left"].set_visible(False)
    if names := panel.x.categories:
        axes.set_xlim(-0.5, len(names) - 0.5)
    if slanted(panel, width):
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    if cells := panel.cells:
        axes.spines[:].set_visible(False)
        axes.set_ylim(len(cells.values) - 0.5, -0.5)
        if panel.x.hidden:
            axes.set(aspect="equal", facecolor=BLANK)


class _CompactFormatter(ScalarFormatter):
    """Writes 50k and 1.5M, which keeps exponents out of the corners of small panels."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-5, 12))
        self._largest = 0.0

    def set_locs(self, locs: Any) -> None:
        super().set_locs(locs)
        self._largest = max(map(abs, locs), default=0.0)

    def __call__(self, x: float, pos: int | None = None) -> str:
        for suffix, unit, start in (("G", 1e9, 1e9), ("M", 1e6, 1e6), ("k", 1e3, 3e3)):
            if start <= self._largest < 1e12 and x:
                return self.fix_minus(f"{x / unit:.10g}{suffix}")
        return super().__call__(x, pos)


def _set_axis(drawn: DrawnAxis, axis: charts.Axis, most_ticks: int) -> None:
    drawn.set_tick_params(length=0 if axis.categories else 2.5, width=0.6, pad=2.5)
    if axis.hidden or axis.categories:
        drawn.set_ticks(range(len(axis.categories)), [literal(name) for name in axis.categories])
        drawn.grid(False)
        return
    # Insisting on three ticks would put fractions on a short axis of whole numbers.
    fewest = 3 if most_ticks > 3 and not axis.whole_numbers else 2
    drawn.set_major_locator(
        MaxNLocator(most_ticks, steps=[1, 2, 5, 10], integer=axis.whole_numbers, min_n_ticks=fewest)
    )
    drawn.set_major_formatter(_CompactFormatter())
    drawn.grid(True, color="#e8e8e8", linewidth=0.5)


def _draw_mark(axes: Axes, mark: charts.Mark, size: float) -> None:
    match mark:
        case charts.Line():
            _draw_line(axes, mark, size)
        case charts.ReferenceLine():
            (axes.axvline if mark.axis == "x" else axes.axhline)(mark.at, **_rule(mark.style))
        case charts.Points():
            look = _dots(mark.style, size * (3 if mark.faint else 4.5))
            axes.plot(mark.x, mark.y, alpha=0.45 if mark.faint else 1, **look)
        case charts.PlottedEstimate():
            along, across = [mark.low, mark.value, mark.high], [mark.at] * 3
            x, y = (along, across) if mark.axis == "x" else (across, along)
            look = _dots(mark.style, 5 * size) | {"linestyle": "-", "markeredgecolor": "white"}
            axes.plot(x, y, markevery=[1], linewidth=1.6 * size, solid_capstyle="butt", **look)
        case charts.Bars():
            axes.barh(range(len(mark.lengths)), mark.lengths, 0.6, color=mark.style.colour)
        case charts.Cells():
            _draw_cells(axes, mark)
        case charts.RowNote():
            axes.annotate(
                literal(mark.text),
                (1, mark.row),
                (3, 0),
                xycoords=("axes fraction", "data"),
                textcoords="offset points",
                va="center",
                color=mark.colour,
                fontsize="small",
            )


def _draw_line(axes: Axes, line: charts.Line, size: float) -> None:
    if line.low is not None and line.high is not None:
        axes.fill_between(
            line.x,
            line.low,
            line.high,
            step="post" if line.stepped else None,
            color=line.style.colour,
            alpha=0.16,
            linewidth=0,
        )
    axes.plot(
        line.x,
        line.y,
        drawstyle="steps-post" if line.stepped else "default",
        marker=_MARKERS[line.style.marker] if len(line.x) == 1 else "",
        markersize=4,
        **_stroke(line.style, size),
    )


def _draw_cells(axes: Axes, cells: charts.Cells) -> None:
    rows, columns = cells.values.shape
    axes.pcolormesh(
        np.arange(columns + 1) - 0.5,
        np.arange(rows + 1) - 0.5,
        cells.values,
        cmap=colour_map(cells.scale),
        vmin=cells.scale.low,
        vmax=cells.scale.high,
        edgecolors="white" if cells.texts else "none",
        linewidth=0.4,
        rasterized=not cells.texts,
    )
    for row, column, text, ink in cells.written():
        axes.text(
            column,
            row,
            literal(text),
            color=ink,
            fontsize=cells.text_size,
            ha="center",
            va="center_baseline",
            in_layout=False,
        )


def _stroke(style: charts.Style, size: float = 1.0) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": _DASHES[style.dash], "linewidth": 1.2 * size}


def _rule(style: charts.Style) -> dict[str, Any]:
    dashes = (0, (7, 2.5)) if style.dash == "solid" else _DASHES[style.dash]
    return {"color": style.colour, "linestyle": dashes, "linewidth": 0.9}


def _dots(style: charts.Style, size: float) -> dict[str, Any]:
    enlarged = {"star": 2.0, "x": 1.3, "diamond": 0.85, "square": 0.9}.get(style.marker, 1.0)
    return {
        "color": style.colour,
        "linestyle": "none",
        "marker": _MARKERS[style.marker],
        "markersize": size * enlarged,
        "markerfacecolor": "none" if style.hollow else style.colour,
        "markeredgewidth": 0.7 if style.hollow else 0.3,
    }
