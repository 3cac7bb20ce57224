"""`mlflow.db` under `output_dir`, and what can be known of it without importing MLflow."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from rlverdict.common.files import locked, write_whole

FILE, ARTIFACTS, LOCK = "mlflow.db", "mlartifacts", ".mlflow.lock"
_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

LastCommands = dict[str, list[str]]
"""By an experiment's name: its page, and a digest of all that its last command had to log."""


class Database:
    def __init__(self, output_dir: Path) -> None:
        self.path = output_dir / FILE
        self._receipt = output_dir / ".mlflow.json"

    def last_commands(self, despite_changes: bool = False) -> LastCommands:
        """Empty if the database has been written to since they were recorded."""
        with suppress(OSError, ValueError, TypeError):
            version, commands = json.loads(self._receipt.read_bytes())
            if despite_changes or version == self._version():
                return dict(commands)
        return {}

    def record(self, name: str, command: list[str] | None, despite_changes: bool = False) -> None:
        """Set or forget an experiment's last command, and keep those of the others."""
        with locked(self.path.with_name(LOCK)):
            commands = self.last_commands(despite_changes) | {name: command}
            receipt = [self._version(), {key: each for key, each in commands.items() if each}]
            write_whole(self._receipt, json.dumps(receipt).encode())

    def follow_a_move(self) -> None:
        """MLflow stores absolute artifact paths, and offers no way to change them."""
        artifacts = self.path.with_name(ARTIFACTS).as_uri()
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            for table, column in _PATHS:
                rows = database.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
                for row, location in rows:
                    _, found, below = (location or "").rpartition(f"/{ARTIFACTS}/")
                    if found and location != f"{artifacts}/{below}":
                        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                        database.execute(update, (f"{artifacts}/{below}", row))

    def _version(self) -> str:
        # SQLite counts transactions in its header, which shows writes that a coarse clock hides.
        with self.path.open("rb") as file:
            return f"{self.path.stat().st_mtime_ns} {file.read(100).hex()}"
