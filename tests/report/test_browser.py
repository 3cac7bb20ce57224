import base64
import csv
import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from PIL import Image

from rlverdict.datasets import FiguresDataset
from rlverdict.report import plan_charts, render_page
from rlverdict.report.planned_figures import PlannedFigures
from tests.browser import chromium
from tests.report.examples import HOSTILE

pytestmark = pytest.mark.slow


def settle(page, selector):
    """Bring the first such plot into view, and wait until it is drawn at its present width."""
    plot = page.locator(f"{selector} .plot").first
    plot.scroll_into_view_if_needed()
    page.wait_for_function(
        "plot => document.body.ariaBusy === 'false' && plot.dataset.width == plot.clientWidth",
        arg=plot.element_handle(),
    )
    return plot


def downloaded(page, button):
    with page.expect_download() as download:
        page.locator(button).first.click()
    return download.value.path()


@pytest.fixture(scope="module")
def folder(hostile, tmp_path_factory):
    """The hostile page and one of its figures. Agent k takes k + 1 seconds for 100 episodes."""
    result, analysis, _ = hostile
    names = [agent.name for agent in result.metadata.agents]
    cells = [
        cell.model_copy(
            update={"clock": {"episodes": [(0, 0), (100, names.index(cell.agent) + 1)]}}
        )
        for cell in result.metadata.cells
    ]
    result = replace(result, metadata=result.metadata.model_copy(update={"cells": cells}))
    folder, charts = tmp_path_factory.mktemp("page"), plan_charts(result, analysis)
    figures = FiguresDataset(str(folder))
    figures.save(PlannedFigures(charts[:1]))
    page = render_page(result, analysis, charts, figures=figures.load())
    (folder / "report.html").write_text(page, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def open_page(folder):
    with chromium() as open_:
        yield lambda **options: open_((folder / "report.html").as_uri(), **options)


@pytest.fixture(scope="module")
def opened(open_page):
    """The page, with what it complained of and what it asked for."""
    page = open_page(viewport={"width": 1100, "height": 900})
    return page, page.complaints, page.requests_made


def test_panels_are_drawn_as_they_come_into_view_without_errors_or_requests(opened, hostile):
    page, complaints, requests = opened
    page.locator("body[aria-busy=false]").wait_for()
    drawn, total = page.locator(".plot:has(.trace, .hm)"), sum(len(c.panels) for c in hostile[2])
    assert drawn.count() < total / 2
    for chart in hostile[2]:
        for panel in range(len(chart.panels)):
            settle(page, f"#{chart.key} .panel:nth-child({panel + 1})")
    assert drawn.count() == total
    assert complaints == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [page.url]
    assert page.content().count("* plotly.js v") == 1


def test_logged_scalars_are_drawn_when_they_are_unfolded(opened):
    page, complaints, _ = opened
    section = page.locator("#section-diagnostics")
    assert section.locator(".trace").count() == 0
    section.locator("summary").click()
    settle(page, "#section-diagnostics")
    assert section.locator("h4").text_content() == HOSTILE[1]
    drawn = "plot => plot.calcdata.at(-1).map(point => [point.x, point.y])"
    assert section.locator(".plot").evaluate(drawn) == [[1, 1], [2, 0.5], [3, 0.3333]]
    assert complaints == []


def test_hostile_names_are_shown_as_text(opened):
    page, _, _ = opened
    assert page.inner_text("h1") == HOSTILE[0]
    assert HOSTILE[4] in page.locator("#scores .ytick").all_text_contents()
    page.evaluate(
        """name => {
            const plot = document.querySelector("#regret .plot");
            const curveNumber = plot.data.findIndex(t => t.hovertemplate && t.name.includes(name));
            Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 3}]);
        }""",
        "{{7*7}}",
    )
    assert page.locator("#regret .hovertext").text_content().startswith(HOSTILE[4])
    assert page.evaluate("window.hacked") is None
    assert page.locator("body img, main b, main script").count() == 0


def test_a_click_on_a_name_hides_that_agent_everywhere_and_keeps_the_zoom(opened):
    page, _, _ = opened
    traces = {k: page.locator(f"#{k} .scatterlayer .trace") for k in ("scores", "regret")}
    before = {key: each.count() for key, each in traces.items()}
    plot, x_range = settle(page, "#regret"), "plot => plot._fullLayout.xaxis.range"
    whole, box = plot.evaluate(x_range), plot.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 200, steps=3)
    page.mouse.up()
    page.wait_for_function("!document.querySelector('#regret .plot').layout.xaxis.autorange")
    zoomed = plot.evaluate(x_range)
    page.locator("#regret button.key", has_text="{{7*7}}").click()
    assert settle(page, "#regret").evaluate(x_range) == zoomed != whole
    assert traces["regret"].count() == before["regret"] - 3
    settle(page, "#scores")
    assert traces["scores"].count() < before["scores"]


