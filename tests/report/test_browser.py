import shutil

import pytest

from rlverdict.report import render_page
from tests.report.examples import HOSTILE

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed"),
]

PATIENCE_MS = 120_000


def settle(page):
    """Wait until every unfolded plot is drawn at its present width."""
    page.wait_for_function(
        """() => document.body.ariaBusy === "false" && [...document.querySelectorAll(".plot")]
            .filter(plot => !plot.closest("details:not([open])"))
            .every(plot => plot.dataset.width == plot.clientWidth)"""
    )


@pytest.fixture(scope="module")
def opened(hostile, tmp_path_factory):
    """The hostile page in Chromium, with what it complained of and what it asked for."""
    file = tmp_path_factory.mktemp("page") / "report.html"
    file.write_text(render_page(*hostile), encoding="utf-8")
    complaints, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 900}, offline=True)
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda m: m.type == "error" and complaints.append(m.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        settle(page)
        yield page, complaints, requests
        browser.close()


def test_every_panel_is_drawn_without_errors_or_requests(opened, hostile):
    page, complaints, requests = opened
    drawn = page.locator(".plot:has(.trace, .hm)")
    assert drawn.count() == sum(len(chart.panels) for chart in hostile[2])
    assert complaints == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [page.url]
    assert page.content().count("* plotly.js v") == 1


def test_logged_scalars_are_drawn_when_they_are_unfolded(opened):
    page, complaints, _ = opened
    section = page.locator("#section-diagnostics")
    assert section.locator(".trace").count() == 0
    section.locator("summary").click()
    settle(page)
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


def test_a_click_on_a_name_hides_that_agents_curve(opened):
    page, _, _ = opened
    curves = page.locator("#regret .scatterlayer .trace")
    before = curves.count()
    page.locator("#regret button.key", has_text="{{7*7}}").click()
    settle(page)
    assert curves.count() == before - 3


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
