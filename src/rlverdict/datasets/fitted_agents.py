"""The fitted agents of one agent and environment."""

import json
import os
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, DatasetError
from kedro_datasets._typing import TablePreview

from rlverdict.common.errors import did_you_mean
from rlverdict.common.files import write_whole
from rlverdict.engine.fitted import FittedAgents, sound_manifest
from rlverdict.results.metadata import FORMAT_VERSION, refuse_newer_format

_PREVIEWED = ("run", "seed", "steps", "episodes", "seconds", "exact", "uses_pickle")


class FittedAgentsDataset(AbstractDataset[FittedAgents, FittedAgents]):
    """Loads as a sequence of agents, each with a working `policy`.

    Workers store each run as it finishes, so that a kill loses none. This file lists those runs
    by relative path, and so moves with `output_dir`.
    """

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath = Path(filepath)
        self.metadata = metadata

    def save(self, data: FittedAgents) -> None:
        here = self._filepath.parent.resolve()
        index = {
            "format_version": FORMAT_VERSION,
            "runs": [Path(os.path.relpath(run, here)).as_posix() for run in data.run_folders],
            "code_folders": list(map(str, data.code_folders)),
        }
        write_whole(self._filepath, json.dumps(index, indent=2).encode())

    def load(self) -> FittedAgents:
        try:
            index = json.loads(self._filepath.read_bytes())
        except (FileNotFoundError, ValueError):
            known = did_you_mean(self._filepath.stem, self._others())
            problem = f"{self._filepath} is missing or damaged. Run the fit pipeline. {known}"
            raise DatasetError(problem.strip()) from None
        refuse_newer_format(index, self._filepath)
        here = self._filepath.parent.resolve()
        runs = [Path(os.path.normpath(here / run)) for run in index["runs"]]
        return FittedAgents(runs, list(map(Path, index["code_folders"])))

    def preview(self, nrows: int = 20) -> TablePreview:
        manifests = list(map(sound_manifest, self.load().run_folders[:nrows]))
        values = [[getattr(manifest, column) for column in _PREVIEWED] for manifest in manifests]
        rows = [[f"{v:.3g}" if isinstance(v, float) else str(v) for v in row] for row in values]
        return TablePreview({"index": list(range(len(rows))), "columns": _PREVIEWED, "data": rows})

    def _others(self) -> list[str]:
        return [
            path.stem for path in self._filepath.parent.glob("*.json") if path != self._filepath
        ]

    def _exists(self) -> bool:
        return self._filepath.exists()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}
