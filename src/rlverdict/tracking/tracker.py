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
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from rlverdict.engine.jobs.job import Job, Outcome
from rlverdict.engine.jobs.messages import Progress
from rlverdict.engine.listener import Listener
from rlverdict.engine.tabulate import scores_of
from rlverdict.results.metadata import Failure, TuningMetadata
from rlverdict.store.fingerprint import digest, to_json
from rlverdict.store.run_store import budget_json
from rlverdict.store.runs import FINAL, Run
from rlverdict.tracking.database import Database
from rlverdict.tracking.location import chosen_experiment, chosen_uri, link_to

_LONGEST_SILENCE_SECONDS = 120
_QUICK_FAILURE = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class Tracker(Listener):
    """A command that only repeats the last one logs nothing, and never starts the process."""

    def __init__(
        self, output_dir: Path, name: str, pipeline: str, params: Mapping[str, Any]
    ) -> None:
        self.link: str | None = None
        self.error: str | None = None
        """Why MLflow is not up to date, once closed."""
        self.is_open = False
        """Not until there is something to log, so a refused experiment leaves no MLflow run."""
        self._score = params.get("statistics", {}).get("score", "final")
        self._started: set[str] = set()
        self._scored: set[str] = set()
        self._outcomes: set[str] = set()
        self._outbox: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._process: subprocess.Popen[str] | None = None
        place = {"output_dir": str(output_dir.resolve()), "name": name}
        self._opening = json.dumps(
            {"kind": "open", **place, "pipeline": pipeline, "params": params}
        )
        last = None if chosen_uri() else Database(output_dir).last_commands().get(name)
        self._last_page, self._last_stamp = last or ("", "")
        self._opening_digest = digest(self._opening, chosen_experiment())
        if not self._last_stamp.startswith(self._opening_digest):
            self._start()  # it will be needed, and takes seconds to import MLflow

    def queued(self, jobs: Sequence[Job]) -> None:
        self._open()
        self._start()

    def progressed(self, job: Job, progress: Progress) -> None:
        run = job.run
        if run.purpose == FINAL and (progress.curves or _identity(run) not in self._started):
            self._started.add(_identity(run))
            self._post("training", **_described(run), curves=progress.curves or {})

    def finished(self, job: Job, outcome: Outcome) -> None:
        if job.run.purpose != FINAL:
            return
        if job.evaluate:
            self._scored.add(_identity(job.run))
        scores, group = outcome.scores, job.run.group
        points = [(p.spent or p.step, p.mean) for p in scores.policies] if scores else []
        score = scores and scores.score
        if points and self._score != "final":
            score = float(scores_of([(job.run, outcome)], self._score)["score"].iloc[0])
        acting = {
            "code_folders": list(map(str, group.folders)),
            "policy_kwargs": to_json(group.evaluation.policy_kwargs),
        }
        self._post(
            "finished",
            **_described(job.run),
            curves={"evaluation_return": points},
            metrics={"score": score} if scores else {},
            failure=_cause(outcome.failure),
            folder=outcome.stored and str(outcome.stored.path.absolute()),
            acting=acting if outcome.stored and outcome.stored.manifest.policies else None,
        )

    def tuned(self, study: TuningMetadata) -> None:
        which = {"search": study.search, "env": study.env}
        which = {key: value for key, value in which.items() if value}
        whose = study.agent + f" on {study.env}" * bool(study.env)
        whose += f", search {study.search}" * bool(study.search)
        for trial in study.trials:
            names = {"agent": study.agent, "trial": trial.number, **which}
            scores = {"tuning_score": trial.score, "confirmed_score": trial.confirmed_score}
            self._post(
                "finished",
                identity=f"{study.study}/{trial.number}",
                name=f"{whose}, trial {trial.number}",
                params=to_json(trial.parameters | names),
                curves={},
                metrics={name: score for name, score in scores.items() if score is not None},
                failure=trial.error or ("failed" if trial.state == "failed" else None),
                state=trial.state,
                is_trial=True,
            )

    def swept(self, configurations: Iterable[dict[str, Any]]) -> None:
        """The configurations of an off-policy study, each over all its runs."""
        for each in configurations:
            failure = each["failure"] and Failure.model_validate(each["failure"])
            state = failure.status if failure else "ok"
            self._post("finished", **each | {"failure": _cause(failure), "state": state})

    def reported(
        self,
        files: list[Path],
        metrics: Mapping[str, float],
        result: str,
        runs: Sequence[Run],
        look_up: Callable[[Job], Outcome],
        lower_is_better: bool,
    ) -> None:
        """A result has been written; `result` is its digest."""
        # The scheduler tells of a job once, though variants may share it, and not of a skipped one.
        for job in (Job(run) for run in runs if _identity(run) not in self._scored):
            if (outcome := look_up(job)).scores or outcome.failure:
                self.finished(job, outcome)
        self._post(
            "reported",
            files=list(map(str, files)),
            metrics=metrics,
            result=result,
            runs=list(map(_identity, runs)),
            lower_is_better=lower_is_better,
        )

    def close(self, status: str) -> None:
        """End the parent run as FINISHED, FAILED or KILLED, once the mirror has caught up."""
        stamp = f"{self._opening_digest} {digest(sorted(self._outcomes))}"
        if self._process is None and status == "FINISHED" and stamp == self._last_stamp:
            self.link = link_to(self._last_page)
        elif self.is_open and (self._process or status != "KILLED"):
            self.error = self.error or "its process ended early"  # until it replies
            self._start()
            self._post("close", status=status, stamp=stamp)
        self._outbox.put(None)
        if self._process is None:
            return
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

    def _start(self) -> None:
        if self._process is not None:
            return
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlverdict.tracking.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="ascii",
            errors="replace",
            env=_QUICK_FAILURE | dict(os.environ),
            # Out of Ctrl-C's reach, on POSIX and on Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._listener = threading.Thread(target=self._listen, args=[process.stdout], daemon=True)
        self._listener.start()
        threading.Thread(target=self._deliver, args=[process.stdin], daemon=True).start()

    def _open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._outbox.put(self._opening)

    def _post(self, kind: str, **content: Any) -> None:
        self._open()
        line = json.dumps({"kind": kind, **content})
        if kind != "training":
            self._outcomes.add(digest(line))
        self._outbox.put(line)

    def _deliver(self, pipe: IO[str]) -> None:
        with suppress(OSError), pipe:
            while (line := self._outbox.get()) is not None:
                pipe.write(line + "\n")
                pipe.flush()

    def _listen(self, pipe: IO[str]) -> None:
        with pipe:
            for line in pipe:
                self._last_heard = time.monotonic()
                with suppress(ValueError):  # a library may print as it is imported
                    reply = json.loads(line)
                    self.link = link_to(reply["page"]) if "page" in reply else self.link
                    self.error = reply.get("error", self.error)


