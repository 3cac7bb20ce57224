"""A folder of figures."""

import base64
import io
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset
from kedro_datasets._typing import ImagePreview
from PIL import Image

from rlverdict.common.files import write_whole

_PREVIEW_CELL = (900, 600)


class FiguresDataset(AbstractDataset[dict[str, Any], dict[str, Path]]):
    """Saves matplotlib figures by name, each as PDF and PNG, and loads the paths of the PNGs."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None) -> None:
        self._path = Path(path)
        self.metadata = metadata

    def save(self, data: dict[str, Any]) -> None:
        for name, figure in data.items():
            for kind in ("pdf", "png"):
                buffer = io.BytesIO()
                figure.savefig(buffer, format=kind)
                write_whole(self._path / f"{name}.{kind}", buffer.getvalue())

    def load(self) -> dict[str, Path]:
        in_drawing_order = sorted(self._path.glob("*.png"), key=lambda p: p.stat().st_mtime_ns)
        return {path.stem: path for path in in_drawing_order}

    def preview(self) -> ImagePreview:
        """The first four on one sheet, in the shape that kedro-viz stretches any image to."""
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
