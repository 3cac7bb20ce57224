"""A panel as the JSON that plotly.js draws.

Written directly: plotly's Python classes would spend seconds validating a suite's traces.
"""

import html
import math
from typing import Any

import numpy as np

from rlverdict.report import charts
from rlverdict.report.palette import BLANK
from rlverdict.report.words import printable

Json = dict[str, Any]


def plotly_panel(panel: charts.Panel, small: bool) -> Json:
    """`data`, `layout` and `clocks`. Traces and shapes carry their legend entry's label, so that
    the page can hide an agent in every panel at once."""
    layout = {
        "height": _height(panel, small),
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "font": {
            "family": "system-ui, sans-serif",
            "size": 11 if small else 12,
            "color": "#444444",
        },
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "showlegend": False,
        "hovermode": "closest",
        "xaxis": _axis(panel.x),
        "yaxis": _axis(panel.y),
        "shapes": [_shape(mark) for mark in panel.marks if isinstance(mark, charts.ReferenceLine)],
    }
    _arrange(layout, panel)
    lines = (mark for mark in panel.marks if isinstance(mark, charts.Line) and mark.clock)
    return {
        "data": [trace for mark in panel.marks for trace in _traces(mark)],
        "layout": layout,
        "clocks": {trace_name(line.style): line.clock for line in lines},
    }


def trace_name(style: charts.Style) -> str:
    return _text(style.label)


def width_limits(panel: charts.Panel) -> str:
    """CSS that keeps a panel readable beside long names, and a matrix from filling the window."""
    names, columns = _names_width(panel), len(panel.x.categories)
    if panel.cells and columns:
        least = names + columns * (44 if panel.cells.texts else 16)
        return f"min-width: {least}px; max-width: {names + 110 * columns}px"
    return f"min-width: {names + 170}px"


def column_width(chart: charts.Chart) -> int:
    """The fewest pixels for a column of panels. Four panels make a square rather than 3 + 1."""
    return max(
        330 if len(chart.panels) == 4 else 280, *(_names_width(p) + 200 for p in chart.panels)
    )


def _names_width(panel: charts.Panel) -> int:
    return 20 + 7 * max(map(len, panel.y.categories), default=0)


def _height(panel: charts.Panel, small: bool) -> int:
    """In pixels."""
    rows = len(panel.y.categories)
    if cells := panel.cells:
        if rows:
            pitch = 34 if cells.texts else 16
            return 30 + pitch * rows + 5 * max(map(len, panel.x.categories))
        tall, wide = cells.values.shape
        return 16 + round(min(max((300 if small else 640) * tall / wide, 60), 460))
    if rows:
        return 60 + rows * (17 if small and rows > 6 else 28 if small or rows > 8 else 50)
    return 220 if small else 380


def _text(text: str) -> str:
    """Plotly reads a subset of HTML in its labels."""
    return html.escape(printable(text), quote=False).replace("\n", "<br>")


def _numbers(values: charts.Numbers, digits: int = 7) -> list[float | None]:
    plain = np.asarray(values, dtype=float).tolist()
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in plain]


def _heights(values: charts.Numbers) -> list[float | None]:
    """Curves are most of a large page, so they get only the digits that can be seen."""
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    is_flat = not len(finite) or np.ptp(finite) < 0.1 * np.abs(finite).max()
    return _numbers(values, 7 if is_flat else 4)


def _abscissae(x: charts.Numbers) -> Json:
    """An even grid is given by its start and its step."""
    steps = np.diff(x)
    if len(steps) and np.allclose(steps, steps[0], rtol=1e-9, atol=0):
        return {"x0": float(x[0]), "dx": float(steps[0])}
    return {"x": _numbers(x)}


def _axis(axis: charts.Axis) -> Json:
    found: Json = {
        "type": "linear",
        "title": {"text": _text(axis.label), "standoff": 6},
        "automargin": True,
        "zeroline": False,
        "visible": not axis.hidden,
        "gridcolor": "#e8e8e8",
        "linecolor": "#888888",
        "showline": not axis.categories,
        "exponentformat": "SI",
        "ticks": "",
        "ticklabelstandoff": 3,
    }
    if not axis.categories:
        found["tickangle"] = 0
    if axis.limits:
        found["range"] = list(axis.limits)
    if axis.whole_numbers and axis.limits and axis.limits[1] - axis.limits[0] < 8:
        found["dtick"] = 1
    if names := axis.categories:
        found |= {
            "tickvals": list(range(len(names))),
            "ticktext": [_text(name) for name in names],
            "range": [-0.5, len(names) - 0.5],
            "showgrid": False,
            "fixedrange": True,
            "ticklabeloverflow": "allow",
            "autotickangles": [0, -45, -90],
        }
    return found


def _arrange(layout: Json, panel: charts.Panel) -> None:
    if panel.y.categories:
        layout["yaxis"]["range"].reverse()
    if notes := [mark for mark in panel.marks if isinstance(mark, charts.RowNote)]:
        layout["annotations"] = [_annotation(note) for note in notes]
        layout["margin"]["r"] += 7 * max(len(line) for n in notes for line in n.text.splitlines())
    if panel.cells and panel.x.hidden:
        rows, columns = panel.cells.values.shape
        layout["xaxis"] |= {"range": [-0.5, columns - 0.5], "constrain": "domain"}
        layout["yaxis"] |= {"range": [rows - 0.5, -0.5], "constrain": "domain", "scaleanchor": "x"}
        layout["plot_bgcolor"] = BLANK


