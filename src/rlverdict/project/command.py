"""One Kedro command: its scheduler, its lock on the result, its tracker and its last words."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.common.files import locked
from rlverdict.common.installation import own_command
from rlverdict.common.wording import counted
from rlverdict.config.models import Experiment
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.launchers.signals import interrupt, on_interrupt
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import Finished
from rlverdict.lifecycle.progress import ProgressBar, plain_console
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.project.request import Request
from rlverdict.results.folder import REPORT
from rlverdict.results.metadata import RunCounts
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis
from rlverdict.store.fingerprint import to_json
from rlverdict.store.runs import Run, RunGroup
from rlverdict.tracking.location import server_address
from rlverdict.tracking.tracker import Tracker

Group = tuple[str, str]
"""An entry of `agents:` and an environment: what one fit node stands for."""

_MOST_SUMMARY_METRICS = 200


class RunsFailed(UserError):
    """The command did all that it could, but some runs have no score."""


class Invocation:
    """Nodes ask this object for their runs instead of trusting their inputs, so a selection of
    nodes can never mix in files from other settings."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.console = plain_console()
        self.tracker: Tracker | None = None
        self.reported: tuple[Result, Analysis] | None = None
        self._groups: dict[Group, bool] = {}
        self._fitted: list[Finished] = []
        self._pipeline = ""

    @property
    def experiment(self) -> Experiment:
        if not isinstance(self.request.subject, Experiment):
            raise UserError("`source` belongs to the analyse pipeline: add --pipeline=analyse.")
        return self.request.subject

    @cached_property
    def comparison(self) -> RunPlanner:
        return RunPlanner(
            self.experiment, self._scheduler, self._at_chosen_point, self.request.retrain
        )

    @contextmanager
    def running(self, pipeline: str) -> Iterator[None]:
        """Around the whole run of `pipeline`. However it ends, workers and MLflow runs do too."""
        self._pipeline, status = pipeline, "FAILED"
        with on_interrupt(interrupt), ExitStack() as self._cleanup:
            self._bar = ProgressBar(self.console)
            self._scheduler = Scheduler(self.request.options, [self._bar], pipeline != "evaluate")
            if isinstance(self.request.subject, Experiment):
                self._cleanup.enter_context(self.request.subject.naming_the_line())
            try:
                with closing(self._bar), self._scheduler:
                    yield
                n_failed = self._conclude()
                status = "FAILED" if n_failed else "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                raise
            finally:
                self._close_tracker(status)  # under the result's lock, as it uploads those files
        if n_failed:
            raise RunsFailed(f"{counted(n_failed, 'run')} failed. A rerun retries them.")

    def begin(self, fits: Sequence[Group], evaluations: Sequence[Group]) -> None:
        """Called once Kedro has chosen the nodes."""
        self._groups = dict.fromkeys(fits, False) | dict.fromkeys(evaluations, True)
        request = self.request
        if self._pipeline == "check":
            return
        if request.source is None:
            self.prepare()
        if request.rescoring.gif:
            from rlverdict.pipelines.evaluation.videos import check_can_draw

            for group in self.comparison.untuned_groups:
                check_can_draw(group.evaluation.env)
        if self._pipeline == "evaluate" and not request.result_folder.lock_path.exists():
            self.require_fitted()  # no command can be at work, and the lock is a file too
        waiting = cache(lambda: self._bar.remarked("Waiting for another command on this result."))
        self._cleanup.enter_context(locked(request.result_folder.lock_path, waiting))
        request.result_folder.metadata()  # refuses a newer format before any work is done
        if request.options.tracking:
            place, name = request.options.output_dir, request.subject.name
            self.tracker = Tracker(place, name, self._pipeline, to_json(request.subject))
            self._scheduler.listeners.append(self.tracker)
        if self._pipeline == "evaluate":
            self.begin_scoring()  # which may be refused, so before any node saves its output

    def require_fitted(self) -> None:
        self.comparison.require_fitted()

    def begin_scoring(self) -> None:
        _ = self._runs

    def prepare(self) -> None:
        """Find the experiment's faults, before any work."""
        self.comparison.check()

    def counts_so_far(self) -> RunCounts:
        once_each = {run.folder: (run, o) for group in self._fitted for run, o in group}
        return self._scheduler.counts(once_each.values())

    def finish(self, group: Group) -> Finished:
        """The group's runs. Those of all the chosen nodes are queued, to keep workers busy."""
        finished = self.comparison.finish(self._runs[group], self._groups[group])
        self._fitted.append(finished)
        return finished

    @cached_property
    def _runs(self) -> dict[Group, list[Run]]:
        runs: dict[Group, list[Run]] = {group: [] for group in self._groups}
        for run in self.comparison.plan.runs:
            runs.get((run.group.declared_as, run.group.env), []).append(run)
        self._scheduler.start([Job(run, self._groups[g]) for g, own in runs.items() for run in own])
        return runs

    def _at_chosen_point(self, group: RunGroup) -> RunGroup:
        at = self.request.rescoring.at
        return replace(group, evaluation=group.evaluation.model_copy(update={"at": at}))

    def _conclude(self) -> int:
        """Print how it went, and return the number of failed runs."""
        if self.reported is not None:
            counts = self.reported[0].metadata.runs
            self._publish(*self.reported)
        else:
            counts = self.counts_so_far()
        if any(dict(counts).values()):
            self._say("Runs", ", ".join(f"{n} {kind}" for kind, n in counts if n))
        if self.reported is not None:
            self._say("Report", str(self.request.result_folder.path / REPORT))
        return counts.failed

    def _publish(self, result: Result, analysis: Analysis) -> None:
        from rlverdict.report import print_summary

        if self.tracker is not None:
            rows = analysis.summary.dropna(subset="mean").head(_MOST_SUMMARY_METRICS)
            means = {f"mean/{e}/{a}": m for a, e, m in rows[["agent", "env", "mean"]].to_numpy()}
            self.tracker.reported(self.request.result_folder.files(), means, result.metadata.digest)
        print_summary(self.console, result, analysis)
        self.console.line()

    def _close_tracker(self, status: str) -> None:
        tracker = self.tracker
        if tracker is None:
            return
        with self.console.status("Logging to MLflow"):
            tracker.close(status)
        if not tracker.is_open:
            return
        if tracker.error is None and tracker.link:
            hint = "" if server_address() else f"  (serve it with: {self._serving_command()})"
            self._say("MLflow", tracker.link + hint)
        elif status != "KILLED":
            self._say("MLflow", f"not up to date ({tracker.error}). The next run fills it in.")

    def _serving_command(self) -> str:
        folder, here = self.request.options.output_dir, Path.cwd().resolve()
        shown = str(folder.relative_to(here) if folder.is_relative_to(here) else folder)
        return own_command("mlflow") if shown == "data" else own_command("mlflow", shown)

    def _say(self, label: str, text: str) -> None:
        self.console.print(f"{label + ':':<8}{text}", soft_wrap=True)
