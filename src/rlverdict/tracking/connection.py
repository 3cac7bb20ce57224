"""Reaching the MLflow store: `MLFLOW_TRACKING_URI`, or else `mlflow.db` under `output_dir`."""

import os
import platform
from pathlib import Path

from mlflow import MlflowClient

from rlverdict.common.files import locked
from rlverdict.tracking.database import ARTIFACTS, FILE, LOCK, Database
from rlverdict.tracking.location import chosen_uri


class Connection:
    def __init__(self, output_dir: Path) -> None:
        uri = chosen_uri()
        self.database = None if uri else Database(output_dir)
        self.artifacts = output_dir / ARTIFACTS if not uri or uri.startswith("sqlite:") else None
        self.origin = f"{platform.node()}:{output_dir}" if uri else "output_dir"
        """Tells this folder's runs from those of others who share the store."""
        self.client = MlflowClient(uri or enter_own_database(output_dir))

    def experiment_id(self, name: str, folder: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = self.artifacts and (self.artifacts / folder).as_uri()
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, location, kind)
        if experiment.lifecycle_stage == "deleted":  # it keeps its name, and refuses new runs
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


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
