"""kedro-viz as `rlverdict viz` serves it, in a folder that is no project."""

import json
import subprocess
from urllib.request import urlopen

import pytest

from tests.browser import chromium
from tests.cli.serving import RLVERDICT, serving

pytestmark = pytest.mark.slow

IN_MEMORY = {"scheduler", "analysis", "charts"}


def test_every_node_and_dataset_shows_something_and_the_last_run_is_found(study, tmp_path):
    agents = {name: {"agent_class": "toys.Learner"} for name in ("a_b_c", "<i>*d*")}
    study.write(n_fit=3, agents=agents)
    params = "experiment=study.yml,launcher=sequential,tracking=false"
    for pipeline in ("compare", "check"):
        subprocess.run([*RLVERDICT, "run", "-p", pipeline, "--params", params], cwd=tmp_path)
    with serving(tmp_path, "viz", "--params", params) as address, chromium() as open_page:

        def get(path):
            with urlopen(f"{address}/api/{path}") as response:
                return json.load(response)

        nodes = {node["name"]: node for node in get("main")["nodes"]}
        shown = {name: get(f"nodes/{node['id']}") for name, node in nodes.items()}
        kinds = {"task": "code", "data": "preview", "parameters": "parameters"}
        blank = {n for n, node in nodes.items() if not shown[n].get(kinds.get(node["type"]))}
        assert blank - {"__root__"} == IN_MEMORY
        pairs = shown["pairs"]["preview"]
        for column in ("difference", "low", "p"):
            assert len(pairs["data"][0][pairs["columns"].index(column)].lstrip("-0.")) <= 5
        tasks = {node["id"] for node in nodes.values() if node["type"] == "task"}
        assert set(get("run-status")["nodes"]) == tasks

        page = open_page(f"{address}/workflow")
        page.get_by_text("completed successfully").wait_for()
        result = tmp_path / "data" / "08_reporting" / "study"
        for name, file in (("latex_table", "table.tex"), ("markdown_table", "table.md")):
            page.goto(f"{address}/?pid=__default__&sid={nodes[name]['id']}")
            text = (result / file).read_text("utf-8")
            assert shown[name]["preview"] == text
            page.get_by_text(text.splitlines()[-2]).wait_for()
            page.screenshot(path=tmp_path / f"{name}.png")
        page.goto(f"{address}/?pid=__default__&sid={nodes['report']['id']}")
        text = page.locator(".html-renderer").text_content()
        assert all(words in text for words in ("Verdicts", *agents))
        page.screenshot(path=tmp_path / "report.png")
