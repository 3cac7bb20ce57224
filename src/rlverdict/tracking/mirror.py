"""Writes to MLflow: a parent run for the invocation, and a child for each run and trial.

Children are found again by a tag, so logging one twice changes nothing, and whatever an earlier
command missed is filled in. A child's status is set last, so one that has ended is complete.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType

from rlverdict.agents.budget import Budget
from rlverdict.common.files import locked
from rlverdict.common.names import slug
from rlverdict.engine.jobs.curves import Curves, thinned_curves
from rlverdict.store.records import MANIFEST, Manifest, read_record
from rlverdict.store.run_tables import EPISODES, SCALARS, read_columns
from rlverdict.tracking.connection import Connection
from rlverdict.tracking.location import link_to

_IDENTITY, _ORIGIN = "rlverdict.run", "rlverdict.origin"
_LONGEST_KEY, _LONGEST_VALUE = 240, 5_000
_OUR_METRICS = ("score", "steps", "seconds", "evaluation_return")


@dataclass
class _Logged:
    """What MLflow holds of one of its runs."""

    id: str
    status: str = "RUNNING"
    params: set[str] = field(default_factory=set)
    latest: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Each metric's last step and value."""
    failure: str | None = None


class Mirror:
    """Each public method takes one kind of the tracker's messages."""

    def __init__(self, output_dir: str, name: str) -> None:
        folder = Path(output_dir)
        self.connection = Connection(folder)
        self.client = self.connection.client
        self.name = name
        if database := self.connection.database:
            database.record(name, None)  # before our own writes hide those of others
        self.experiment = self.connection.experiment_id(name, slug(name))
        self.link = link_to(self.experiment)
        self.children: dict[str, _Logged] = {}
        self.running: set[str] = set()
        self.parent = _Logged("")
        # The process of a killed command may still be closing its runs.
        self._lock = ExitStack()
        self._lock.enter_context(locked(folder / "05_model_input" / f".{slug(name)}.mlflow.lock"))
        self._deleted = self._deleted_runs()

    def open(self, pipeline: str, params: Mapping[str, Any]) -> None:
        for run in self._runs([self.experiment], ViewType.ACTIVE_ONLY):
            tags, status = run.data.tags, run.info.status
            is_left_open = status == "RUNNING" and tags.get(_ORIGIN) == self.connection.origin
            if is_left_open and run.info.run_id != self.parent.id:
                self.client.set_terminated(run.info.run_id, status := "KILLED")
            if _IDENTITY in tags:
                latest = {m.key: (m.step, m.value) for m in run.data.to_proto().metrics}
                self.children[tags[_IDENTITY]] = _Logged(
                    run.info.run_id, status, set(run.data.params), latest, tags.get("failure")
                )
        if not self.parent.id:
            self.parent = self._create(f"{pipeline} {time.strftime('%Y-%m-%d %H:%M:%S')}", {})
        self._log(self.parent, dict(_flattened(params)))

    def training(self, identity: str, name: str, params: dict[str, Any], curves: Curves) -> None:
        child = self._child(identity, name)
        if child.status == "FINISHED":
            return
        if child.status != "RUNNING":
            self.client.update_run(child.id, "RUNNING")
            child.status = "RUNNING"
            self.running.add(child.id)
        self._log(child, params, _apart_from_ours(curves))

    def finished(
        self,
        identity: str,
        name: str,
        params: dict[str, Any],
        curves: Curves,
        metrics: dict[str, float],
        failure: str | None,
        state: str | None = None,
        folder: str | None = None,
    ) -> None:
        """A run, a tuning trial, or a configuration of an off-policy study. A run's `folder` in
        the store has more settings and curves."""
        child, status = self._child(identity, name), "FAILED" if failure else "FINISHED"
        failure = failure and _text(failure)
        is_same = (child.status, child.failure) == (status, failure)
        if is_same and all(child.latest.get(_key(k)) == (0, v) for k, v in metrics.items()):
            return
        is_unread = child.status != "FINISHED"
        if folder and is_unread and (manifest := read_record(Manifest, Path(folder) / MANIFEST)):
            params = {**manifest.settings, **params}
            curves = _apart_from_ours(_training_curves(Path(folder), manifest)) | curves
            metrics = {"steps": manifest.steps, "seconds": manifest.seconds, **metrics}
        tags = {name: text for name, text in (("state", state), ("failure", failure)) if text}
        self._log(child, params, curves, metrics, tags)
        if child.failure and not failure:
            self.client.delete_tag(child.id, "failure")
        child.failure = failure
        self.client.set_terminated(child.id, status)
        child.status = status
        self.running.discard(child.id)

    def reported(self, files: list[str], metrics: dict[str, float], digest: str) -> None:
        self._log(self.parent, metrics=metrics, tags={"rlverdict.result": digest})
        for file in files:
            self.client.log_artifact(self.parent.id, file)

    def close(self, status: str, stamp: str | None = None) -> None:
        for run_id in self.running - {self.parent.id}:
            self.client.set_terminated(run_id, "KILLED")
        if self.parent.id:
            self.client.set_terminated(self.parent.id, status)
        # A run that was deleted meanwhile must be put back by its experiment's next command.
        if (database := self.connection.database) and self._deleted_runs() == self._deleted:
            command = [self.experiment, stamp] if stamp and status == "FINISHED" else None
            database.record(self.name, command, despite_changes=True)

    def _deleted_runs(self) -> set[str]:
        if not self.connection.database:
            return set()
        ids = [each.experiment_id for each in self.client.search_experiments(ViewType.ALL)]
        return {run.info.run_id for run in self._runs(ids, ViewType.DELETED_ONLY)}

    def _runs(self, experiments: list[str], view: int) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs(experiments, "", view, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, name: str, tags: dict[str, str]) -> _Logged:
        tags = {**tags, _ORIGIN: self.connection.origin}
        run = self.client.create_run(self.experiment, tags=tags, run_name=name[:_LONGEST_KEY])
        self.running.add(run.info.run_id)
        return _Logged(run.info.run_id)

    def _child(self, identity: str, name: str) -> _Logged:
        if identity not in self.children:
            tags = {_IDENTITY: identity, "mlflow.parentRunId": self.parent.id}
            self.children[identity] = self._create(name, tags)
        return self.children[identity]

    def _log(
        self,
        run: _Logged,
        params: Mapping[str, Any] = {},
        curves: Curves = {},  # noqa: B006  (never changed)
        metrics: Mapping[str, float] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        """Whatever of this is new."""
        now = int(time.time() * 1000)
        points = [(_key(k), 0, v) for k, v in metrics.items() if run.latest.get(_key(k)) != (0, v)]
        for name, curve in curves.items():
            key = _key(name)
            last_step, _ = run.latest.get(key, (-1, 0))
            points += [(key, int(step), value) for step, value in curve if step > last_step]
        new_params = {_key(k): _text(v) for k, v in params.items() if _key(k) not in run.params}
        self.client.log_batch(
            run.id,
            metrics=[Metric(key, value, now, step) for key, step, value in points],
            params=[Param(*param) for param in new_params.items()],
            tags=[RunTag(*tag) for tag in tags.items()],
        )
        run.params |= new_params.keys()
        run.latest |= {key: (step, value) for key, step, value in points}


def _training_curves(folder: Path, manifest: Manifest) -> Curves:
    episodes, scalars = read_columns(folder / EPISODES), {}
    if SCALARS in manifest.checksums:
        logged = read_columns(folder / SCALARS)
        for name in dict.fromkeys(logged["name"]):
            scalars[name] = (
                logged["step"][logged["name"] == name],
                logged["value"][logged["name"] == name],
            )
    budget = Budget.parse(manifest.budget) if manifest.budget else None
    return thinned_curves(budget, episodes["step"], episodes["return"], scalars, is_finished=True)


def _apart_from_ours(curves: Curves) -> Curves:
    return {f"agent/{k}" if k in _OUR_METRICS else k: curve for k, curve in curves.items()}


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield f"{prefix}{name}", value


@cache
def _key(name: str) -> str:
    """`name` if MLflow allows it, else a likeness of it that no other name shares."""
    is_allowed = re.fullmatch(r"\w[\w .-]*(?:/\w[\w .-]*)*", name) and len(name) <= _LONGEST_KEY
    if is_allowed:
        return name
    likeness = re.sub(r"[^\w-]+", "_", name).strip("_")[: _LONGEST_KEY - 9]
    return f"{likeness}-{slug(name)[-8:]}"


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
