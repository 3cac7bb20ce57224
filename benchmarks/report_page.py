"""How long the report of 57 environments and 6 agents takes to open in headless Chromium.

The page is open at its load event, but the target is held against the later time at which
plotly.js has started and every chart in view is drawn. The peer is a page that holds only
plotly.js and one empty chart. Each opening is in a new browser context, with no cache.
"""

import statistics
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

from rlverdict.datasets import FiguresDataset
from rlverdict.report import plan_charts, render_page
from rlverdict.report.planned_figures import PlannedFigures
from tests.browser import chromium
from tests.report.examples import analysed, trained

MOST_SECONDS = 2.0
ENVS, AGENTS, ROUNDS = 57, 6, 5
PEER = """<body aria-busy="true"><div id="p"></div><script>%s</script>
<script>Plotly.newPlot("p", []).then(() => document.body.ariaBusy = "false")</script>"""
LOADED = "performance.getEntriesByType('navigation')[0].loadEventEnd / 1000"
SETTLED = """async () => {
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    while (document.body.ariaBusy !== "false") await new Promise((done) => setTimeout(done, 5));
    while (!window.Plotly) await new Promise((done) => setTimeout(done, 5));
    return performance.now() / 1000;
}"""


def write_pages(folder: Path) -> None:
    agents, envs = [f"agent {k}" for k in range(AGENTS)], [f"Game{k}-v5" for k in range(ENVS)]
    result = trained(agents, envs, runs=5, suite=True)
    analysis = analysed(result)
    charts, figures = plan_charts(result, analysis), FiguresDataset(str(folder / "figures"))
    figures.save(PlannedFigures(charts))
    page = render_page(result, analysis, charts, figures=figures.load())
    (folder / "report.html").write_text(page, encoding="utf-8")
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    (folder / "peer.html").write_text(PEER % plotly, encoding="utf-8")


def main(folder: Path) -> int:
    write_pages(folder)
    pages = {"The report": "report.html", "plotly.js alone": "peer.html"}
    seconds: dict[str, list[float]] = {
        name: [] for name in (*pages, "Its load event", "A jump to the curves")
    }
    with chromium() as open_page:
        for _ in range(ROUNDS):
            for name, file in pages.items():
                page = open_page((folder / file).as_uri(), viewport={"width": 1400, "height": 900})
                seconds[name].append(page.evaluate(SETTLED))
                if file == "report.html":
                    seconds["Its load event"].append(page.evaluate(LOADED))
                    began = time.perf_counter()
                    page.evaluate("document.getElementById('training_curves').scrollIntoView()")
                    page.evaluate(SETTLED)
                    seconds["A jump to the curves"].append(time.perf_counter() - began)
                page.close()
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    for name, median in medians.items():
        print(f"{name}: {median:.2f} s, the median of {ROUNDS}")
    size, ratio = (
        (folder / "report.html").stat().st_size,
        medians["The report"] / medians["plotly.js alone"],
    )
    print(f"{size / 1e6:.1f} MB; {ratio:.1f} times the peer. Target: under {MOST_SECONDS:g} s.")
    return int(medians["The report"] >= MOST_SECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
