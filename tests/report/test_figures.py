import io
import re
import zlib
from itertools import combinations

import matplotlib as mpl
import pytest
from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib.figure import Figure

from rlverdict.report import draw_chart, draw_figures, plan_charts, plan_training_chart
from tests.report.examples import HOSTILE, analysed, from_scores, trained

pytestmark = pytest.mark.filterwarnings("error")


def figures_of(result):
    return draw_figures(plan_charts(result, analysed(result)))


def assert_tidy(figure):
    """Nothing leaves the paper, and no panel, with its labels, touches another or a legend."""
    figure.draw_without_rendering()
    boxes = [part.get_tightbbox() for part in [*figure.axes, *figure.legends, *figure.texts]]
    paper = figure.bbox.padded(1)
    for box in boxes:
        assert paper.contains(*box.min)
        assert paper.contains(*box.max)
    assert not any(a.padded(-1).overlaps(b) for a, b in combinations(boxes, 2))
    assert all(axes.bbox.height > 0.3 * figure.dpi for axes in figure.axes)


def test_hostile_names_neither_break_nor_crowd_a_figure(hostile):
    figures = draw_figures(hostile[2])
    for figure in figures.values():
        assert_tidy(figure)
    legend = [text.get_text() for text in figures["regret"].legends[0].get_texts()]
    assert len(set(legend)) == 9
    assert sum(text.startswith(r"_\$") for text in legend) == 4
    assert any("[5B66][4E60]" in text for text in legend)


def test_a_suite_fits_the_width_of_a_page():
    envs = [*HOSTILE[:2], *HOSTILE[-2:], "Pong", "Breakout"]
    figures = figures_of(trained(HOSTILE[:3], envs, runs=2, episodes=20, suite=True))
    assert len(figures["scores"].axes) == len(figures["training_curves"].axes) == 6
    for figure in figures.values():
        assert_tidy(figure)
        assert figure.get_figwidth() <= 7


@pytest.mark.parametrize(
    "scores",
    [
        {"a": [1.0]},
        {"a": [None, None], "b": [None, None]},
        {"a": [500.0] * 5, "b": [500.0] * 5},
        {"a": [1e-9, 3e-9], "b": [-2e15, 1e15]},
    ],
)
def test_degenerate_scores_are_drawn(scores):
    figure = figures_of(from_scores(scores))["scores"]
    assert_tidy(figure)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(scores)


def test_a_plain_savefig_embeds_truetype_and_leaves_global_settings_alone():
    with mpl.rc_context({"pdf.fonttype": 3, "text.usetex": True}):
        before = mpl.rcParams.copy()
        figure = figures_of(from_scores({HOSTILE[3]: [1.0, 2.0]}))["scores"]
        figure.savefig(pdf := io.BytesIO(), format="pdf")
        assert mpl.rcParams == before
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
    streams = re.findall(rb"stream\n(x.*?)\nendstream", pdf.getvalue(), re.DOTALL)
    (font,) = [data for data in map(zlib.decompress, streams) if data.startswith(b"\0\1\0\0")]
    embedded = TTFont(io.BytesIO(font))
    assert ("glyf" in embedded, "GPOS" in embedded) == (True, False)
    assert "GPOS" not in subset.Options().drop_tables


def test_ordinary_figures_are_one_column_wide_at_print_resolution():
    figures = figures_of(trained(["ppo", "a2c", "random"], runs=3))
    assert {figure.get_figwidth() for figure in figures.values()} == {3.4}
    figures["scores"].savefig(png := io.BytesIO(), format="png")
    assert int.from_bytes(png.getvalue()[16:20]) == 3.4 * 300


def test_a_chart_replaces_what_was_on_the_callers_figure():
    result = trained(HOSTILE[:2], runs=2)
    chart = plan_training_chart(result, analysed(result))
    figure = Figure(figsize=(6, 4))
    draw_chart(chart, figure)
    draw_chart(chart, figure)
    (axes,) = figure.axes
    assert (len(axes.lines), len(axes.collections), figure.get_figwidth()) == (2, 2, 6)
    assert_tidy(figure)
