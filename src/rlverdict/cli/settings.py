"""Kedro's settings in a folder that is no project."""

from pathlib import Path
from typing import Any

from rlverdict import settings
from rlverdict.common.installation import shipped_conf
from rlverdict.project.session import ExperimentSession
from rlverdict.settings import CONFIG_LOADER_CLASS, CONTEXT_CLASS, DATA_CATALOG_CLASS, HOOKS  # noqa: F401


class FolderSession(ExperimentSession):
    """Kedro would take any Kedro project above the current folder for ours."""

    @classmethod
    def create(cls, **options: Any) -> Any:  # type: ignore[override]
        return super().create(Path.cwd(), **options)


SESSION_CLASS = FolderSession
CONF_SOURCE = str(shipped_conf())
CONFIG_LOADER_ARGS = settings.CONFIG_LOADER_ARGS | {"default_run_env": "base"}
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-viz",)  # they write into a project, and warn without one
