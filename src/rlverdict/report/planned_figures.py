"""Figures that are drawn only if those on disk differ."""

from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

from rlverdict import report
from rlverdict.store.code_digest import module_digests
from rlverdict.store.fingerprint import Fingerprint, digest


@dataclass(frozen=True)
class PlannedFigures:
    charts: "list[report.Chart]"

    @cached_property
    def digest(self) -> str:
        """Of what is drawn, and of the code that draws it."""
        code = module_digests(["rlverdict.report.figures.draw_figures"])
        return digest(Fingerprint().of(self.charts), code, metadata.version("matplotlib"))

    def draw(self) -> dict[str, Any]:
        return report.draw_figures(self.charts) if self.charts else {}
