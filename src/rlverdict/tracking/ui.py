"""MLflow's pages, on loopback."""

import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.tracking.database import ARTIFACTS, Database
from rlverdict.tracking.location import LATEST_PAGE, chosen_uri, server_address

# By default it starts a job runner, and downloads a catalogue of language models.
_PAGES_ONLY = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
_QUIET = "--uvicorn-opts=--no-access-log"
_MOST_LINKS = 10


def serve(output_dir: Path, port: int, say: Callable[[str], None]) -> None:
    """Until Ctrl-C."""
    if address := server_address():
        say(f"MLFLOW_TRACKING_URI names a server, so the runs are at {address}")
        return
    database = Database(output_dir).path
    if not chosen_uri() and not database.exists():
        raise UserError(f"there is no {database}. Run an experiment, or name its output_dir.")
    os.environ.update(_PAGES_ONLY | dict(os.environ))
    from mlflow.cli import server

    from rlverdict.tracking.connection import Connection, enter_own_database

    try:
        uri = chosen_uri() or enter_own_database(output_dir)
    except sqlite3.DatabaseError as error:
        raise UserError(f"{database}: {error}. Delete it; a rerun fills it in.") from None
    connection = Connection(output_dir)
    experiments = connection.client.search_experiments(order_by=["last_update_time DESC"])
    connection.close_abandoned(experiments)
    say(f"MLflow: http://127.0.0.1:{port}/#/experiments  (Ctrl-C stops it)")
    for each in [each for each in experiments if LATEST_PAGE in each.tags][:_MOST_LINKS]:
        say(f"{each.name}: http://127.0.0.1:{port}/#/{each.tags[LATEST_PAGE]}")
    options = {"backend-store-uri": uri, "host": "127.0.0.1", "port": port, "workers": 1}
    options["artifacts-destination"] = (output_dir / ARTIFACTS).as_uri()
    server.main([f"--{name}={value}" for name, value in options.items()] + [_QUIET])
