"""The manual's pages, read as Markdown. docs/contributing.md gives the conventions."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FILE = r"[\w./-]+\.(?:py|ya?ml|csv|json|toml)"


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    file: str | None
    """Where the reader is told to save it."""

    @property
    def cannot_run_here(self):
        return bool(re.search(r"^# Needs \S", self.code, re.M))


def _tokens(page: Path):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    found, lead = [], ""
    for token in _tokens(page):
        if token.type == "fence":
            in_comment = re.match(rf"# ({_FILE})\n", token.content)
            named = in_comment or re.search(rf"`({_FILE})`:$", lead)
            place = f"{page.name}, line {token.map[0] + 1}"
            found.append(Block(place, token.info.strip(), token.content, named and named[1]))
        if token.type in ("fence", "inline"):
            lead = token.content * (token.type == "inline")
    return found


@cache
def anchors(page):
    """As GitHub makes them."""
    tokens, found = _tokens(page), []
    for index in (index for index, token in enumerate(tokens) if token.type == "heading_open"):
        title = "".join(child.content for child in tokens[index + 1].children)
        found.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    repeats = [found[:index].count(anchor) for index, anchor in enumerate(found)]
    return {f"{anchor}-{n}" if n else anchor for anchor, n in zip(found, repeats, strict=True)}


def links(page):
    """The targets of its links and images, but for those on the web."""
    targets = []
    for token in _tokens(page):
        for part in (token, *(token.children or ())):
            targets += filter(None, map(part.attrs.get, ("href", "src")))
            if part.type.startswith("html_"):
                targets += re.findall(r'(?:href|src)="([^"]+)"', part.content)
    return [target for target in targets if not re.match("https?:", target)]
