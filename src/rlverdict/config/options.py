"""The settings that say where and how to run, and never change a score."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from rlverdict.common.errors import SettingError
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel
from rlverdict.config.slurm import SlurmOptions

_MOST_RUNS = 1_000_000


class RunOptions(FrozenModel):
    output_dir: Path = Path("data")
    """Where everything is written."""
    launcher: Literal["sequential", "joblib", "dask", "slurm"] = "joblib"
    """Runs go one after another in this process, to processes on this machine, to Dask, or to a
    Slurm queue."""
    scheduler: str | None = None
    """The address, or the scheduler file, of a Dask cluster to join. It implies `launcher=dask`,
    which otherwise starts a cluster on this machine."""
    n_jobs: int = -1
    """Worker processes; -1 is one for each core, -2 one fewer, and so on."""
    devices: tuple[str, ...] = ()
    """GPUs, as in `devices=0+1`. Each worker sees one, through `CUDA_VISIBLE_DEVICES`. There is
    one worker for each, unless `n_jobs` gives a count."""
    tracking: bool = True
    """Mirror the runs in MLflow."""
    slurm: SlurmOptions = SlurmOptions()
    """What `launcher=slurm` asks for, as in `slurm.time=2h`."""
    wait: bool = False
    """With `launcher=slurm`, stay until all is done, instead of submitting and returning."""
    runs: tuple[int, ...] = ()
    """Train only these runs of each agent, as in `runs=0..4` (five runs) or `runs=0..2+7`."""

    @field_validator("runs", mode="before")
    @classmethod
    def _as_indexes(cls, given: Any) -> Any:
        parts = given if isinstance(given, list | tuple) else [given]
        indexes: set[int] = set()
        for text in (text for part in parts for text in re.split("[+;,]", str(part))):
            found = re.fullmatch(r"(\d+)(?:(?:\.\.|-)(\d+))?", text.strip())
            first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
            if not first <= last < _MOST_RUNS:
                raise ValueError(f"'{text}' names no runs. Write, say, runs=0..4 for the first 5.")
            indexes.update(range(first, last + 1))
        return sorted(indexes)

    @field_validator("n_jobs")
    @classmethod
    def _is_not_zero(cls, n_jobs: int) -> int:
        if n_jobs == 0:
            raise ValueError("should be at least 1, or -1 for every core.")
        return n_jobs

    @field_validator("devices", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        parts = given if isinstance(given, list | tuple) else [given]
        names = [name.strip() for part in parts for name in re.split("[+;,]", str(part))]
        for name in (name for name in names if not re.fullmatch(r"\d+|(GPU|MIG)-.+", name)):
            raise ValueError(f"'{name}' is not a GPU's number or UUID. Write, say, devices=0+1.")
        return names

    @field_validator("output_dir", mode="before")
    @classmethod
    def _as_path(cls, folder: Any) -> Any:
        return typed_path(str(folder)) if isinstance(folder, str | int | float) else folder

    @model_validator(mode="after")
    def _has_a_use_for_the_scheduler(self) -> Self:
        if self.scheduler and self.launcher in ("sequential", "slurm"):
            raise SettingError(("scheduler",), f"needs launcher=dask, not {self.launcher}.")
        if self.devices and self.launcher == "slurm":
            raise SettingError(("devices",), "Slurm chooses the GPUs. Ask for slurm.gpus=1.")
        if self.devices and (self.uses_dask or self.launcher == "sequential"):
            cure = "Use launcher=joblib, or set CUDA_VISIBLE_DEVICES where the runs are started."
            raise SettingError(("devices",), f"only our own worker processes take it. {cure}")
        return self

    @property
    def uses_dask(self) -> bool:
        return self.launcher == "dask" or bool(self.scheduler)

    @property
    def workers(self) -> int:
        from joblib import cpu_count

        if self.launcher == "sequential":
            return 1
        if self.devices and self.n_jobs < 0:
            return len(self.devices)
        return self.n_jobs if self.n_jobs > 0 else max(cpu_count() + 1 + self.n_jobs, 1)
