"""Writes to MLflow: a parent run for the invocation, and a child for each run and trial.

Children are found again by a tag, so logging one twice changes nothing, and whatever an earlier
command missed is filled in. A child's status is set last, so one that has ended is complete. When
a result is written, all its runs move under one parent and share a tag, which its link filters by.
"""

import json
import re
import tempfile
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
from rlverdict.store.fingerprint import digest
from rlverdict.store.records import MANIFEST, Manifest, read_record
from rlverdict.store.run_tables import EPISODES, SCALARS, read_columns
from rlverdict.tracking import model
from rlverdict.tracking.connection import NAME, ORIGIN, Connection
from rlverdict.tracking.location import LATEST_PAGE, runs_page

_IDENTITY, _IDENTITY_IN_RELEASE_1 = "rlverdict.key", "rlverdict.run"
# MLflow's pages offer to register the models that this tag lists.
_MODELS, _PARENT = "mlflow.log-model.history", "mlflow.parentRunId"
_VIEW = "mlflow.sharedViewState."
_COLUMNS = ("metrics.`seconds`", "params.`agent`", "params.`env`", "params.`run`")
_LONGEST_KEY, _LONGEST_VALUE = 240, 5_000
_OUR_METRICS = ("score", "steps", "seconds", "evaluation_return")


class ArtifactsRefused(ValueError):
    """Files could not be stored, which must not hold up the rest."""


@dataclass
class _Logged:
    """What MLflow holds of one of its runs."""

    id: str
    status: str = "RUNNING"
    params: set[str] = field(default_factory=set)
    latest: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Each metric's last step and value."""
    tags: dict[str, str] = field(default_factory=dict)


