"""Trying users' environments in a worker, where a crash or a hang takes nothing else with it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from rlverdict.common.errors import UserError
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.jobs.messages import Channel, heartbeat
from rlverdict.engine.launchers.base import Launcher, Task, WorkerFailure
from rlverdict.engine.preflight import try_environment
from rlverdict.store.fingerprint import KeyFingerprint, digest
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.runs import RunGroup
from rlverdict.store.user_code import search_beside

_MOST_SECONDS = 600
_SECONDS_TO_LOAD = 15


class Trials:
    """What has been found out about each environment in this command."""

    def __init__(self) -> None:
        self._found: dict[str, Any] = {}

    def untried(self, groups: Iterable[RunGroup]) -> dict[str, Task]:
        return {
            key: Task(
                partial(_try, spec, place, group),
                retries=group.retries,
                longest_silence=group.time_limit + _SECONDS_TO_LOAD
                if group.time_limit
                else _MOST_SECONDS,
            )
            for group in groups
            for key, spec, place in reversed(_users_environments(group))
            if key not in self._found
        }

    def run(self, tasks: dict[str, Task], launcher: Launcher) -> None:
        keys = list(tasks)
        for index, result in launcher.map(list(tasks.values())):
            self._found[keys[index]] = result

    def adopt(self, group: RunGroup) -> str | None:
        """Give the group's environments what was found. Returns why it cannot run, if it cannot."""
        for key, spec, _ in _users_environments(group):
            result = self._found[key]
            if isinstance(result, UserError):
                raise result
            if isinstance(result, WorkerFailure):
                return f"while {spec.label} was built and took its first steps, {result.reason}"
            spec.adopt(result[1])
        return None

    def cautions(self, group: RunGroup) -> list[str]:
        return [each for key, *_ in _users_environments(group) for each in self._found[key][0]]


def _users_environments(group: RunGroup) -> list[tuple[str, EnvSpec, tuple[str, ...]]]:
    specs = {"train": group.recipe.env, "eval": group.evaluation.env} if group.is_built_here else {}
    return [
        (digest(KeyFingerprint().of([spec, group.overrides])), spec, group.env_keys.get(use, ()))
        for use, spec in specs.items()
        if not spec.is_well_known
    ]


def _try(spec: EnvSpec, place: tuple[str, ...], group: RunGroup, channel: Channel) -> Any:
    search_beside(group.folders)
    heartbeat(channel)
    try:
        # What a module caches now, a later run in this worker will not be seen to read.
        with (
            recording(group.project, group.identity, group.evaluation_identity),
            in_memory.applied(group.overrides),
        ):
            return try_environment(spec, place), spec.profile
    except UserError as error:
        return error
