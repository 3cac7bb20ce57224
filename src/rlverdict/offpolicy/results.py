"""From an off-policy sweep's arrays to results: every configuration's, and the chosen ones'."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.common.wording import counted, listed
from rlverdict.config.offpolicy import Objective
from rlverdict.engine.tabulate import result_stamp
from rlverdict.offpolicy.design import Configuration
from rlverdict.offpolicy.slices import Array, Index
from rlverdict.offpolicy.sweep import Sweep
from rlverdict.results.metadata import (
    AgentMetadata,
    Effort,
    EnvMetadata,
    FailedRun,
    Failure,
    GroupMetadata,
    ResultMetadata,
)
from rlverdict.results.provenance import git_commit, version_notes
from rlverdict.results.tables import Result, Tables, table
from rlverdict.stats.curves import stretch_weights
from rlverdict.stats.selection import HELD_OUT, NO_BASELINE, held_out_best, scores_of_chosen
from rlverdict.store.fingerprint import digest, to_json


@dataclass(frozen=True)
class SweepResults:
    sweep: Sweep

    @cached_property
    def whole(self) -> Result:
        """Every run of every configuration, with an environment for each objective. The returns
        of all their rollouts stay in the arrays."""
        design, sweep, experiment = self.sweep.design, self.sweep, self.sweep.design.experiment
        rows: list[tuple[Any, ...]] = []
        failures, grid = [], list(np.ndindex(sweep.policy_keys.shape))
        for objective, env in design.env_names.items():
            scores, problems = self._scores(objective), self._failures[objective]
            for c, run in grid:
                name, problem = design.configurations[c].group.agent, problems.get((c, run))
                if problem is None:
                    rows.append((name, env, run, "ok", scores[c, run], design.steps))
                else:
                    rows.append((name, env, run, problem.status, np.nan, problem.step))
                    failures.append(FailedRun(agent=name, env=env, run=run, **dict(problem)))
        tables = Tables(table("scores", rows))
        keys = [digest(sweep.performance_keys(o).astype(str).tolist()) for o in design.env_names]
        evaluated = design.group.evaluation.env.describe()
        recorded = design.group.recipe.env.describe()
        metadata = ResultMetadata(
            **result_stamp(tables, design.statistics, keys),
            name=experiment.name,
            description=experiment.description,
            experiment=to_json(experiment),
            seed=experiment.seed,
            git_commit=git_commit(experiment.folders[0] if experiment.folders else Path.cwd()),
            runs=sweep.counts(),
            agents=[self._agent_metadata(each) for each in design.configurations],
            envs=[
                EnvMetadata(
                    name=env,
                    train_env=recorded,
                    eval_env=None if evaluated == recorded else evaluated,
                )
                for env in design.env_names.values()
            ],
            # Crashes first, since a report shows only so many.
            failures=sorted(failures, key=lambda failure: failure.status == "diverged"),
            notes=[*self._notes(failures), *version_notes(sweep.keys.versions())],
            protocol=" ".join(self._protocol()),
        )
        return Result(tables, metadata)

    @cached_property
    def chosen(self) -> dict[tuple[str, str], str]:
        """The best configuration of each entry of `agents:`, for each objective."""
        design, scores = self.sweep.design, self.whole.tables.scores
        chosen: dict[tuple[str, str], str] = {}
        for entry in design.experiment.agents:
            names = [c.group.agent for c in design.configurations if c.group.declared_as == entry]
            best = held_out_best(scores, names, design.statistics.model_copy(update=NO_BASELINE))
            chosen |= {(entry, env): name for env, name in best[["env", "best"]].to_numpy()}
        return chosen

    @cached_property
    def reported(self) -> Result:
        """Each entry's chosen configuration under the entry's name, on the runs that had no say
        in the choice."""
        design, whole = self.sweep.design, self.whole
        runs = np.arange(design.n_runs)[HELD_OUT if self.has_choice else slice(None)]
        position = {each.group.agent: c for c, each in enumerate(design.configurations)}
        objectives = {env: objective for objective, env in design.env_names.items()}
        every, seconds = whole.tables.scores, self.sweep.policies.records()["seconds"]
        evaluations, groups, agents = [], [], {}
        for (entry, env), name in self.chosen.items():
            c = position[name]
            returns = self.sweep.performance(objectives[env]).slices()[c][runs]
            run, checkpoint, episode = np.indices(returns.shape).reshape(3, -1)
            step = np.array(design.checkpoints)[checkpoint]
            columns = {"run": runs[run], "step": step, "spent": step, "episode": episode}
            rows = table(
                "evaluations", {"agent": entry, "env": env, **columns, "return": returns.ravel()}
            )
            evaluations.append(rows.dropna(subset="return"))
            own = design.configurations[c]
            groups.append(
                GroupMetadata(
                    agent=entry,
                    env=env,
                    settings=own.settings,
                    seconds=float(seconds[c, runs].sum()),
                    eval_horizon=design.horizon,
                )
            )
            if entry not in agents:
                agents[entry] = self._entry_metadata(own)
        tables = Tables(
            scores_of_chosen(every, self.chosen, self.has_choice),
            evaluations=pd.concat(evaluations, ignore_index=True),
        )
        entries = {(name, env): entry for (entry, env), name in self.chosen.items()}
        # The other configurations' divergences are counted in a table, not listed one by one.
        failures = [
            each.model_copy(update={"agent": entries.get((each.agent, each.env), each.agent)})
            for each in whole.metadata.failures
            if each.status == "failed" or (each.agent, each.env) in entries
        ]
        update = {"agents": list(agents.values()), "cells": groups, "failures": failures}
        return Result(tables, whole.metadata.model_copy(update=update))

    def children(self) -> Iterator[dict[str, Any]]:
        """What the tracker records of each configuration."""
        design = self.sweep.design
        keys = np.hstack([self.sweep.performance_keys(o) for o in design.env_names]).astype(str)
        scores = {objective: self._scores(objective) for objective in design.env_names}
        problems: dict[int, Failure] = {}
        for (c, _), failure in (item for own in self._failures.values() for item in own.items()):
            if c not in problems or failure.status == "failed":
                problems[c] = failure
        for c, each in enumerate(design.configurations):
            complete = [name for name in scores if not np.isnan(scores[name][c]).any()]
            means = {name: self._means[name][c].mean(axis=0).tolist() for name in complete}
            identity = digest(each.group.agent, keys[c].tolist(), design.statistics.score)
            yield {
                "identity": f"offpolicy/{identity}",
                "name": each.group.agent,
                "params": {**each.settings, "agent": each.group.declared_as, "runs": design.n_runs},
                "curves": {
                    f"{name}_return": list(zip(design.checkpoints, means[name], strict=True))
                    for name in complete
                },
                "metrics": {f"{name}_score": float(scores[name][c].mean()) for name in complete},
                "failure": problems[c].model_dump() if c in problems else None,
            }

    @property
    def has_choice(self) -> bool:
        return len(self.sweep.design.configurations) > len(self.sweep.design.experiment.agents)

    @cached_property
    def _means(self) -> dict[Objective, Array]:
        """[configuration, run, checkpoint]."""
        files = {name: self.sweep.performance(name) for name in self.sweep.design.env_names}
        return {name: np.asarray(file.slices().mean(axis=-1)) for name, file in files.items()}

    def _scores(self, objective: Objective) -> Array:
        design, means = self.sweep.design, self._means[objective]
        if design.statistics.score == "final":
            return means[..., -1]
        return np.average(means, axis=-1, weights=stretch_weights(np.array(design.checkpoints)))

    @cached_property
    def _failures(self) -> dict[Objective, dict[Index, Failure]]:
        sweep, records = self.sweep, self.sweep.policies.records()
        diverged = {
            (c, run): Failure(
                status="diverged",
                message="learning overflowed between the last checkpoint and this one",
                seed=sweep.seed("learning", run),
                step=int(records["step"][c, run]),
            )
            for c, run in np.argwhere(records["diverged"]).tolist()
        }
        found = {}
        for objective in sweep.design.env_names:
            stems = (sweep.policies.path.stem, sweep.performance(objective).path.stem)
            own = {index: each for (stem, index), each in sweep.failures.items() if stem in stems}
            found[objective] = diverged | own
        return found

    def _agent_metadata(self, configuration: Configuration) -> AgentMetadata:
        group = configuration.group
        return AgentMetadata(
            name=group.agent,
            agent_class=str(group.recipe.agent_class),
            budget={"steps": self.sweep.design.steps},
            sweep=group.declared_as if group.sweep_values else None,
            sweep_values=to_json(group.sweep_values),
        )

    def _entry_metadata(self, configuration: Configuration) -> AgentMetadata:
        """Of the entry of `agents:` that it comes from."""
        entry = configuration.group.declared_as
        unswept: dict[str, Any] = {"name": entry, "sweep": None, "sweep_values": {}}
        update = unswept | {"effort": self._effort(entry)}
        return self._agent_metadata(configuration).model_copy(update=update)

    def _effort(self, entry: str) -> Effort:
        """Of all its configurations. Each learns once, however many objectives then score it."""
        design, scores = self.sweep.design, self.whole.tables.scores
        own = {
            c: each.group.agent
            for c, each in enumerate(design.configurations)
            if each.group.declared_as == entry
        }
        steps = scores[scores["agent"].isin(own.values())].groupby(["agent", "run"])["steps"].max()
        seconds = self.sweep.policies.records()["seconds"][list(own), : design.n_runs]
        return Effort(runs=len(steps), steps=int(steps.sum()), seconds=float(seconds.sum()))

    def _notes(self, failures: list[FailedRun]) -> Iterator[str]:
        design = self.sweep.design
        total = counted(len(design.configurations), "configuration")
        if self.has_choice:
            yield (
                f"Out of {total}, each agent's best for each objective was chosen on the "
                "even-numbered runs. Its scores, curves and verdicts come from the other half, "
                "so n_fit is twice any number of runs quoted here."
            )
        for status in ("failed", "diverged"):
            own = [failure for failure in failures if failure.status == status]
            if names := list(dict.fromkeys(failure.agent for failure in own)):
                cause = f" The first error: {own[0].message}" * (status == "failed")
                yield f"{len(names)} of {total} {status} in some run: {listed(names, 2)}.{cause}"

    def _protocol(self) -> Iterator[str]:
        design = self.sweep.design
        origin = (
            f"read from {design.spec.experience}" if design.spec.experience else "recorded once"
        )
        yield (
            f"Each of {counted(design.n_runs, 'run')} had one stream of behaviour experience, "
            f"{origin}, from which every configuration learnt; so runs are paired."
        )
        starts = {
            "episodic": "from the ordinary start",
            "excursions": "from states that the behaviour policy visits",
        }
        for objective in design.env_names:
            yield (
                f"For the {objective} objective, each of {len(design.checkpoints)} checkpoints "
                f"was scored by {counted(design.rollouts(objective), 'rollout')} "
                f"{starts[objective]}."
            )
        if self.has_choice:
            yield (
                f"Each agent's best of the {len(design.configurations)} configurations was chosen "
                "on the even runs; what follows concerns those chosen, on the odd runs."
            )
