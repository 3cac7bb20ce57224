"""Charts as matplotlib figures, sized and set for a paper."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, FigureBase
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rlverdict.report import sizes
from rlverdict.report.artists import colour_map, draw_panel, legend_handle
from rlverdict.report.charts import Chart
from rlverdict.report.sizes import literal

_SMALL_TYPE = 7
_QUIET = "#555555"
_PLAIN_TEXT: dict[Any, Any] = {"text.usetex": False, "text.parse_math": True}
_PAPER: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    # With no fixed height, every draw measures all the ticks again to place each title.
    "axes.titley": 1.0,
    "axes.labelsize": 8,
    "axes.linewidth": 0.6,
    "figure.labelsize": 8,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "legend.fontsize": _SMALL_TYPE,
    "legend.title_fontsize": _SMALL_TYPE,
    "xtick.labelsize": _SMALL_TYPE,
    "ytick.labelsize": _SMALL_TYPE,
    **_PLAIN_TEXT,
    # Publishers refuse matplotlib's default, Type 3 fonts.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": 300,
}


class PaperFigure(Figure):
    """Carries the settings that matplotlib reads only when it saves."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_PAPER), _without_layout_tables():
            super().savefig(*args, **kwargs)


@contextmanager
def _without_layout_tables() -> Iterator[None]:
    """A PDF's text is already laid out, yet parsing a font's tables of ligatures and kerning to
    embed them is a large part of saving one. Matplotlib has no setting for it."""
    from fontTools import subset

    options = subset.Options
    unused = [*options().drop_tables, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    subset.Options = lambda **given: options(**{"drop_tables": list(unused), **given})
    try:
        yield
    finally:
        subset.Options = options


def draw_figures(charts: Iterable[Chart]) -> dict[str, Figure]:
    """A figure for each chart, by file stem, ready for a plain `savefig` as PDF or PNG."""
    with mpl.rc_context(_PAPER):
        return {chart.key: _paper_figure(chart) for chart in charts}


def draw_chart(chart: Chart, figure: Figure) -> None:
    """Draw on the caller's figure, replacing its content and keeping its size and type sizes."""
    figure.clear()
    figure.set_layout_engine("constrained")
    with mpl.rc_context(_PLAIN_TEXT):
        _draw(chart, figure, figure.get_figwidth())


def _paper_figure(chart: Chart) -> Figure:
    width, height = sizes.figure_size(chart)
    figure = PaperFigure(figsize=(width, height), dpi=150)
    _draw(chart, figure, width)
    # Laid out once, rather than again for every format that it is saved in.
    ConstrainedLayoutEngine(h_pad=0.03, w_pad=0.06, compress=bool(chart.colour_bar)).execute(figure)
    return figure


def _draw(chart: Chart, figure: Figure, width: float) -> None:
    panels = chart.panels
    rows, columns = sizes.arrangement(chart)
    grid = figure.add_gridspec(rows, columns)
    one_x_label = len(panels) > 1 and len({panel.x.label for panel in panels}) == 1
    one_y_label = rows > 1 and len({panel.y.label for panel in panels}) == 1
    panel_width = sizes.panel_width(chart, width)
    one_set_of_names = len({tuple(panel.y.categories) for panel in panels}) == 1
    all_axes = []
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(index, columns)])
        draw_panel(axes, panel, panel_width)
        all_axes.append(axes)
        axes.set_title(literal(sizes.fitted_title(panel.title, panel_width)))
        neighbour = panels[index - 1] if index % columns else None
        if not one_x_label:
            axes.set_xlabel(literal(panel.x.label))
        if not one_y_label and not (neighbour and neighbour.y.label == panel.y.label):
            axes.set_ylabel(literal(panel.y.label))
        if neighbour and panel.y.categories and one_set_of_names:
            axes.set_yticks([])
    label_size = mpl.rcParams["axes.labelsize"]
    if one_x_label and panels[0].x.label:
        figure.supxlabel(literal(panels[0].x.label), fontsize=label_size)
    if one_y_label and panels[0].y.label:
        figure.supylabel(literal(panels[0].y.label), fontsize=label_size)
    _add_legend(figure, chart, width)
    _add_colour_bar(figure, chart, all_axes)


def _add_legend(figure: FigureBase, chart: Chart, width: float) -> None:
    title = literal(sizes.legend_title(chart, width))
    if not chart.legend:
        if title:
            size = mpl.rcParams["legend.fontsize"]
            figure.suptitle(title, fontsize=size, fontweight="normal", color=_QUIET)
        return
    legend = figure.legend(
        [legend_handle(key) for key in chart.legend],
        [" "] * len(chart.legend),
        title=title or None,
        loc="outside upper center",
        ncols=sizes.legend_columns(chart, width),
        frameon=False,
        borderpad=0.45,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=2.2 if any(key.shape in ("line", "rule") for key in chart.legend) else 1,
        handletextpad=0.5,
        labelspacing=0.3,
    )
    legend.get_title().set(color=_QUIET, multialignment="center")
    # Some versions of matplotlib drop entries that are given with a leading underscore.
    for text, key in zip(legend.get_texts(), chart.legend, strict=True):
        text.set_text(literal(key.style.label))


def _add_colour_bar(figure: FigureBase, chart: Chart, all_axes: list[Axes]) -> None:
    if scale := chart.colour_bar:
        colours = ScalarMappable(Normalize(scale.low, scale.high), colour_map(scale))
        aspect = 16 * sizes.arrangement(chart)[0]
        bar = figure.colorbar(
            colours, ax=all_axes, label=literal(scale.label), pad=0.02, aspect=aspect
        )
        bar.outline.set_visible(False)
