"""The settings that say where and how to run, and never change a score."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from rlverdict.common.errors import SettingError
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel


class RunOptions(FrozenModel):
    output_dir: Path = Path("data")
    launcher: Literal["sequential", "joblib", "dask"] = "joblib"
    """Runs go one after another in this process, to processes on this machine, or to Dask."""
    scheduler: str | None = None
    """The address, or the scheduler file, of a Dask cluster to join. It implies `launcher=dask`,
    which otherwise starts a cluster on this machine."""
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

    @model_validator(mode="after")
    def _has_a_use_for_the_scheduler(self) -> Self:
        if self.scheduler and self.launcher == "sequential":
            raise SettingError(("scheduler",), "needs launcher=dask, not sequential.")
        return self

    @property
    def uses_dask(self) -> bool:
        return self.launcher == "dask" or bool(self.scheduler)

    @property
    def workers(self) -> int:
        from joblib import cpu_count

        if self.launcher == "sequential":
            return 1
        return self.n_jobs if self.n_jobs > 0 else max(cpu_count() + 1 + self.n_jobs, 1)
