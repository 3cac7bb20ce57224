"""The parent's side of tracking: it posts messages to a process of its own and never waits.

A slow or absent server therefore costs training nothing, and that process can still close the
MLflow runs after the parent is killed.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlverdict.experiment.engine import Watcher
from rlverdict.experiment.facts import TuningFacts
from rlverdict.experiment.running.job import Job, Outcome
from rlverdict.experiment.running.messages import Progress
from rlverdict.experiment.runs import FINAL, Run
from rlverdict.experiment.store.fingerprint import to_json
from rlverdict.experiment.store.run_store import budget_json

LOCAL_UI = "http://127.0.0.1:5000"

_LONGEST_SILENCE_SECONDS = 120
_QUICK_FAILURE = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class Tracker(Watcher):
    def __init__(
        self, output_dir: Path, name: str, pipeline: str, params: Mapping[str, Any], rescoring: bool
    ) -> None:
        """With `rescoring`, scores go to the parent run only, and children keep their own."""
        self.link: str | None = None
        self.error: str | None = "its process ended early"
        """Why MLflow is not up to date, once closed."""
        self.is_open = False
        """Not until there is something to log, so a refused experiment leaves no MLflow run."""
        self._rescoring = rescoring
        self._started: set[str] = set()
        self._outbox: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._last_heard = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlverdict.tracking.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=_QUICK_FAILURE | dict(os.environ),
            start_new_session=True,  # out of Ctrl-C's reach
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._deliver, daemon=True).start()
        place = {"output_dir": str(output_dir), "name": name}
        self._opening = {"kind": "open", **place, "pipeline": pipeline, "params": params}

    def queued(self, jobs: Sequence[Job]) -> None:
        self._open()

    def progressed(self, job: Job, progress: Progress) -> None:
        run = job.run
        is_news = progress.curves or _identity(run) not in self._started
        if run.purpose == FINAL and is_news and not self._rescoring:
            self._started.add(_identity(run))
            self._post("training", run=_described(run), curves=progress.curves or {})

    def finished(self, job: Job, outcome: Outcome) -> None:
        if job.run.purpose == FINAL and not self._rescoring:
            self._post(
                "finished",
                run=_described(job.run),
                folder=outcome.stored and str(outcome.stored.path),
                evaluation=outcome.scores and job.run.evaluation_key,
                failure=outcome.failure and outcome.failure.model_dump(),
            )

    def tuned(self, facts: TuningFacts) -> None:
        self._post("tuned", facts=facts.model_dump(mode="json"))

    def swept(self, configurations: Iterable[dict[str, Any]]) -> None:
        for configuration in configurations:
            self._post("swept", **configuration)

    def reported(self, files: list[Path], metrics: Mapping[str, float]) -> None:
        self._post("reported", files=list(map(str, files)), metrics=metrics)

    def close(self, status: str) -> None:
        """End the parent run as FINISHED, FAILED or KILLED, once the mirror has caught up."""
        if self.is_open:
            self._post("close", status=status)
        self._outbox.put(None)
        self._last_heard = time.monotonic()
        try:
            while self.is_open and self._listener.is_alive():
                self._listener.join(0.1)
                if time.monotonic() - self._last_heard > _LONGEST_SILENCE_SECONDS:
                    self.error = "it stopped answering"
                    break
        finally:
            self._process.kill()
            self._process.wait()

    def _open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._outbox.put(json.dumps(self._opening))

    def _post(self, kind: str, **content: Any) -> None:
        self._open()
        self._outbox.put(json.dumps({"kind": kind, **content}))

    def _deliver(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            while (line := self._outbox.get()) is not None:
                pipe.write(line + "\n")
                pipe.flush()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            for line in pipe:
                self._last_heard = time.monotonic()
                reply = json.loads(line)
                self.link, self.error = reply.get("link", self.link), reply.get("error", self.error)


def _identity(run: Run) -> str:
    return f"{run.lineage}/{run.until}-{run.cell.budget and run.cell.budget.unit}"


def _described(run: Run) -> dict[str, Any]:
    cell = run.cell
    params = {
        **to_json(cell.recipe.init_kwargs),
        "agent": cell.agent,
        "env": cell.env,
        "run": run.index,
        "seed": run.seed,
        "agent_class": to_json(cell.recipe.agent_class),
        "budget": budget_json(run),
    }
    name = f"{cell.agent} #{run.index} on {cell.env}"  # the list of runs shows only a name's start
    return {"identity": _identity(run), "name": name, "params": params}