def test_wall_time_puts_each_point_at_its_agents_own_time(opened, folder):
    page, complaints, _ = opened
    ends = "p => p.calcdata.filter(c => c[0].trace.hovertemplate).map(c => c.at(-1).x).slice(0, 2)"
    episodes = settle(page, "#regret").evaluate(ends)
    page.locator("#regret .time").click()
    plot = settle(page, "#regret")
    # The first agent is a planner, which has no curve.
    assert plot.evaluate(ends) == pytest.approx([2 * episodes[0] / 100, 3 * episodes[1] / 100])
    assert plot.locator(".xtitle").text_content() == "Training time (s)"
    with Image.open(downloaded(page, "#regret [data-file$=png]")) as image:
        assert image.width == 3 * plot.bounding_box()["width"]
        assert len(image.convert("RGB").getcolors(1 << 24)) > 100
        image.save(folder / "by_time.png")
    pdf = downloaded(page, "#regret [data-file$=pdf]")
    assert pdf.read_bytes().startswith(b"%PDF")
    if shutil.which("pdflatex"):
        shutil.copy(pdf, folder / "by_time.pdf")
        files = json.loads(page.text_content("#files"))
        tables = [base64.b64decode(v).decode() for k, v in files.items() if k.endswith(".tex")]
        start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        parts = [start, r"\includegraphics{by_time}", *tables, r"\end{document}"]
        (folder / "paper.tex").write_text("\n\\clearpage\n".join(parts))
        latex = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
        assert subprocess.run(latex, cwd=folder).returncode == 0
        assert "PDF inclusion" not in (folder / "paper.log").read_text("latin-1")
    assert complaints == []


def test_figures_tables_and_methods_can_be_taken_from_the_page(opened, folder, hostile):
    page, _, _ = opened
    for kind in ("pdf", "png"):
        saved = downloaded(page, f"#scores [data-file$={kind}]")
        assert saved.read_bytes() == (folder / f"scores.{kind}").read_bytes()
    assert page.locator("[data-file$=csv]").count() == page.locator("table").count()
    assert "\\toprule" in downloaded(page, "#section-scores [data-file$=tex]").read_text()
    with downloaded(page, "#section-scores [data-file$=csv]").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for theirs, ours in (("Mean", "mean"), ("Mean low", "mean_low")):
        numbers = [float(row[theirs] or "nan") for row in rows]
        assert numbers == pytest.approx(hostile[1].summary[ours].tolist(), abs=0.5, nan_ok=True)
    page.locator("#copy-methods").click()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("ControlOrMeta+V")
    assert page.locator("textarea").input_value().strip() == page.inner_text("#methods-text")
    page.locator("textarea").evaluate("node => node.remove()")


def test_on_a_dark_phone_a_finger_on_a_chart_scrolls_the_page(open_page, folder):
    phone = {"viewport": {"width": 380, "height": 800}, "is_mobile": True, "has_touch": True}
    page = open_page(color_scheme="dark", **phone)
    plot, driver = settle(page, "#regret"), page.context.new_cdp_session(page)

    def scrolled_by_a_swipe():
        box, before = plot.bounding_box(), page.evaluate("scrollY")
        for kind, up in (("Start", 0), *(("Move", 20 * k) for k in range(1, 7)), ("End", None)):
            at = [] if up is None else [{"x": 200, "y": box["y"] + 250 - up}]
            driver.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})
        page.wait_for_timeout(1000)
        return page.evaluate("scrollY") - before

    page.screenshot(path=folder / "phone.png")
    assert page.locator(".modebar-btn").count() == 0
    colour = "(node, part) => getComputedStyle(node)[part].match(/\\d+/g).map(Number)"
    assert max(page.locator("body").evaluate(colour, "backgroundColor")) < 50
    assert min(plot.locator(".xtick text").first.evaluate(colour, "fill")) > 200
    assert scrolled_by_a_swipe() > 50
    page.locator("#regret .zoom").click()
    settle(page, "#regret")
    assert scrolled_by_a_swipe() == 0
    assert page.complaints == []


def test_the_page_fits_a_phone_and_a_sheet_of_paper(opened):
    page, complaints, _ = opened
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    widths = page.evaluate(
        """() => {
            dispatchEvent(new Event("beforeprint"));
            return [...document.querySelectorAll("#regret .main-svg")].map(svg => svg.clientWidth);
        }"""
    )
    assert set(widths) == {round(180 / 25.4 * 96)}
    assert page.locator(".failure pre").is_visible()
    assert complaints == []