class Mirror:
    """Each public method takes one kind of the tracker's messages."""

    def __init__(self, output_dir: str, name: str) -> None:
        self.connection = Connection(Path(output_dir))
        self.client = self.connection.client
        self.name = name
        if database := self.connection.database:
            database.record(name, None)  # before our own writes hide those of others
        self.experiment = self.connection.experiment_id(name)
        self.page = runs_page(self.experiment)
        self.children: dict[str, _Logged] = {}
        self.running: set[str] = set()
        self.parent = _Logged("")
        self._trials: list[_Logged] = []
        self._configurations: list[_Logged] = []
        self._sorted_by = "score"
        # A run may be in several results, of other experiment files or other folders.
        self._view = digest(self.connection.origin, name)[:8]
        self._in_result = f"rlverdict.in_{self._view}"
        self._deleted = self._deleted_runs()
        self.connection.close_abandoned(
            self.client.search_experiments()
            if database
            else [self.client.get_experiment(self.experiment)]
        )
        # The process of a killed command may still be closing its runs.
        self._lock = ExitStack()
        self._lock.enter_context(locked(self.connection.lock_path(name)))

    def open(self, pipeline: str, params: Mapping[str, Any]) -> None:
        for run in self.connection.runs([self.experiment]):
            tags = run.data.tags
            if _IDENTITY in tags or _IDENTITY_IN_RELEASE_1 in tags:
                latest = {m.key: (m.step, m.value) for m in run.data.to_proto().metrics}
                self.children[tags.get(_IDENTITY) or digest(tags[_IDENTITY_IN_RELEASE_1])] = (
                    _Logged(run.info.run_id, run.info.status, set(run.data.params), latest, tags)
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
        acting: dict[str, Any] | None = None,
        is_trial: bool = False,
    ) -> None:
        """A run, a tuning trial, or a configuration of an off-policy study. A run's `folder` in
        the store has more settings and curves, and `acting` says how to use its policy."""
        child, status = self._child(identity, name, is_trial), "FAILED" if failure else "FINISHED"
        if state:
            (self._trials if is_trial else self._configurations).append(child)
        if state and metrics and not is_trial:
            self._sorted_by = _key(next(iter(metrics)))
        failure = failure and _text(failure)
        lacks_model = bool(acting) and _MODELS not in child.tags
        is_same = (child.status, child.tags.get("failure")) == (status, failure) and not lacks_model
        if is_same and all(child.latest.get(_key(k)) == (0, v) for k, v in metrics.items()):
            return
        tags = {name: text for name, text in (("state", state), ("failure", failure)) if text}
        is_unread, refusal = child.status != "FINISHED", None
        if folder and (manifest := read_record(Manifest, Path(folder) / MANIFEST)):
            tags["folder"] = "/".join(Path(folder).parts[-6:])
            if is_unread:
                params = {**manifest.settings, **params}
                curves = _apart_from_ours(_training_curves(Path(folder), manifest)) | curves
                metrics = {"steps": manifest.steps, "seconds": manifest.seconds, **metrics}
            try:
                if acting and lacks_model:
                    tags[_MODELS] = self._log_policy(child, Path(folder), manifest, acting)
            except Exception as error:  # the artifact store alone may be at fault
                refusal = ArtifactsRefused(error)
        self._log(child, params, curves, metrics, tags)
        if "failure" in child.tags and not failure:
            self.client.delete_tag(child.id, "failure")
            del child.tags["failure"]
        if child.status != status:
            self.client.set_terminated(child.id, status)
        child.status = status
        self.running.discard(child.id)
        if refusal:
            raise refusal

    def reported(
        self,
        files: list[str],
        metrics: dict[str, float],
        result: str,
        runs: list[str],
        lower_is_better: bool,
    ) -> None:
        """`runs` are the identities of the result's runs, of which some may be from earlier."""
        self._log(self.parent, metrics=metrics, tags={"rlverdict.result": result})
        members = [self.children[key] for key in map(digest, runs) if key in self.children]
        if members := members or self._configurations:
            score = f"metrics.`{self._sorted_by}`"
            view = {
                "searchFilter": f"tags.{self._in_result} = '{self._gather(members)}'",
                "orderByKey": score,
                "orderByAsc": lower_is_better,
                "selectedColumns": [score, *_COLUMNS],
            }
            self.client.set_experiment_tag(self.experiment, _VIEW + self._view, json.dumps(view))
            self.page = runs_page(self.experiment, self._view)
        else:
            self.page = f"experiments/{self.experiment}/runs/{self.parent.id}"
        self.client.set_experiment_tag(self.experiment, LATEST_PAGE, self.page)
        try:
            for file in files:
                self.client.log_artifact(self.parent.id, file)
        except Exception as error:
            raise ArtifactsRefused(error) from None

    def close(self, status: str, stamp: str | None = None) -> None:
        if self.parent.id:  # first, since an interrupted command has only seconds for this
            self.client.set_terminated(self.parent.id, status)
        for run_id in self.running - {self.parent.id}:
            self.client.set_terminated(run_id, "KILLED")
        # A run that was deleted meanwhile must be put back by its experiment's next command.
        if (database := self.connection.database) and self._deleted_runs() == self._deleted:
            command = [self.page, stamp] if stamp and status == "FINISHED" else None
            database.record(self.name, command, despite_changes=True)

    def _gather(self, members: list[_Logged]) -> str:
        """The id of the parent that has these runs and no others. They move to this command's,
        unless an earlier one has just them."""
        earlier = members[0].tags.get(self._in_result, self.parent.id)
        its_own = {c.id for c in self.children.values() if c.tags.get(self._in_result) == earlier}
        if earlier != self.parent.id and its_own == {child.id for child in members}:
            return earlier
        for child in members:
            if child.tags.get(self._in_result) != self.parent.id:
                self._log(child, tags=dict.fromkeys((_PARENT, self._in_result), self.parent.id))
        for trial in self._trials:
            if trial.tags.get(_PARENT) != self.parent.id:
                self._log(trial, tags={_PARENT: self.parent.id})
        return self.parent.id

    def _log_policy(
        self, child: _Logged, folder: Path, manifest: Manifest, acting: dict[str, Any]
    ) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            described = model.save_model(Path(scratch), folder, manifest, child.id, acting)
            self.client.log_artifacts(child.id, scratch, model.ARTIFACT_PATH)
        return json.dumps([described])

    def _deleted_runs(self) -> set[str]:
        if not self.connection.database:
            return set()
        ids = [each.experiment_id for each in self.client.search_experiments(ViewType.ALL)]
        return {run.info.run_id for run in self.connection.runs(ids, view=ViewType.DELETED_ONLY)}

    def _create(self, name: str, tags: dict[str, str]) -> _Logged:
        tags = {**tags, ORIGIN: self.connection.origin, NAME: self.name}
        run = self.client.create_run(self.experiment, tags=tags, run_name=name[:_LONGEST_KEY])
        self.running.add(run.info.run_id)
        return _Logged(run.info.run_id, tags=tags)

    def _child(self, identity: str, name: str, is_trial: bool = False) -> _Logged:
        if (key := digest(identity)) not in self.children:
            under = (_PARENT,) if is_trial else (_PARENT, self._in_result)
            tags = {_IDENTITY: key, **dict.fromkeys(under, self.parent.id)}
            self.children[key] = self._create(name, tags)
        return self.children[key]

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
        run.tags |= tags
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
    series = episodes["step"], episodes["return"], scalars
    return thinned_curves(budget, *series, is_finished=True, steps=manifest.steps)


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
