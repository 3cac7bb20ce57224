import io
import subprocess
import sys

import numpy as np
from rich.console import Console

from rlverdict.report import print_summary
from tests.report.examples import HOSTILE, analysed, from_scores, printed, trained


def test_the_summary_has_the_table_the_verdict_and_the_failures():
    base = np.arange(10.0)
    text = printed(from_scores({"ppo": base + 100, "a2c": base, "dqn": [1.0, None]}), width=200)
    assert ["ppo", "10", "0", "104.5", "[102.3,", "106.7]"] in [
        line.split()[:6] for line in text.splitlines()
    ]
    assert "ppo is better than a2c" in text
    assert "corrected p" in text
    assert "dqn on task, run 1 failed at step 321 (seed 9001): RuntimeError: dqn broke" in text
    assert "withheld" in text.partition("Notes")[2]


def test_names_are_not_markup_and_cannot_drive_the_terminal(hostile):
    text = printed(*hostile[:2], width=200)
    assert HOSTILE[2] in text
    assert "\x1b" not in text
    assert "long" * 20 not in text
    assert ":smile:" in printed(from_scores({":smile:": [1.0], "[/x]": [2.0]}))


def test_many_agents_or_environments_print_a_bounded_summary():
    many_agents = from_scores({f"agent{n}": [n, n + 1.0, None] for n in range(40)})
    many_envs = trained(["a", "b"], [f"env{n}" for n in range(30)], runs=2, episodes=5)
    for result, pointer in [(many_agents, "30 more agents"), (many_envs, "27 more environments")]:
        text = printed(result)
        assert len(text.splitlines()) < 70
        assert f"See the report for {pointer}." in text


def test_each_verdict_names_its_environment_when_there_are_several():
    text = printed(trained(["a", "b"], ["Pong", "Qbert"], episodes=5))
    assert "On Pong, a is better than b." in text
    assert "On Qbert, a is better than b." in text


def test_printing_loads_no_plotting_library():
    code = (
        "import sys; from rlverdict.report import latex_table, plan_charts, print_summary;"
        "print({'matplotlib', 'plotly', 'jinja2'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"


def test_a_withheld_headline_reads_as_a_sentence():
    scores = {"q": [1.0, None], "vi": [1.0, 2.0]}
    assert "\nNo verdict on q against vi.\n" in printed(from_scores(scores))


def test_a_console_that_is_not_unicode_gets_plain_signs():
    result = from_scores({"γ": [-1.0, -3.0], "b": [1.0, None]})
    file = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    print_summary(Console(file=file, width=100), result, analysed(result))
    assert b" -2.00 [-14.71, 10.71]" in file.buffer.getvalue()
