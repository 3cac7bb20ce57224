"""Writes to MLflow: a parent run for the invocation, and a child for each run and trial.

Children are found again by a tag, so logging one twice changes nothing, and whatever an earlier
command missed is filled in.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType

from rlverdict.agents.budget import Budget
from rlverdict.common.files import locked
from rlverdict.common.names import slug
from rlverdict.experiment.facts import TuningFacts
from rlverdict.experiment.running.curves import Curves, thinned_curves
from rlverdict.experiment.store.records import MANIFEST, Manifest, Scores, read_record
from rlverdict.experiment.store.run_tables import EPISODES, SCALARS, read_columns
from rlverdict.tracking.connection import Connection

_IDENTITY, _LOGGED, _ORIGIN = "rlverdict.run", "rlverdict.logged", "rlverdict.origin"
_LONGEST_KEY, _LONGEST_VALUE = 240, 5_000
_OUR_METRICS = ("score", "steps", "seconds", "evaluation_return")


@dataclass
class _Child:
    id: str
    params: set[str] = field(default_factory=set)
    last_steps: dict[str, int] = field(default_factory=dict)
    has_failed: bool = False
    logged: str | None = None
    """Set last, to what its scores were made by; None until it is complete."""


class Mirror:
    def __init__(self, output_dir: str, name: str) -> None:
        folder = Path(output_dir)
        self.connection = Connection(folder)
        self.client = self.connection.client
        self.experiment = self.connection.experiment_id(name, slug(name))
        # Without the query, the UI opens on an empty page of GenAI traces.
        page = f"experiments/{self.experiment}/runs?workflowType=machine_learning"
        self.link = f"{self.connection.ui}/#/{page}"
        self.children: dict[str, _Child] = {}
        self.running: set[str] = set()
        self.parent = ""
        # The process of a killed command may still be closing its runs.
        self._lock = ExitStack()
        self._lock.enter_context(locked(folder / "05_model_input" / f".{slug(name)}.mlflow.lock"))

    def open(self, pipeline: str, params: Mapping[str, Any]) -> None:
        for run in self._earlier_runs():
            tags = run.data.tags
            if run.info.status == "RUNNING" and tags.get(_ORIGIN) == self.connection.origin:
                self.client.set_terminated(run.info.run_id, "KILLED")
            if _IDENTITY in tags:
                child = _Child(run.info.run_id, set(run.data.params), logged=tags.get(_LOGGED))
                child.has_failed = "failure" in tags
                self.children[tags[_IDENTITY]] = child
        if not self.parent:
            name = f"{pipeline} {time.strftime('%Y-%m-%d %H:%M:%S')}"
            self.parent = self._create(name, {})
        self._log(_Child(self.parent), params=dict(_flattened(params)))

    def training(self, run: dict[str, Any], curves: Curves) -> None:
        child = self._child(run["identity"], run["name"])
        if child.logged is None:
            self._log(child, run["params"], _apart_from_ours(curves))

    def finished(
        self, run: dict[str, Any], folder: str | None, evaluation: str | None, failure: Any
    ) -> None:
        known = self.children.get(run["identity"])
        is_logged = known and known.logged and evaluation in (None, known.logged)
        if known and is_logged and not (failure or known.has_failed):
            return
        child = self._child(run["identity"], run["name"])
        params, curves, metrics = run["params"], {}, {}
        if folder and (manifest := read_record(Manifest, Path(folder) / MANIFEST)):
            params = {**manifest.settings, **params}
            if not child.logged:
                curves = _apart_from_ours(_training_curves(Path(folder), manifest))
                curves |= {"steps": [(0, manifest.steps)], "seconds": [(0, manifest.seconds)]}
            path = Path(folder) / "evaluations" / f"{evaluation}.json"
            if evaluation and not is_logged and (scores := read_record(Scores, path)):
                metrics["score"] = scores.score
                if child.logged in (None, "unscored"):
                    curves["evaluation_return"] = [(p.step, p.mean) for p in scores.policies]
        if failure:
            cause = f"{failure['status']} at step {failure['step']:,}: {failure['message']}"
            self._log(child, params, curves, metrics, {"failure": cause})
            self._end(child, "FAILED", None)
        else:
            self._log(child, params, curves, metrics)
            if child.has_failed:
                self.client.delete_tag(child.id, "failure")
            self._end(child, "FINISHED", evaluation or child.logged or "unscored")
        child.has_failed = bool(failure)

    def tuned(self, facts: dict[str, Any]) -> None:
        study = TuningFacts.model_validate(facts)
        for trial in study.trials:
            identity, logged = f"{study.study}/{trial.number}", f"confirmed {trial.confirmed_score}"
            if identity in self.children and self.children[identity].logged == logged:
                continue
            child = self._child(identity, f"{study.agent}, trial {trial.number}")
            scores = {"tuning_score": trial.score, "confirmed_score": trial.confirmed_score}
            self._log(
                child,
                params={**trial.parameters, "agent": study.agent, "trial": trial.number},
                metrics={name: score for name, score in scores.items() if score is not None},
                tags={"state": trial.state, **({"failure": trial.error} if trial.error else {})},
            )
            self._end(child, "FAILED" if trial.state == "failed" else "FINISHED", logged)

    def swept(
        self,
        identity: str,
        name: str,
        params: dict[str, Any],
        curves: Curves,
        metrics: dict[str, float],
        failure: Any,
    ) -> None:
        """One configuration of an off-policy study, over all its runs."""
        state, known = failure["status"] if failure else "ok", self.children.get(identity)
        if known and known.logged == state:
            return
        child = self._child(identity, name)
        self._log(child, params, curves, metrics, {"state": state})
        if failure:
            self._log(child, tags={"failure": f"at step {failure['step']:,}: {failure['message']}"})
        elif child.has_failed:
            self.client.delete_tag(child.id, "failure")
        self._end(child, "FAILED" if failure else "FINISHED", None if state == "failed" else state)

    def reported(self, files: list[str], metrics: dict[str, float]) -> None:
        self._log(_Child(self.parent), metrics=metrics)
        for file in files:
            self.client.log_artifact(self.parent, file)

    def close(self, status: str) -> None:
        for run_id in self.running:
            self.client.set_terminated(run_id, "KILLED")
        if self.parent:
            self.client.set_terminated(self.parent, status)

    def _earlier_runs(self) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment], "", ViewType.ACTIVE_ONLY, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _create(self, name: str, tags: dict[str, str]) -> str:
        tags = {**tags, _ORIGIN: self.connection.origin}
        return self.client.create_run(
            self.experiment, tags=tags, run_name=name[:_LONGEST_KEY]
        ).info.run_id

    def _child(self, identity: str, name: str) -> _Child:
        child = self.children.get(identity)
        if child is None:
            tags = {_IDENTITY: identity, "mlflow.parentRunId": self.parent}
            child = self.children[identity] = _Child(self._create(name, tags))
        elif child.logged is None and child.id not in self.running:
            self.client.update_run(child.id, "RUNNING")
            for key in self.client.get_run(child.id).data.metrics:
                history = self.client.get_metric_history(child.id, key)
                child.last_steps[key] = max(point.step for point in history)
        if child.logged is None:
            self.running.add(child.id)
        return child

    def _end(self, child: _Child, status: str, logged: str | None) -> None:
        self.client.set_terminated(child.id, status)
        self.running.discard(child.id)
        if logged:
            self.client.set_tag(child.id, _LOGGED, logged)
            child.logged = logged

    def _log(
        self,
        child: _Child,
        params: Mapping[str, Any] = {},
        curves: Curves = {},  # noqa: B006  (never changed)
        metrics: Mapping[str, float] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        now = int(time.time() * 1000)
        new_params = {_key(k): _text(v) for k, v in params.items() if _key(k) not in child.params}
        points = [
            Metric(_key(name), value, now, int(step))
            for name, curve in curves.items()
            for step, value in curve
            if step > child.last_steps.get(_key(name), -1)
        ]
        self.client.log_batch(
            child.id,
            metrics=points + [Metric(_key(name), value, now, 0) for name, value in metrics.items()],
            params=[Param(*param) for param in new_params.items()],
            tags=[RunTag(name, _text(value)) for name, value in tags.items()],
        )
        child.params |= new_params.keys()
        child.last_steps |= {point.key: point.step for point in points}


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


def _key(name: str) -> str:
    """`name` if MLflow allows it, else a likeness of it that no other name shares."""
    is_allowed = re.fullmatch(r"\w[\w .-]*(?:/\w[\w .-]*)*", name) and len(name) <= _LONGEST_KEY
    if is_allowed:
        return name
    likeness = re.sub(r"[^\w-]+", "_", name).strip("_")[: _LONGEST_KEY - 9]
    return f"{likeness}-{slug(name)[-8:]}"


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