def _cause(failure: Failure | None) -> str | None:
    return f"{failure.status} at step {failure.step:,}: {failure.message}" if failure else None


def _identity(run: Run) -> str:
    """MLflow cannot replace a curve, so a run that is scored in a new way is a new child."""
    unit = run.group.budget and run.group.budget.unit
    variant = f"/{run.group.env}" if run.group.trained_on else ""
    return f"{run.base_folder}/{run.until}-{unit}/{run.evaluation_key}{variant}"


def _described(run: Run) -> dict[str, Any]:
    group, scoring = run.group, run.group.evaluation
    optional = {
        "at": scoring.at,
        "eval_horizon": scoring.horizon,
        "policy_kwargs": scoring.policy_kwargs,
    }
    params = {
        **to_json(group.recipe.init_kwargs),
        "agent": group.agent,
        "env": group.env,
        "run": run.index,
        "seed": run.seed,
        "agent_class": to_json(group.recipe.agent_class),
        "budget": budget_json(run),
        "eval_env": scoring.env.describe(),
        "n_sim": scoring.n_sim,
        **{name: to_json(value) for name, value in optional.items() if value},
    }
    name = (
        f"{group.agent} #{run.index} on {group.env}"  # the list of runs shows only a name's start
    )
    return {"identity": _identity(run), "name": name, "params": params}
