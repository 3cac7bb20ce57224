"""From the outcomes of runs to the facts that a report may state."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rlverdict.common.wording import listed
from rlverdict.config.environment import short_name
from rlverdict.config.models import Experiment
from rlverdict.config.suites import protocol
from rlverdict.engine.fairness import withheld
from rlverdict.engine.jobs.job import Outcome
from rlverdict.engine.tabulate import Finished
from rlverdict.results.metadata import AgentMetadata, Effort, FailedRun, GroupMetadata
from rlverdict.results.provenance import version_notes, versions
from rlverdict.store.fingerprint import importable_name, to_json
from rlverdict.store.records import Manifest, shared_optimum
from rlverdict.store.run_store import budget_json
from rlverdict.store.runs import RunGroup

_LIBRARIES_THAT_SHAPE_RUNS = ("gymnasium", "numpy", "torch", "numba")
_MOST_NOTES_OF_A_KIND = 3


def metadata_of_runs(finished: Finished) -> dict[str, Any]:
    """The `agents`, `cells`, `failures`, `withheld` and `notes` of `ResultMetadata`."""
    by_group: dict[RunGroup, list[Outcome]] = defaultdict(list)
    for run, outcome in finished:
        by_group[run.group].append(outcome)
    by_agent: dict[str, dict[RunGroup, list[Outcome]]] = defaultdict(dict)
    for group, outcomes in by_group.items():
        by_agent[group.agent][group] = outcomes
    cells = [
        _group_metadata(group, outcomes, len({each.budget for each in own}) > 1)
        for own in by_agent.values()
        for group, outcomes in own.items()
    ]
    return {
        "agents": list(map(_agent_metadata, by_agent.values())),
        "cells": cells,
        "failures": [
            FailedRun(agent=run.group.agent, env=run.group.env, run=run.index, **dict(o.failure))
            for run, o in finished
            if o.failure
        ],
        "withheld": withheld(by_group),
        "notes": [*_about_wrappers(cells), *_about_logs(by_group), *_notes(finished)],
    }


def protocol_of(experiment: Experiment) -> str:
    """For the methods paragraph, where that has more to say than the seed."""
    if not experiment.suite:
        return ""
    streams = f"Every run had its own random streams, derived from seed {experiment.seed}."
    return f"{protocol(experiment)} {streams}"


def _agent_metadata(own: dict[RunGroup, list[Outcome]]) -> AgentMetadata:
    group = next(iter(own))
    # The entries of `eval_envs` share their runs.
    manifests = list(
        {o.stored.path: o.stored.manifest for os in own.values() for o in os if o.stored}.values()
    )
    lost = {
        (each.task, o.failure.seed): o.failure.step
        for each, outcomes in own.items()
        for o in outcomes
        if o.failure and not o.stored
    }
    effort = Effort(
        runs=len(manifests) + len(lost),
        steps=sum(manifest.steps for manifest in manifests) + sum(lost.values()),
        seconds=sum(manifest.seconds for manifest in manifests),
    )
    script = group.recipe.script
    budget, cls = None if _only_plans(manifests) else group.budget, group.recipe.agent_class
    name = cls if isinstance(cls, str) else importable_name(cls) or cls.__name__
    return AgentMetadata(
        name=group.agent,
        agent_class=script.line if script else name,
        budget={budget.unit: budget.amount} if budget else None,
        sweep=group.declared_as if group.sweep_values else None,
        sweep_values=to_json(group.sweep_values),
        effort=effort if any(each.trained_on for each in own) else None,
    )


def _only_plans(manifests: list[Manifest]) -> bool:
    return bool(manifests) and not any(m.steps or not m.counts_steps for m in manifests)


def _group_metadata(
    group: RunGroup, outcomes: list[Outcome], has_own_budget: bool
) -> GroupMetadata:
    manifests = [outcome.stored.manifest for outcome in outcomes if outcome.stored]
    scores = next((outcome.scores for outcome in outcomes if outcome.scores), None)
    declared = [short_name(wrapper.constructor) for wrapper in group.recipe.env.wrappers]
    own_envs = [use for use, key in group.env_keys.items() if key[:1] == ("agents",)]
    built = manifests[0].wrappers if manifests else None
    return GroupMetadata(
        agent=group.agent,
        env=group.env,
        settings=manifests[0].settings if manifests else to_json(group.recipe.init_kwargs),
        policy_kwargs=to_json(group.evaluation.policy_kwargs),
        seconds=sum(manifest.seconds for manifest in manifests),
        eval_horizon=scores.horizon if scores and not scores.logged else None,
        exact_score=bool(scores and scores.exact and not scores.logged),
        optimal_return=shared_optimum(manifests),
        inexact_resumes=sum(not manifest.exact for manifest in manifests),
        stopped_early=sum(manifest.stopped_early for manifest in manifests),
        grid_policy=scores and scores.grid_policy,
        budget=budget_json(group.run(0)) if has_own_budget and not _only_plans(manifests) else None,
        train_env=group.recipe.env.describe() if "train" in own_envs else None,
        eval_env=group.evaluation.env.describe() if "eval" in own_envs else None,
        logged_score=(scores.logged or None) if scores else None,
        wrappers=None if group.recipe.script else declared if built is None else built,
        training_only=manifests[0].training_only if manifests else [],
    )


def _about_wrappers(cells: list[GroupMetadata]) -> Iterator[str]:
    by_env: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.wrappers is not None:
            by_env[cell.env][listed(cell.wrappers, None) or "none"].append(cell.agent)
    envs_with = defaultdict(list)
    for env, agents_with in by_env.items():
        if len(agents_with) > 1:
            envs_with[
                "; ".join(f"{w} for {listed(dict.fromkeys(a))}" for w, a in agents_with.items())
            ].append(env)
    for each, envs in list(envs_with.items())[:_MOST_NOTES_OF_A_KIND]:
        yield f"The agents' wrappers differ on {listed(envs)}: {each}."
    if names := dict.fromkeys(name for cell in cells for name in cell.training_only):
        yield (
            f"Scores and training curves are the task's own rewards over its own episodes, "
            f"without the effect of {listed(names, None)}. A wrapper that defines the task needs "
            "`role: task`."
        )


def _about_logs(by_group: dict[RunGroup, list[Outcome]]) -> Iterator[str]:
    agents_with: dict[tuple[bool, str], dict[str, None]] = defaultdict(dict)
    said = []
    for group, outcomes in by_group.items():
        if group.untold and not group.same_task:
            said.append(
                f"A script is told only '{group.recipe.env.id}', where the task is {group.untold}."
            )
        for scores in (o.scores for o in outcomes if o.scores and o.scores.logged):
            agents_with[group.is_built_here, scores.logged][group.agent] = None
            said += [f"{group.agent}: {note}" for note in scores.notes]
    for (is_ours, what), agents in agents_with.items():
        whose = "" if is_ours else " the script's own account, which was not checked:"
        yield f"The score of each run of {listed(agents)} is{whose} {what}."
    yield from dict.fromkeys(said)


def _notes(finished: Finished) -> list[str]:
    notes = version_notes(o.stored.manifest.versions for _, o in finished if o.stored)
    for run, outcome in finished:
        if outcome.scores and outcome.scores.clipped_actions:
            notes.append(
                f"{run.group.agent} chose actions outside the bounds of {run.group.env}. They were "
                "clipped to those bounds for scoring."
            )
        if outcome.stored:
            manifest = outcome.stored.manifest
            notes += [f"{run.group.agent}: {warning}" for warning in manifest.warnings]
            notes += (
                []
                if manifest.command
                else [
                    f"Some runs of {run.group.agent} were trained with {library} "
                    f"{manifest.versions[library]}; {versions()[library]} is installed now."
                    for library in _LIBRARIES_THAT_SHAPE_RUNS
                    if manifest.versions[library] != versions()[library]
                ]
            )
    return list(dict.fromkeys(notes))
