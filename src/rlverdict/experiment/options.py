"""The settings that say where and how to run, and never change a score."""

from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel
from rlverdict.experiment.launchers.base import Launcher


class RunOptions(FrozenModel):
    output_dir: Path = Path("data")
    launcher: Literal["sequential", "joblib"] = "joblib"
    n_jobs: int = -1
    """Worker processes; -1 is one for each core, -2 one fewer, and so on."""
    tracking: bool = True
    """Mirror the runs in MLflow."""

    @field_validator("n_jobs")
    @classmethod
    def _is_not_zero(cls, n_jobs: int) -> int:
        if n_jobs == 0:
            raise ValueError("should be at least 1, or -1 for every core.")
        return n_jobs

    @field_validator("output_dir", mode="before")
    @classmethod
    def _as_path(cls, folder: Any) -> Any:
        return typed_path(str(folder)) if isinstance(folder, str | int | float) else folder

    @property
    def workers(self) -> int:
        from joblib import cpu_count

        if self.launcher == "sequential":
            return 1
        return self.n_jobs if self.n_jobs > 0 else max(cpu_count() + 1 + self.n_jobs, 1)

    def make_launcher(self) -> Launcher:
        from rlverdict.experiment.launchers.processes import ProcessLauncher
        from rlverdict.experiment.launchers.sequential import SequentialLauncher

        if self.launcher == "sequential":
            return SequentialLauncher()
        return ProcessLauncher(self.workers)
