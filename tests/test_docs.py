import re

import pytest

from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_agent_beats_random_and_keeps_the_contract(project):
    agent, _, check = blocks("docs/your-agent.md", "python")
    project.write(agent, "my_agent.py")
    project.write(blocks("docs/your-agent.md", "yaml")[0])
    assert "mine is better than random" in project.run()
    exec(agent + check, {"__name__": "__main__"})


def test_the_python_example_prints_a_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python")[0].replace("seed=1", "seed=1, n_jobs=1"), {})
    assert re.search("UCBVI.*QLearning|QLearning.*UCBVI", capsys.readouterr().out)
