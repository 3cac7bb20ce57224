import re
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from tests.manual.pages import PAGES, Block, blocks
from tests.manual.reader import Reader
from tests.project import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(will learn nothing|trains without what)"),
]

# These show what their commands print. The value is what their Python prints besides.
SHOWING = {"analyse": "", "tutorial": "'truncation and termination': 'passed'"}
PRINTED = {"python": "UCBVI.*QLearning|QLearning.*UCBVI", "verdicts": "ppo is better than a2c\n64"}


@pytest.fixture
def reader(tmp_path, monkeypatch):
    yield Reader(tmp_path, monkeypatch)
    for name, module in list(sys.modules.items()):  # the next page may have a file of that name
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


def follow(reader, block):
    try:
        return reader.follow(block)
    except Exception as error:
        error.add_note(f"In {block.place}")
        raise


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in SHOWING and blocks(page)],
    ids=lambda p: p.stem,
)
def test_a_page_can_be_followed(reader, page, capsys):
    in_order = blocks(page)
    if page.stem == "scripts":  # its first step says to save the script that ends it
        in_order.insert(0, in_order.pop())
    for block in in_order:
        follow(reader, block)
    assert re.search(PRINTED.get(page.stem, ""), capsys.readouterr().out)


@pytest.mark.parametrize("page", SHOWING)
def test_a_page_prints_what_it_shows(reader, page, capsys):
    steps, shown = blocks(ROOT / "docs" / f"{page}.md"), 0
    for block, following in zip(steps, [*steps[1:], None], strict=True):
        reader.is_full_size = following is not None and following.language == "text"
        printed = " ".join(follow(reader, block).split())
        for line in following.code.replace("…", "").splitlines() if reader.is_full_size else ():
            assert " ".join(line.split()) in printed, following.place
            shown += 1
    assert shown
    assert SHOWING[page] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("yaml", "n_sims: 3\nseed: 1\n", "Did you mean 'n_sim'"),
        ("yaml", "agents: {random: {init_kwargs: {gama: 1}}}\n", "gama: unknown key"),
        ("sh", "kedro run --params experiment=gridwold", "Did you mean 'gridworld'"),
        ("sh", "make nothing", "nothing"),
        ("sh", "sbatch job.sh", "Mark the block"),
        ("python", "assert 1 == 2, 'was run'", "was run"),
    ],
)
def test_a_wrong_example_would_be_noticed(reader, language, code, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(Block("here", language, code, None))
    reader.follow(Block("here", language, f"# Needs a cluster.\n{code}", None))


def test_a_script_that_knows_nothing_of_us_reaches_a_verdict(reader):
    experiment, commands, script = blocks(ROOT / "docs" / "scripts.md")
    assert "rlverdict" not in script.code
    assert len(experiment.code.splitlines()) <= 15
    follow(reader, script)
    Path(experiment.file).write_text(experiment.code.replace("20_480", "2048"))
    reader.is_full_size = True
    printed = follow(reader, replace(commands, code=commands.code.splitlines()[-1]))
    [verdict] = pd.read_csv("data/08_reporting/script/pairs.csv")["verdict"]
    assert verdict in ("better", "worse", "undecided")
    assert "the script's own account" in " ".join(printed.split())
