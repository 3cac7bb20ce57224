"""A folder of GIFs."""

from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset

from rlverdict.common.files import write_whole


class VideosDataset(AbstractDataset[dict[str, bytes], dict[str, Path]]):
    """Saves the bytes of each file by name, and loads their paths."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None) -> None:
        self._path = Path(path)
        self.metadata = metadata

    def save(self, data: dict[str, bytes]) -> None:
        for name, content in data.items():
            write_whole(self._path / name, content)

    def load(self) -> dict[str, Path]:
        return {path.name: path for path in sorted(self._path.glob("*.gif"))}

    def _exists(self) -> bool:
        return bool(self.load())

    def _describe(self) -> dict[str, Any]:
        return {"path": self._path}
