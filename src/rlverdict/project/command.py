"""One `kedro run`, from its checks to its last words."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kedro.io import MemoryDataset
from kedro.pipeline import Node, Pipeline

from rlverdict.common.errors import UserError
from rlverdict.common.installation import own_command
from rlverdict.common.wording import counted
from rlverdict.config.models import Experiment
from rlverdict.lifecycle.command import open_command
from rlverdict.pipelines.offpolicy.nodes import reported_part
from rlverdict.pipelines.results import result_from
from rlverdict.pipelines.shape import TABLES
from rlverdict.pipelines.training.planner import runs_in
from rlverdict.project.catalog import StampedCatalog
from rlverdict.project.graph import pipelines_for
from rlverdict.project.request import Request
from rlverdict.project.stamps import Stamps, is_from_release_1
from rlverdict.project.stored_work import stored_work
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis
from rlverdict.store.fingerprint import to_json
from rlverdict.store.runs import Run
from rlverdict.tracking.location import server_address

_MOST_SUMMARY_METRICS = 200
_PUBLISHED = (*TABLES, "summary", "pairs", "report", "latex_table", "markdown_table")


class RunsFailed(UserError):
    """The command did all that it could, but some runs have no score."""


class KedroCommand:
    def __init__(
        self, request: Request, stage: str | None, pipeline: Pipeline, catalog: StampedCatalog
    ) -> None:
        """`stage` names the one of our pipelines that runs, and `pipeline` holds its nodes."""
        self._request, self._stage = request, stage
        self._pipeline, self._catalog = pipeline, catalog
        self._nodes = {node.name for node in pipeline.nodes}
        self._reported: tuple[Result, Analysis] | None = None
        self._has_new_result = False
        self._partial = ""

    @contextmanager
    def running(self) -> Iterator[None]:
        request, subject, stage = self._request, self._request.subject, self._stage
        with ExitStack() as stack:
            if isinstance(subject, Experiment):
                stack.enter_context(subject.naming_the_line())
            may_train, only_reads = (
                stage not in ("evaluate", "report"),
                stage in ("check", "report"),
            )
            opening = open_command(request.options, may_train, request.retrain)
            stack.callback(self._say_where_tracked)
            self._command = command = stack.enter_context(opening)
            self._catalog.save("scheduler", command.scheduler)
            self._work = stored_work(request, self._catalog, command.scheduler)
            uses_runs = any("scheduler" in node.inputs for node in self._pipeline.nodes)
            if not only_reads:
                self._check(uses_runs)
            if stage and not only_reads:
                command.lock(request.result_folder, stage)
                command.track(subject.name, stage, to_json(subject))
            if uses_runs and not only_reads:
                self._work.begin(self._nodes)
            yield
            n_failed = self._conclude(uses_runs and not only_reads)
            command.has_failures = bool(n_failed)
        if n_failed:
            raise RunsFailed(f"{counted(n_failed, 'run')} failed. A rerun retries them.")

    def before(self, node: Node, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns inputs to replace."""
        self._work.work_ahead(node.name, self._nodes)
        if node.name != "write_report" or self._has_new_result:
            return None
        runs = inputs["result"]["runs"]  # of an earlier command
        now = runs | {"trained": 0, "reused": runs["trained"] + runs["reused"]}
        return {"result": inputs["result"] | {"runs": now}}

    def after(self, node: Node, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Before its outputs are saved."""
        folder = self._request.result_folder
        if "result" in outputs:
            self._has_new_result = True
            folder.make_way_for(outputs["result"]["digest"])
        elif node.name == "compute_statistics":
            result = result_from(inputs["result"], outputs["analysis"].settings, inputs["scores"])
            folder.make_way_for(result.metadata.digest, keeps_tables=True)
        elif node.name == "write_report":
            analysis, document = inputs["analysis"], inputs["result"]
            result = result_from(document, analysis.settings, inputs["scores"])
            is_study = "choice" in document
            self._reported = reported_part(result, document) if is_study else result, analysis
            shutil.rmtree(folder.partial, ignore_errors=True)
        elif node.name == "write_partial_report":
            self._partial = inputs["partial_result"].metadata.partial
        elif node.name.startswith("tune_") and "trials" in (tuned := outputs[node.outputs[0]]):
            values = ", ".join(
                f"{name}={float(f'{value:.3g}')}" if isinstance(value, float) else f"{name}={value}"
                for name, value in tuned["chosen"].items()
            )
            said = f"Tuned {tuned['agent']} in {len(tuned['trials'])} trials: {values}"
            self._command.console.print(said)

    def _check(self, uses_runs: bool) -> None:
        request, catalog = self._request, self._catalog
        ours = pipelines_for(request)["__default__"]
        known = {node.name for node in ours.nodes}
        graph = ours + Pipeline(node for node in self._pipeline.nodes if node.name not in known)
        stamps = Stamps(graph, catalog, request, self._work)
        if uses_runs:
            self._work.check()
        for name in sorted(self._pipeline.inputs() & stamps.makers.keys()):
            dataset, maker = catalog.get(name), stamps.makers[name].name
            if dataset is None or isinstance(dataset, MemoryDataset) or not dataset.exists():
                problem = f"which the node {maker} makes. Use --to-nodes"
            elif not (stamps.is_current(name) or is_from_release_1(request)):
                problem = f"which is out of date. Its node, {maker}, must run: use --to-nodes"
            else:
                continue
            cure = "or run the whole pipeline; finished runs are reused."
            raise UserError(f"the chosen nodes need '{name}', {problem}, {cure}")
        # No command can be at work then, and the lock would be a change too.
        if self._stage == "evaluate" and not request.result_folder.lock_path.exists():
            self._work.require_fitted()
        catalog.stamps = stamps

    def _conclude(self, has_runs: bool) -> int:
        """Print how it went, and return the number of failed runs."""
        for path in self._files_of("partial_report") if self._partial else ():
            self._say("Runs", f"{self._partial} have finished. A partial report names no winner.")
            self._say("Report", str(path))
        if self._reported is not None:
            counts = self._reported[0].metadata.runs
            self._publish(*self._reported)
        elif has_runs:
            counts = self._work.counts()
        else:
            return 0
        if any(dict(counts).values()):
            self._say("Runs", ", ".join(f"{n} {kind}" for kind, n in counts if n))
        for path in self._files_of("report") if self._reported else ():
            self._say("Report", str(path))
        return counts.failed

    def _publish(self, result: Result, analysis: Analysis) -> None:
        from rlverdict.report import print_summary

        if tracker := self._command.tracker:
            rows = analysis.summary.dropna(subset="mean").head(_MOST_SUMMARY_METRICS)
            means = {f"mean/{e}/{a}": m for a, e, m in rows[["agent", "env", "mean"]].to_numpy()}
            files = [*self._request.result_folder.files(), *self._files_of(*_PUBLISHED)]
            tracker.reported(
                list(dict.fromkeys(files)),
                means,
                result.metadata.digest,
                self._runs_of_result(),
                self._command.scheduler.look_up,
                analysis.settings.lower_is_better,
            )
        print_summary(self._command.console, result, analysis)
        self._command.console.line()

    def _runs_of_result(self) -> list[Run]:
        if self._request.source or self._request.offpolicy:
            return []
        return runs_in(self._catalog.load("plan"), self._command.scheduler)

    def _files_of(self, *names: str) -> list[Path]:
        """Wherever the catalog has put them on this machine."""
        entries = map(self._catalog.config_resolver.resolve_pattern, names)
        return [path for entry in entries if (path := Path(entry.get("filepath", ""))).is_file()]

    def _say_where_tracked(self) -> None:
        tracker = self._command.tracker
        if tracker and tracker.is_open and tracker.error is None and tracker.link:
            folder, here = self._request.options.output_dir, Path.cwd().resolve()
            shown = str(folder.relative_to(here) if folder.is_relative_to(here) else folder)
            serving = own_command("mlflow", *[shown] * (shown != "data"))
            self._say(
                "MLflow", tracker.link + f"  (serve it with: {serving})" * (not server_address())
            )

    def _say(self, label: str, text: str) -> None:
        self._command.console.print(f"{label + ':':<8}{text}", soft_wrap=True)
