import re
from urllib.parse import unquote

import pytest

from tests.manual.pages import PAGES, anchors, links
from tests.project import ROOT


def leads_somewhere(page, link):
    file, _, anchor = unquote(link).partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_anchors_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in PAGES[1:]} - listed == set()


def test_the_pages_that_messages_name_exist():
    texts = (file.read_text(encoding="utf-8") for file in ROOT.glob("src/**/*.py"))
    named = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_architecture_page_names_every_package_and_only_real_paths():
    package = ROOT / "src" / "rlverdict"
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", text))
    assert {f"{file.parent.name}/" for file in package.glob("*/__init__.py")} - named == set()
    assert [p for p in named if not ((package / p).exists() or (ROOT / p).exists())] == []
