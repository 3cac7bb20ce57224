"""The nodes of an off-policy study. As in a comparison, they ask the invocation for what they
need, and their inputs only put them in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlverdict import report
from rlverdict.common.wording import counted
from rlverdict.config.offpolicy import Objective
from rlverdict.engine.launchers.choice import make_launcher
from rlverdict.pipelines import nodes
from rlverdict.pipelines.evaluation.gathering import judge
from rlverdict.project.command import Group, Invocation
from rlverdict.report.planned_figures import PlannedFigures
from rlverdict.results.metadata import RunCounts
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import Analysis
from rlverdict.stats.notes import ONE_BY_ONE

if TYPE_CHECKING:
    from rlverdict.offpolicy.results import SweepResults
    from rlverdict.offpolicy.sweep import Sweep


class OffPolicyInvocation(Invocation):
    sweep: "Sweep"

    def prepare(self) -> None:
        from rlverdict.offpolicy.design import Design
        from rlverdict.offpolicy.keys import StudyKeys
        from rlverdict.offpolicy.sweep import Sweep

        design, options = Design(self.experiment), self.request.options
        launcher = self._cleanup.enter_context(closing(make_launcher(options, self._bar.remarked)))
        keys = StudyKeys(design, self._scheduler.reuse, self.request.retrain)
        self.sweep = Sweep(design, options.output_dir, launcher, self._bar.track, keys)

    def begin(self, fits: Sequence[Group], evaluations: Sequence[Group]) -> None:
        super().begin(fits, evaluations)
        if self._pipeline != "check":
            for line in self.sweep.keys.remarks():
                self._scheduler.remark(line)
            self._scheduler.commit()

    def require_fitted(self) -> None:
        self.sweep.require_policies()

    begin_scoring = require_fitted

    @cached_property
    def findings(self) -> "SweepResults":
        from rlverdict.offpolicy.results import SweepResults

        return SweepResults(self.sweep)

    def counts_so_far(self) -> RunCounts:
        return RunCounts() if self._pipeline == "check" else self.sweep.counts()


def check(invocation: OffPolicyInvocation) -> int:
    """Builds every learner and reads the user's own files, but records and learns nothing."""
    from rlverdict.offpolicy.design import Design

    design = Design(invocation.experiment)
    invocation.console.print(
        f"The experiment is valid: {counted(len(design.configurations), 'configuration')} × "
        f"{counted(design.n_runs, 'run')} × {counted(design.steps, 'step')}, with "
        f"{counted(len(design.checkpoints), 'checkpoint')} in each run."
    )
    return len(design.configurations)


def record_experience(invocation: OffPolicyInvocation, experiment: nodes.Json) -> Any:
    return invocation.sweep.source("experience").array()


def record_excursion_starts(invocation: OffPolicyInvocation, experiment: nodes.Json) -> Any:
    return invocation.sweep.source("excursion_starts").array()


def learn(invocation: OffPolicyInvocation, experience: object) -> Any:
    return invocation.sweep.policies.array()


def evaluate(invocation: OffPolicyInvocation, objective: Objective, *inputs: object) -> Any:
    return invocation.sweep.performance(objective).array()


def choose(invocation: OffPolicyInvocation, *performances: object) -> list[Any]:
    """The result is that of the chosen configurations, but `scores` has every one."""
    findings = invocation.findings
    if invocation.tracker is not None:
        invocation.tracker.swept(findings.children())
    result, _, *tables = nodes.with_tables(invocation, findings.reported)
    return [result, nodes.for_spreadsheets(findings.whole.tables.scores), *tables]


def compute_statistics(invocation: OffPolicyInvocation, result: Result) -> list[Any]:
    """The summary starts with what is reported, and goes on with every configuration."""
    findings = invocation.findings
    analysis = judge(result, invocation.sweep.design.statistics)
    # Objectives stand as environments here, and are never to be combined.
    analysis = replace(analysis, notes=[note for note in analysis.notes if note != ONE_BY_ONE])
    summary, every = analysis.summary, findings.description.summary
    chosen = [
        findings.chosen[group] for group in zip(summary["agent"], summary["env"], strict=True)
    ]
    every = every[~every["agent"].isin(summary["agent"])]
    parts = [summary.assign(configuration=chosen), every.assign(configuration=every["agent"])]
    both = pd.concat(parts, ignore_index=True)
    return [analysis, nodes.for_spreadsheets(both), nodes.for_spreadsheets(analysis.pairs)]


def draw_figures(invocation: OffPolicyInvocation, result: Result, analysis: Analysis) -> list[Any]:
    from rlverdict.report.plans.sensitivity import plan_sensitivity

    findings = invocation.findings
    charts = [
        *report.plan_charts(result, analysis),
        *plan_sensitivity(result, findings.whole, findings.description, findings.chosen),
    ]
    return [charts, PlannedFigures(charts)]


def write_report(
    invocation: OffPolicyInvocation, result: Result, analysis: Analysis, charts: list[Any]
) -> list[Any]:
    whole = invocation.findings.whole
    page = report.render_page(result, analysis, charts, (whole, invocation.findings.description))
    invocation.reported = result, analysis
    record = whole.metadata.model_copy(update={"cells": result.metadata.cells}).model_dump(
        mode="json"
    )
    return [page, report.latex_table(analysis), report.markdown_table(analysis), record]
