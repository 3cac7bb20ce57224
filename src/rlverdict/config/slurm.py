"""What `launcher=slurm` asks of the queue."""

import math
import re
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from rlverdict.common.model import FrozenModel

_WITH_A_UNIT = re.compile(r"(\d+(?:\.\d+)?) *(m|min|h|d)")
_AS_IN_SBATCH = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")
_MINUTES_IN = {"m": 1, "min": 1, "h": 60, "d": 24 * 60}
# Jobs are found again by their name and place in an array, and are told to save by a signal.
_OUR_OPTIONS = ("job-name", "array", "signal", "output", "error", "no-requeue", "wait")


class SlurmOptions(FrozenModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: str | None = None
    """By default the cluster's own."""
    account: str | None = None
    """The account to charge."""
    time: str = "4h"
    """A job's time limit, such as `90m`, `4h` or `2d`. A job that reaches it is queued again."""
    memory: str | None = None
    """For each job, such as `4G`."""
    cpus: int = Field(1, ge=1)
    """Cores for each job, which trains as many runs at a time."""
    gpus: str | None = None
    """For each job: a count, or a type and a count such as `a100:1`."""
    runs_per_job: int = Field(1, ge=1)
    """Raise it for short runs, or where a user may queue only so many jobs."""
    max_running: int = Field(256, ge=1)
    """How many jobs of one array may run at once."""
    seconds_to_save: int = Field(90, ge=1)
    """How long before its time limit a job is told to save; at most a quarter of that limit."""
    setup: tuple[str, ...] = ()
    """Lines of shell that each job runs first, such as `module load cuda`."""
    options: dict[str, str | bool] = {}
    """Further options of `sbatch`, such as `{qos: long}`."""
    executor: Literal["slurm", "local"] = "slurm"
    """`local` starts all the jobs at once on this machine, to try things without a queue."""

    @field_validator("time")
    @classmethod
    def _is_a_duration(cls, time: str) -> str:
        # YAML reads 4:00:00 as 14400, which sbatch would take for minutes.
        if not _minutes(time):
            raise ValueError(f"needs a unit, as in 90m, 4h or 2d, but found {time}.")
        return time

    @field_validator("memory")
    @classmethod
    def _is_a_size(cls, memory: str | None) -> str | None:
        found = re.fullmatch(r"(\d+) *([KMGT])i?B?", memory or "", re.IGNORECASE)
        if memory and not found:
            raise ValueError(f"needs a whole number and a unit, as in 4G, but found {memory}.")
        return found[1] + found[2].upper() if found else None

    @field_validator("gpus")
    @classmethod
    def _is_a_count(cls, gpus: str | None) -> str | None:
        if gpus and not re.fullmatch(r"([\w.-]+:)?\d+", gpus):
            raise ValueError(f"should be a count, or a type and a count (a100:1), not {gpus}.")
        return None if gpus == "0" else gpus

    @field_validator("setup", mode="before")
    @classmethod
    def _one_or_many(cls, lines: Any) -> Any:
        return [lines] if isinstance(lines, str) else lines

    @field_validator("options")
    @classmethod
    def _are_the_users(cls, options: dict[str, str | bool]) -> dict[str, str | bool]:
        options = {key.lstrip("-").replace("_", "-"): v for key, v in options.items() if v}
        for key in (key for key in options if key in (*_OUR_OPTIONS, "time")):
            raise ValueError(f"rlverdict sets '{key}' itself. Remove it.")
        return options

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # pydantic's own cannot take `options`

    @property
    def minutes(self) -> int:
        return _minutes(self.time)


def _minutes(time: str) -> int:
    if found := _WITH_A_UNIT.fullmatch(time.strip().lower()):
        return math.ceil(float(found[1]) * _MINUTES_IN[found[2]])
    if found := _AS_IN_SBATCH.fullmatch(time.strip()):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return (24 * days + hours) * 60 + minutes + math.ceil(seconds / 60)
    return 0
