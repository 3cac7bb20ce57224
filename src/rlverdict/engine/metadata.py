"""From the outcomes of runs to the facts that a report may state."""

from collections import defaultdict
from typing import Any

from rlverdict.engine.jobs.job import Outcome
from rlverdict.engine.tabulate import Finished
from rlverdict.results.metadata import AgentMetadata, FailedRun, GroupMetadata
from rlverdict.results.provenance import version_notes, versions
from rlverdict.store.fingerprint import importable_name, to_json
from rlverdict.store.runs import RunGroup

_LIBRARIES_THAT_SHAPE_RUNS = ("gymnasium", "numpy", "torch", "numba")


def metadata_of_runs(finished: Finished) -> dict[str, Any]:
    """The `agents`, `cells`, `failures` and `notes` of `ResultMetadata`."""
    by_group: dict[RunGroup, list[Outcome]] = defaultdict(list)
    for run, outcome in finished:
        by_group[run.group].append(outcome)
    agents = {group.agent: _agent_metadata(group, outcomes) for group, outcomes in by_group.items()}
    return {
        "agents": list(agents.values()),
        "cells": [_group_metadata(group, outcomes) for group, outcomes in by_group.items()],
        "failures": [
            FailedRun(agent=run.group.agent, env=run.group.env, run=run.index, **dict(o.failure))
            for run, o in finished
            if o.failure
        ],
        "notes": _notes(finished),
    }


def _agent_metadata(group: RunGroup, outcomes: list[Outcome]) -> AgentMetadata:
    manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
    takes_no_samples = manifests and not any(manifest.steps for manifest in manifests)
    budget, cls = None if takes_no_samples else group.budget, group.recipe.agent_class
    return AgentMetadata(
        name=group.agent,
        agent_class=cls if isinstance(cls, str) else importable_name(cls) or cls.__name__,
        budget={budget.unit: budget.amount} if budget else None,
        sweep=group.declared_as if group.sweep_values else None,
        sweep_values=to_json(group.sweep_values),
    )


def _group_metadata(group: RunGroup, outcomes: list[Outcome]) -> GroupMetadata:
    manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
    scores = next((outcome.scores for outcome in outcomes if outcome.scores), None)
    return GroupMetadata(
        agent=group.agent,
        env=group.env,
        settings=manifests[0].settings if manifests else to_json(group.recipe.init_kwargs),
        policy_kwargs=to_json(group.evaluation.policy_kwargs),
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
            notes += [f"{run.group.agent}: {warning}" for warning in manifest.warnings]
            notes += [
                f"Some runs of {run.group.agent} were trained with {library} "
                f"{manifest.versions[library]}; {versions()[library]} is installed now."
                for library in _LIBRARIES_THAT_SHAPE_RUNS
                if manifest.versions[library] != versions()[library]
            ]
    return list(dict.fromkeys(notes))
