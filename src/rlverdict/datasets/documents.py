"""Text datasets that kedro-viz can preview."""

import re
from typing import NewType

from kedro_datasets._typing import HTMLPreview
from kedro_datasets.text import TextDataset

_MOST_CHARACTERS = 20_000
_PARTS_SHOWN = re.compile(
    r'<h1>.*?</p>|<section id="section-(?:verdicts|scores)".*?</section>', re.S
)
_NEEDING_SCRIPTS = re.compile(r"<(figure|button|details)\b.*?</\1>", re.S)
# kedro-viz also reads HTML as Markdown, whose emphasis cannot cross this unseen end of a line.
_MARKDOWN, _BREAK = re.compile(r"[*_\]]"), '<wbr title="-\N{LINE SEPARATOR}-">'

TextPreview = NewType("TextPreview", str)
"""kedro-viz chooses a renderer by the name of a preview's type."""


class SourceTextDataset(TextDataset):
    def preview(self) -> TextPreview:
        return TextPreview(self.load()[:_MOST_CHARACTERS])


class ReportDataset(TextDataset):
    def preview(self) -> HTMLPreview:
        """The page's verdicts and scores. kedro-viz runs no scripts, so there are no charts."""
        page = self.load().partition("</main>")[0]
        parts = _NEEDING_SCRIPTS.sub("", "".join(_PARTS_SHOWN.findall(page))).replace("\n", " ")
        return HTMLPreview(_MARKDOWN.sub(lambda found: found[0] + _BREAK, parts))
