"""What the store holds behind the datasets of one request, and what must be sound before work.

There is one class for each kind of request: results made elsewhere, a comparison, and a study.
"""

from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from kedro.io import CatalogProtocol

from rlverdict.common.errors import SettingError
from rlverdict.config.models import Experiment
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.documents import Json, search_of, studies_in
from rlverdict.pipelines.offpolicy.nodes import sweep_of
from rlverdict.pipelines.training.nodes import plan_runs
from rlverdict.pipelines.training.planner import RunPlanner, planner_of, runs_in
from rlverdict.project.request import Request
from rlverdict.results.metadata import RunCounts
from rlverdict.store.fingerprint import digest
from rlverdict.store.runs import Run


class StoredWork:
    """For results made elsewhere, behind which there are only their files."""

    def __init__(self, request: Request, catalog: CatalogProtocol, scheduler: Scheduler) -> None:
        self.request, self.catalog, self.scheduler = request, catalog, scheduler
        self.spec: Json = catalog.load("params:spec")

    def check(self) -> None:
        """Find the experiment's faults, without writing anything."""

    def require_fitted(self) -> None:
        """Refuse, as far as can be told without scoring, if anything would have to be trained."""

    def begin(self, nodes: Collection[str]) -> None:
        """Under the lock, before any of these nodes saves its output."""

    def work_ahead(self, node: str, nodes: Collection[str]) -> None:
        """Before `node`, queue the jobs of those that follow, so that workers stay busy."""

    def counts(self) -> RunCounts:
        return self.scheduler.totals()

    def sources(self) -> list[Any]:
        """The size and time of each file of results that is read."""
        subject, source = self.request.subject, self.request.source
        given = subject.published if isinstance(subject, Experiment) else [source] if source else []
        named = (p for each in given for p in (each.source, each.references) if isinstance(p, Path))
        files = (file for path in named for file in (path, *sorted(path.rglob("*"))))
        return [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]

    def saved(self, name: str) -> None:
        """A node has just saved this dataset."""

    def needs(self, name: str, behind: Collection[str]) -> Iterable[str]:
        """The datasets that say which runs this one is about."""
        return ()

    def is_current(self, name: str) -> bool:
        """Whether the runs that this dataset lists are still the ones to use."""
        return True

    def digest(self, behind: Collection[str]) -> str:
        """Of the runs that a dataset is about, given those that it is made from."""
        return ""

    def is_done(self, name: str) -> bool:
        """Whether the store holds all the work of the node that makes this dataset."""
        return True


