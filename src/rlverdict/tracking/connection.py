"""Reaching the MLflow store: `MLFLOW_TRACKING_URI`, or else `mlflow.db` under `output_dir`."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import ViewType

from rlverdict.common.files import locked
from rlverdict.common.names import slug
from rlverdict.tracking.database import ARTIFACTS, FILE, LOCK, Database
from rlverdict.tracking.location import chosen_experiment, chosen_uri

ORIGIN, NAME = "rlverdict.origin", "rlverdict.name"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


class Connection:
    def __init__(self, output_dir: Path) -> None:
        uri = chosen_uri()
        self.output_dir = output_dir
        self.database = None if uri else Database(output_dir)
        # A server chooses where artifacts go. With a database, MLflow would take ./mlruns.
        self.artifacts = output_dir / ARTIFACTS if not uri or uri.startswith(_DATABASES) else None
        self.origin = f"{platform.node()}:{output_dir}" if uri else "output_dir"
        """Tells this folder's runs from those of others who share the store."""
        self.client = MlflowClient(uri or enter_own_database(output_dir))

    def experiment_id(self, name: str) -> str:
        """A deleted experiment keeps its name, so a new one then takes the next number."""
        chosen_id, chosen_name = chosen_experiment()
        if chosen_id:
            if self.client.get_experiment(chosen_id).lifecycle_stage == "deleted":
                raise ValueError(f"MLFLOW_EXPERIMENT_ID names a deleted experiment, {chosen_id}")
            return chosen_id
        name = chosen_name or name
        names = (f"{name} ({k})" if k > 1 else name for k in count(1))
        while experiment := self.client.get_experiment_by_name(unused := next(names)):
            if experiment.lifecycle_stage != "deleted":
                return experiment.experiment_id
        location = self.artifacts and (self.artifacts / slug(unused)).as_uri()
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(unused, location, kind)

    def runs(
        self, experiments: Sequence[str], where: str = "", view: int = ViewType.ACTIVE_ONLY
    ) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs(experiments, where, view, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def lock_path(self, name: str) -> Path:
        """Held by the process that logs the result `name`."""
        return self.output_dir / "05_model_input" / f".{slug(name)}.mlflow.lock"

    def close_abandoned(self, experiments: Sequence[Any]) -> None:
        """End this folder's runs whose process was killed, as by a power cut."""
        names = {each.experiment_id: each.name for each in experiments}
        for run in list(self.runs(list(names), "attributes.status = 'RUNNING'")):
            if run.data.tags.get(ORIGIN) == self.origin:
                name = run.data.tags.get(NAME, names[run.info.experiment_id])
                with suppress(Timeout), FileLock(self.lock_path(name), timeout=0):
                    if self.client.get_run(run.info.run_id).info.status == "RUNNING":
                        self.client.set_terminated(run.info.run_id, "KILLED")


def enter_own_database(output_dir: Path) -> str:
    """Move this process into `output_dir`, and return the database's URI from there. MLflow and
    SQLAlchemy disagree on how to spell a `%` or a `?` in an absolute one."""
    database = Database(output_dir)
    with locked(output_dir / LOCK):
        os.chdir(output_dir)
        if not database.path.exists():
            # A kill during MLflow's migrations would leave a database that never opens again.
            unfinished = output_dir / f".{FILE}.tmp"
            for leftover in output_dir.glob(f"{unfinished.name}*"):
                leftover.unlink()
            client = MlflowClient(f"sqlite:///{unfinished.name}")
            client.search_experiments()
            client._tracking_client.store.engine.dispose()
            unfinished.replace(database.path)
        database.follow_a_move()
    return f"sqlite:///{FILE}"
