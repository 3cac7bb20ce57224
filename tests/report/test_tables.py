import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rlverdict.report import latex_table, markdown_table
from rlverdict.report.words import decimals_for, labels, number, one_line
from tests.report.examples import HOSTILE, analysed, from_scores, trained


def markdown_cells(text):
    """The HTML inside each cell, by row, as a Markdown renderer gives it."""
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    rows = re.findall(r"<tr>(.*?)</tr>", html, re.DOTALL)
    return [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in rows]


def test_the_table_holds_the_textbook_interval_and_marks_its_weak_rows():
    # Mean 3 and standard error √½; t(4) = 2.776 gives ±1.963.
    scores = {"a": [1.0, 2.0, 3.0, 4.0, 5.0], "b": [2.0, 4.0, None], "c": [7.0] * 5, "d": [None]}
    text = markdown_table(analysed(from_scores(scores)))
    header, a, b, c, d = markdown_cells(text)
    assert header == ["Agent", "n", "Failed", "Mean", "IQM", "Median"]
    assert a[:4] == ["a", "5", "0", "3.00 [1.04, 4.96]"]
    assert b[:3] == ["b", "2*", "1†"]
    assert c[3] == "7.00"
    assert d[1:4] == ["0", "1†", "–"]
    assert all(words in text for words in ["95%", "Surviving runs only", "unreliable"])


def test_a_suite_has_aggregates_and_every_agent_on_every_task():
    agents, envs = [f"agent{n}" for n in range(9)], [f"task{n}" for n in range(3)]
    analysis = analysed(trained(agents, envs, runs=2, episodes=5, suite=True))
    for text in (latex_table(analysis), markdown_table(analysis)):
        assert "Normalised score over 3 tasks" in text
        assert all(text.count(agent) == 2 for agent in agents)
        assert len(re.findall(r"\d\]", text)) == 9 * 2 + 9 * 3


@given(st.text("\\`*_<>|~$&#[]()!:^ab/;\n ", min_size=1, max_size=20).filter(str.strip))
def test_a_name_stays_text_in_markdown(name):
    analysis = analysed(from_scores({name: [1.0]}))
    _, row = markdown_cells(markdown_table(analysis))
    assert "<" not in row[0]
    assert unescape(row[0]) == one_line(name)
    assert row[1] == "1"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_any_name(tmp_path):
    characters = "".join(map(chr, [*range(1, 0x250), *range(0x391, 0x3CA), 0x2212, 0x1F600]))
    names = [*HOSTILE, "[a]", "*b", r"\input{x}", "Müller–Çelik", "e\u0301"]
    names += [f"n{characters[start : start + 20]}" for start in range(0, len(characters), 20)]
    one_task = analysed(from_scores({name: [-1.0, None] for name in names}, env=HOSTILE[1]))
    suite = analysed(trained(HOSTILE[:4], HOSTILE, runs=2, episodes=5, suite=True))
    tables = latex_table(one_task) + latex_table(suite)
    assert tables.isascii()
    assert r"M\"{u}ller{--}\c{C}elik" in tables
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert "Missing character" not in log
    assert "Float too large" not in log
    assert b"/Type3" not in (tmp_path / "paper.pdf").read_bytes()


@given(st.lists(st.text("ab \n", max_size=30), unique=True), st.integers(8, 20))
def test_labels_are_short_and_distinct(names, longest):
    found = labels(names, longest)
    assert len(set(found.values())) == len(names)
    assert all(len(label) <= longest and "\n" not in label for label in found.values())


@given(st.floats(1e-12, 1e15), st.sampled_from([-1, 1]))
def test_the_largest_number_of_a_column_keeps_three_digits(size, sign):
    text = number(sign * size, decimals_for([size, np.nan, 0]))
    assert float(text.replace(",", "").replace("−", "-")) == pytest.approx(sign * size, 0.0051, 0)
