"""From the outcomes of runs to the facts that a report may state."""

from collections import defaultdict
from typing import Any

from rlverdict.experiment.facts import AgentFacts, CellFacts, FailedRun
from rlverdict.experiment.provenance import version_notes, versions
from rlverdict.experiment.running.job import Outcome
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.store.fingerprint import importable_name, to_json
from rlverdict.experiment.tabulate import Finished

_LIBRARIES_THAT_SHAPE_RUNS = ("gymnasium", "numpy", "torch", "numba")


def facts_of_runs(finished: Finished) -> dict[str, Any]:
    """The `agents`, `cells`, `failures` and `notes` of `Facts`."""
    by_cell: dict[Cell, list[Outcome]] = defaultdict(list)
    for run, outcome in finished:
        by_cell[run.cell].append(outcome)
    agents = {cell.agent: _agent_facts(cell, outcomes) for cell, outcomes in by_cell.items()}
    return {
        "agents": list(agents.values()),
        "cells": [_cell_facts(cell, outcomes) for cell, outcomes in by_cell.items()],
        "failures": [
            FailedRun(agent=run.cell.agent, env=run.cell.env, run=run.index, **dict(o.failure))
            for run, o in finished
            if o.failure
        ],
        "notes": _notes(finished),
    }


def _agent_facts(cell: Cell, outcomes: list[Outcome]) -> AgentFacts:
    manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
    takes_no_samples = manifests and not any(manifest.steps for manifest in manifests)
    budget, cls = None if takes_no_samples else cell.budget, cell.recipe.agent_class
    return AgentFacts(
        name=cell.agent,
        agent_class=cls if isinstance(cls, str) else importable_name(cls) or cls.__name__,
        budget={budget.unit: budget.amount} if budget else None,
        sweep=cell.declared_as if cell.sweep_values else None,
        sweep_values=to_json(cell.sweep_values),
    )


def _cell_facts(cell: Cell, outcomes: list[Outcome]) -> CellFacts:
    manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
    scores = next((outcome.scores for outcome in outcomes if outcome.scores), None)
    return CellFacts(
        agent=cell.agent,
        env=cell.env,
        settings=manifests[0].settings if manifests else to_json(cell.recipe.init_kwargs),
        policy_kwargs=to_json(cell.evaluation.policy_kwargs),
        seconds=sum(manifest.seconds for manifest in manifests),
        eval_horizon=scores and scores.horizon,
        exact_score=bool(scores and scores.exact),
        optimal_return=manifests[0].optimal_return if manifests else None,
        inexact_resumes=sum(not manifest.exact for manifest in manifests),
        stopped_early=sum(manifest.stopped_early for manifest in manifests),
        grid_policy=scores and scores.grid_policy,
    )


def _notes(finished: Finished) -> list[str]:
    notes = version_notes(o.stored.manifest.versions for _, o in finished if o.stored)
    for run, outcome in finished:
        if outcome.stored:
            manifest = outcome.stored.manifest
            notes += [f"{run.cell.agent}: {warning}" for warning in manifest.warnings]
            notes += [
                f"Some runs of {run.cell.agent} were trained with {library} "
                f"{manifest.versions[library]}; {versions()[library]} is installed now."
                for library in _LIBRARIES_THAT_SHAPE_RUNS
                if manifest.versions[library] != versions()[library]
            ]
    return list(dict.fromkeys(notes))
