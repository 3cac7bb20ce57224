"""A folder of figures."""

import base64
import io
import json
from itertools import product
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset
from kedro_datasets._typing import ImagePreview

from rlverdict.common.files import is_intact, write_whole
from rlverdict.report.planned_figures import PlannedFigures

_PREVIEW_CELL = (900, 600)
_KINDS = ("pdf", "png")


class FiguresDataset(AbstractDataset[PlannedFigures, dict[str, Path]]):
    """Saves each figure as PDF and PNG, unless it is there already, and loads the PNGs' paths."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None) -> None:
        self._path = Path(path)
        self._index = self._path / ".drawn.json"
        self.metadata = metadata

    def save(self, data: PlannedFigures) -> None:
        digest, _, checksums = self._drawn()
        is_whole = all(is_intact(self._path / name, sum_) for name, sum_ in checksums.items())
        if digest == data.digest and is_whole:
            return
        for name in (self._index.name, *checksums):
            (self._path / name).unlink(missing_ok=True)
        figures, checksums = data.draw(), {}
        for (name, figure), kind in product(figures.items(), _KINDS):
            buffer, file = io.BytesIO(), f"{name}.{kind}"
            figure.savefig(buffer, format=kind)
            checksums[file] = write_whole(self._path / file, buffer.getvalue())
        if figures:
            write_whole(self._index, json.dumps([data.digest, list(figures), checksums]).encode())

    def load(self) -> dict[str, Path]:
        paths = {name: self._path / f"{name}.png" for name in self._drawn()[1]}
        return {name: path for name, path in paths.items() if path.exists()}

    def _drawn(self) -> tuple[str, list[str], dict[str, str]]:
        """The digest, the names in order, and the files' checksums, of the figures last saved."""
        try:
            digest, names, *more = json.loads(self._index.read_bytes())
            names, known = [Path(name).name for name in names], dict(*more)
        except (FileNotFoundError, ValueError, TypeError):
            return "", [], {}
        files = (f"{name}.{kind}" for name in names for kind in _KINDS)
        return digest, names, {file: known.get(file, "") for file in files}

    def preview(self) -> ImagePreview:
        """The first four on one sheet, in the shape that kedro-viz stretches any image to."""
        from PIL import Image

        width, height = _PREVIEW_CELL
        sheet = Image.new("RGB", (2 * width, 2 * height), "white")
        for place, path in enumerate(list(self.load().values())[:4]):
            with Image.open(path) as image:
                image.thumbnail(_PREVIEW_CELL)
                sheet.paste(image, (place % 2 * width, place // 2 * height))
        buffer = io.BytesIO()
        sheet.save(buffer, "PNG")
        return ImagePreview(base64.b64encode(buffer.getvalue()).decode())

    def _exists(self) -> bool:
        return bool(self.load())

    def _describe(self) -> dict[str, Any]:
        return {"path": self._path}