class ComparisonWork(StoredWork):
    def __init__(self, request: Request, catalog: CatalogProtocol, scheduler: Scheduler) -> None:
        super().__init__(request, catalog, scheduler)
        self._groups: dict[str, Json] = catalog.load("params:fit")
        self._tuned: dict[str, Json] = catalog.load("params:tune")
        self._load, self._is_done = cache(catalog.load), cache(self._jobs_are_done)
        self._is_current, self._stages_begun = cache(self._lists_present_runs), set[str]()

    @cached_property
    def planner(self) -> RunPlanner:
        return planner_of(self.spec, self.scheduler)

    def check(self) -> None:
        self.planner.check()
        if self.request.rescoring.gif:
            from rlverdict.pipelines.evaluation.videos import check_can_draw

            for group in self.planner.untuned_groups:
                check_can_draw(group.evaluation.env)

    def require_fitted(self) -> None:
        self.planner.require_fitted()

    def begin(self, nodes: Collection[str]) -> None:
        if not self.scheduler.may_train and "plan_runs" in nodes:  # it may yet be refused
            self._submit(self.planner.runs, nodes)

    def work_ahead(self, node: str, nodes: Collection[str]) -> None:
        stage, _, label = node.partition("_")
        if stage in self._stages_begun:
            return
        if stage == "tune" and label in self._tuned:
            chosen = [each["agent"] for k, each in self._tuned.items() if f"tune_{k}" in nodes]
            planner_of(self._load("experiment"), self.scheduler).tune(chosen)
            self._stages_begun.add(stage)
        elif stage in ("fit", "evaluate") and label in self._groups:
            self._submit(runs_in(self._load("plan"), self.scheduler), nodes)
            self._stages_begun |= {"fit", "evaluate"}

    def saved(self, name: str) -> None:
        if name in ("experiment", "plan") or name.startswith("tuned_"):
            for remembered in (self._load, self._is_current, self._is_done):
                remembered.cache_clear()

    def needs(self, name: str, behind: Collection[str]) -> Iterable[str]:
        return ["plan"] if name != "plan" and ("plan" in behind or name == "run_counts") else []

    def is_current(self, name: str) -> bool:
        return self._is_current(name)

    def digest(self, behind: Collection[str]) -> str:
        if "plan" not in behind:
            return ""
        plan = self._load("plan")
        return self.scheduler.remember(
            id(plan), lambda: (plan, digest(plan["run_folders"], plan["scoring"], plan["tuning"]))
        )[1]

    def is_done(self, name: str) -> bool:
        return self._is_done(name)

    def _submit(self, runs: Iterable[Run], nodes: Collection[str]) -> None:
        labels = {(each["agent"], each["env"]): label for label, each in self._groups.items()}
        fitting, scoring = [], []
        for run in runs:
            label = labels[run.group.declared_as, run.group.env]
            if f"fit_{label}" in nodes:
                fitting.append(Job(run, evaluate=f"evaluate_{label}" in nodes))
            elif f"evaluate_{label}" in nodes:
                scoring.append(Job(run))
        self.scheduler.submit(scoring, may_train=False)
        self.scheduler.submit(fitting)

    def _lists_present_runs(self, name: str) -> bool:
        if name.removeprefix("tuned_") in self._tuned and name.startswith("tuned_"):
            return all(map(self._is_present_study, studies_in([self._load(name)])))
        if name != "plan":
            return True
        if not self.catalog.get("plan").exists():  # type: ignore[union-attr]
            return False
        plan = self._load("plan")
        if not all(map(self._is_present_study, plan["tuning"])):
            return False
        counts = [plan["n_fit"]] if self.spec["n_fit"] == "auto" else []
        now = plan_runs(self.scheduler, self.spec, *plan["tuning"], *counts)
        is_here = plan["experiment"]["code_folders"] == self.spec["code_folders"]
        return is_here and all(now[key] == plan[key] for key in ("run_folders", "scoring"))

    def _is_present_study(self, study: Json) -> bool:
        tuned = self.planner.finished_search(search_of(study))
        return study.get("study") == (tuned and tuned.metadata.study)

    def _jobs_are_done(self, name: str) -> bool:
        kind, _, label = name.partition("_")
        if kind == "tuned" and label in self._tuned:
            return not any("error" in study for study in studies_in([self._load(name)]))
        if kind not in ("fitted", "outcomes", "scores") or label not in self._groups:
            return True
        runs = runs_in(self._load("plan"), self.scheduler, self._groups[label])
        return all(self.scheduler.is_done(Job(run, kind != "fitted")) for run in runs)


class StudyWork(StoredWork):
    def check(self) -> None:
        if self.spec["statistics"]["metrics"]:
            problem = "an off-policy study has its objectives instead. Remove them."
            raise SettingError(("statistics", "metrics"), problem)
        sweep_of(self.spec, self.scheduler)

    def require_fitted(self) -> None:
        sweep_of(self.spec, self.scheduler).require_policies()

    def begin(self, nodes: Collection[str]) -> None:
        sweep = sweep_of(self.spec, self.scheduler)
        sweep.may_learn = self.scheduler.may_train and "learn" in nodes
        if not self.scheduler.may_train:
            sweep.require_policies()
        for line in sweep.keys.remarks():
            self.scheduler.remark(line)

    def counts(self) -> RunCounts:
        return sweep_of(self.spec, self.scheduler).counts()

    def digest(self, behind: Collection[str]) -> str:
        if behind <= {"experiment", "params:spec"}:  # type: ignore[operator]
            return ""
        keys = sweep_of(self.spec, self.scheduler).keys
        return digest(keys.recording.key, keys.configurations, keys.scoring.key)

    def is_done(self, name: str) -> bool:
        return sweep_of(self.spec, self.scheduler).is_done(name)


def stored_work(request: Request, catalog: CatalogProtocol, scheduler: Scheduler) -> StoredWork:
    kind = StoredWork if request.source else StudyWork if request.offpolicy else ComparisonWork
    return kind(request, catalog, scheduler)
