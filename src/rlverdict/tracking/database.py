"""`mlflow.db` under `output_dir`, in plain SQL: what MLflow cannot do, or not quickly enough."""

import math
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

FILE, ARTIFACTS = "mlflow.db", "mlartifacts"
IDENTITY, STAMP = "rlverdict.run", "rlverdict.stamp"
"""Tags: what a child stands for, and a digest of all that a parent's command had to log."""

Point = tuple[str, int, float]
"""A metric's name, a step and a value."""

_COLUMNS = "(key, step, value, is_nan, timestamp, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"
_RUNS = """
    SELECT experiment_id, status, identity.value, stamp.value
    FROM runs JOIN experiments USING (experiment_id)
    LEFT JOIN tags identity ON identity.run_uuid = runs.run_uuid AND identity.key = ?
    LEFT JOIN tags stamp ON stamp.run_uuid = runs.run_uuid AND stamp.key = ?
    WHERE experiments.name = ? AND runs.lifecycle_stage = 'active' ORDER BY runs.rowid
"""


class Database:
    def __init__(self, output_dir: Path) -> None:
        self.path = output_dir / FILE

    def last_command(self, name: str) -> tuple[str, str] | None:
        """The experiment's id and its latest parent's stamp, if nothing has been lost since."""
        with suppress(sqlite3.Error), self._transaction() as database:
            runs = database.execute(_RUNS, (IDENTITY, STAMP, name)).fetchall()
            parents = [run for run in runs if run[2] is None]
            for experiment, status, _, tag in parents[-1:]:
                stamp, _, n_children = (tag or "").rpartition(" ")
                if status == "FINISHED" and n_children == str(len(runs) - len(parents)):
                    return str(experiment), stamp
        return None

    def add_points(self, run_id: str, points: Sequence[Point], timestamp: int) -> bool:
        """Log metrics whose steps go on from those logged. MLflow makes several objects of every
        point, which would be most of a run's cost. False if its tables are no longer as we know
        them."""
        rows = [(key, step, *_stored(value), timestamp, run_id) for key, step, value in points]
        latest = {row[0]: row for row in rows}.values()
        try:
            with self._transaction() as database:
                database.executemany(f"INSERT INTO metrics {_COLUMNS}", rows)
                database.executemany(f"INSERT OR REPLACE INTO latest_metrics {_COLUMNS}", latest)
        except sqlite3.Error:
            return False
        return True

    def follow_a_move(self) -> None:
        """MLflow stores absolute artifact paths, and offers no way to change them."""
        artifacts = self.path.with_name(ARTIFACTS).as_uri()
        with self._transaction() as database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                rows = database.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
                for row, location in rows:
                    _, found, below = (location or "").rpartition(f"/{ARTIFACTS}/")
                    if found and location != f"{artifacts}/{below}":
                        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                        database.execute(update, (f"{artifacts}/{below}", row))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self.path.exists():  # connecting would make an empty one
            raise sqlite3.OperationalError(f"there is no {self.path}")
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            yield database


def _stored(value: float) -> tuple[float, bool]:
    """As MLflow stores it: SQL has neither NaN nor infinity."""
    if math.isfinite(value):
        return value, False
    return (0, True) if math.isnan(value) else (math.copysign(sys.float_info.max, value), False)
