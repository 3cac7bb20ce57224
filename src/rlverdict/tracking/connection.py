"""Reaching the MLflow store: `MLFLOW_TRACKING_URI`, or else `mlflow.db` under `output_dir`."""

import os
import platform
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient

from rlverdict.common.files import locked
from rlverdict.tracking.tracker import LOCAL_UI

_ARTIFACTS = "mlartifacts"


class Connection:
    def __init__(self, output_dir: Path) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        address = urlsplit(uri)
        is_server = address.scheme in ("http", "https")
        without_password = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        self.ui = without_password.rstrip("/") if is_server else LOCAL_UI
        is_local = not uri or address.scheme == "sqlite"
        self.artifacts = output_dir / _ARTIFACTS if is_local else None
        self.origin = f"{platform.node()}:{output_dir}" if uri else "output_dir"
        """Tells this folder's runs from those of others who share the store."""
        self.client = MlflowClient(uri or _own_database(output_dir))

    def experiment_id(self, name: str, folder: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = self.artifacts and (self.artifacts / folder).as_uri()
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, location, kind)
        if experiment.lifecycle_stage == "deleted":  # it keeps its name, and refuses new runs
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def _own_database(output_dir: Path) -> str:
    path = output_dir / "mlflow.db"
    with locked(output_dir / ".mlflow.lock"):
        if not path.exists():
            # A kill during MLflow's migrations would leave a database that never opens again.
            unfinished = path.with_name(".mlflow.db.tmp")
            for leftover in output_dir.glob(f"{unfinished.name}*"):
                leftover.unlink()
            client = MlflowClient(_uri(unfinished))
            client.search_experiments()
            client._tracking_client.store.engine.dispose()
            unfinished.replace(path)
        _follow_a_move(path, (output_dir / _ARTIFACTS).as_uri())
    return _uri(path)


def _uri(database: Path) -> str:
    return f"sqlite:///{database.as_posix()}"


def _follow_a_move(database: Path, artifacts: str) -> None:
    """MLflow stores absolute artifact paths, and offers no way to change them."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            rows = connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
            for row, location in rows:
                _, found, below = (location or "").rpartition(f"/{_ARTIFACTS}/")
                if found and location != f"{artifacts}/{below}":
                    update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                    connection.execute(update, (f"{artifacts}/{below}", row))