def _annotation(note: charts.RowNote) -> Json:
    return {
        "text": _text(note.text),
        "xref": "paper",
        "x": 1,
        "xanchor": "left",
        "xshift": 4,
        "y": note.row,
        "align": "left",
        "showarrow": False,
        "font": {"color": note.colour, "size": 11},
    }


def _shape(rule: charts.ReferenceLine) -> Json:
    along, across = ("y", "x") if rule.axis == "x" else ("x", "y")
    dash = "longdash" if rule.style.dash == "solid" else rule.style.dash
    return {
        "type": "line",
        "name": trace_name(rule.style),
        "layer": "below",
        f"{along}ref": "paper",
        f"{along}0": 0,
        f"{along}1": 1,
        f"{across}0": rule.at,
        f"{across}1": rule.at,
        "line": {"color": rule.style.colour, "dash": dash, "width": 1.5},
    }


def _traces(mark: charts.Mark) -> list[Json]:
    match mark:
        case charts.Line():
            return _line(mark)
        case charts.Points():
            points = _dots(mark.style, 6 if mark.faint else 9, list(mark.hover))
            opacity = 0.5 if mark.faint else 1
            return [points | {"x": _numbers(mark.x), "y": _numbers(mark.y), "opacity": opacity}]
        case charts.PlottedEstimate():
            return [_estimate(mark)]
        case charts.Bars():
            bars = {"type": "bar", "orientation": "h", "width": 0.6, "hoverinfo": "x"}
            return [bars | {"x": _numbers(mark.lengths), "marker": {"color": mark.style.colour}}]
        case charts.Cells():
            return _cells(mark)
        case charts.ReferenceLine():
            # A shape does not stretch its axis; an unseen point does.
            unseen = {
                "mode": "markers",
                "opacity": 0,
                "hoverinfo": "skip",
                "x": [None],
                "y": [None],
            }
            return [unseen | {mark.axis: [mark.at], "name": trace_name(mark.style)}]
    return []


def _dots(style: charts.Style, size: int, hover: list[str]) -> Json:
    return {
        "name": trace_name(style),
        "mode": "markers",
        "text": [_text(text) for text in hover],
        "hoverinfo": "text",
        "cliponaxis": False,
        "marker": {
            "color": style.colour,
            "symbol": style.marker + "-open" * style.hollow,
            "size": size * (1.6 if style.marker == "star" else 1),
        },
    }


def _estimate(mark: charts.PlottedEstimate) -> Json:
    across = "y" if mark.axis == "x" else "x"
    return _dots(mark.style, 9, [mark.hover]) | {
        mark.axis: _numbers([mark.value]),
        across: [mark.at],
        f"error_{mark.axis}": {
            "array": _numbers([mark.high - mark.value]),
            "arrayminus": _numbers([mark.value - mark.low]),
            "color": mark.style.colour,
            "thickness": 2.5,
            "width": 0,
        },
    }


def _line(line: charts.Line) -> list[Json]:
    style, shape = line.style, "hv" if line.stepped else "linear"
    shared = {"name": trace_name(style), **_abscissae(line.x), "mode": "lines"}
    curve = shared | {
        "y": _heights(line.y),
        "line": {"color": style.colour, "dash": style.dash, "width": 1.8, "shape": shape},
        "hovertemplate": "%{fullData.name}<br>%{y:,.4~r} at %{x:,.6~r}<extra></extra>",
    }
    if len(line.x) == 1:
        curve |= {"mode": "markers", "marker": {"color": style.colour, "symbol": style.marker}}
    if line.low is None or line.high is None:
        return [curve]
    edge = shared | {"line": {"width": 0, "shape": shape}, "hoverinfo": "skip"}
    low, high = (np.where(np.isnan(ends), line.y, ends) for ends in (line.low, line.high))
    fill = {"fill": "tonexty", "fillcolor": f"{style.colour}29"}
    return [edge | {"y": _heights(low)}, edge | fill | {"y": _heights(high)}, curve]


def _cells(cells: charts.Cells) -> list[Json]:
    colours = cells.scale.colours
    squares = {
        "type": "heatmap",
        "z": [_numbers(row) for row in cells.values],
        "zmin": cells.scale.low,
        "zmax": cells.scale.high,
        "colorscale": [[i / (len(colours) - 1), colour] for i, colour in enumerate(colours)],
        "showscale": False,
        "hoverongaps": False,
        "xgap": int(bool(cells.texts)),
        "ygap": int(bool(cells.texts)),
        "hovertemplate": "row %{y}, column %{x}: %{z:.4~g}<extra></extra>",
    }
    if cells.hover:
        squares["text"] = [[_text(text) for text in row] for row in cells.hover]
        squares["hovertemplate"] = "%{text}<extra></extra>"
    if not (written := list(cells.written())):
        return [squares]
    rows, columns, texts, inks = zip(*written, strict=True)
    words = {
        "mode": "text",
        "x": columns,
        "y": rows,
        "text": [_text(text) for text in texts],
        "textfont": {"color": inks, "size": round(1.7 * cells.text_size)},
        "hoverinfo": "skip",
    }
    return [squares, words]
