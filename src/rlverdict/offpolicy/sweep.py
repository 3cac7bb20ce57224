"""The stages of an off-policy study. Each runs those before it, and does only what is missing."""

import json
from contextlib import closing
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rlverdict.common.errors import UserError, under_key
from rlverdict.common.names import folder_name
from rlverdict.config.offpolicy import Objective
from rlverdict.engine.launchers.base import Task, WorkerFailure
from rlverdict.engine.reasons import NotFitted
from rlverdict.engine.scheduler import Scheduler
from rlverdict.offpolicy import experience
from rlverdict.offpolicy.design import Design
from rlverdict.offpolicy.keys import StudyKeys
from rlverdict.offpolicy.remote import RemoteWork
from rlverdict.offpolicy.slices import Array, Index, SliceFile
from rlverdict.offpolicy.work import Ending, Learn, Recording, Score, Work
from rlverdict.results.metadata import Failure, RunCounts
from rlverdict.store.fingerprint import digest
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.runs import derive_seed

_SOURCES = {"experience": "experience.npy", "excursion_starts": "experience_test.npy"}


class Sweep:
    def __init__(self, design: Design, scheduler: Scheduler) -> None:
        self.design, self._scheduler, self.may_learn = design, scheduler, scheduler.may_train
        self.keys = StudyKeys(design, scheduler.reuse, scheduler.retrain)
        self._output_dir = scheduler.options.output_dir
        self._policy_file = SliceFile(
            self._folder("06_models/offpolicy") / "policies.npy", "policies"
        )
        self.failures: dict[tuple[str, Index], Failure] = {}
        """By file stem and slice. They are not recorded, so the next command tries again."""
        self._trained: set[Index] = set()
        self._n_slices = 0
        self.source, self.performance = cache(self._source), cache(self._performance)
        self._source_keys = cache(self._keys_of_source)

    def require_policies(self) -> None:
        if not self._policy_file.is_done(self.policy_keys):
            problem = " ".join(
                ["some policies are not learnt with these settings.", *self.keys.remarks()]
            )
            raise NotFitted(f"{problem} Run the offpolicy pipeline.")

    def is_done(self, dataset: str) -> bool:
        """Whether the file of this name holds every slice that the design asks for."""
        objective: Any = dataset.removesuffix("_performance")
        if dataset in _SOURCES:
            return self._source_file(dataset).is_done(self._source_keys(dataset))
        if objective in self.design.env_names and self._policy_file.is_done(self.policy_keys):
            has_weights = ~self.policies.records()["diverged"]
            keys = self.performance_keys(objective)[has_weights]
            return self._performance_file(objective).is_done(keys)
        is_learnt = dataset == "policies" or objective in self.design.env_names
        return not is_learnt or self._policy_file.is_done(self.policy_keys)

    def _source_file(self, source: str) -> SliceFile:
        return SliceFile(self._folder("05_model_input") / _SOURCES[source])

    def _performance_file(self, objective: Objective) -> SliceFile:
        return SliceFile(
            self._folder("07_model_output") / f"{objective}_performance.npy", "results"
        )

    def _source(self, source: str) -> SliceFile:
        """`experience` or `excursion_starts`: a row for each run."""
        design, keys = self.design, self._source_keys(source)
        self._scheduler.commit()
        self.keys.commit()
        file = self._source_file(source)
        dtype, n_rows = design.layout(source)
        missing = file.arrange(keys, dtype, (design.n_runs, n_rows), lambda array: None)
        if (rows := design.files[source]) is not None:
            with (
                recording(design.group.project, self.keys.recording.identity) as recorder,
                closing(design.group.recipe.env.make()) as env,
                under_key("offpolicy", source),
            ):
                policy = experience.behaviour_policy(design.spec.behaviour, env)
                n_actions = len(experience.actions_of(env))
                for index in missing:
                    experience.adopt(rows[index], file.slices("r+")[index], policy, n_actions)
                    self.keys.recording.add(recorder.inputs())
                    file.records("r+")["key"][index] = keys[index]
            return file
        spacing = None if source == "experience" else design.spec.excursion_spacing
        common = design.group, self.keys.recording.identity, design.spec.behaviour, spacing
        works = [Recording(file, index, self.seed(source, *index), *common) for index in missing]
        for (run,), failure in self._perform(source.replace("_", " ").capitalize(), works, keys):
            raise UserError(
                f"recording the {source.replace('_', ' ')} of run {run} failed near step "
                f"{failure.step:,}: {failure.message}"
            )
        return file

    @cached_property
    def policies(self) -> SliceFile:
        design, keys, file = self.design, self.policy_keys, self._policy_file
        if not self.may_learn:
            self.require_policies()
        source = self.source("experience")
        checkpoint = [("timesteps", "i8"), ("weights", "f8", design.weights_shape)]
        works = []
        for c, run in self._arrange(file, keys, checkpoint, ()):
            each, seed = design.configurations[c], self.seed("learning", run)
            works.append(
                Learn(file, (c, run), seed, each.group, each.identity, source, design.checkpoints)
            )
        self._trained, self._n_slices = {work.index for work in works}, keys.size
        self._perform("Learning", works, keys, may_diverge=True)
        return file

    def _performance(self, objective: Objective) -> SliceFile:
        """All configurations meet the same start states and random numbers in a run."""
        design, policies, count = self.design, self.policies, self.design.rollouts(objective)
        file = self._performance_file(objective)
        starts = self.source("excursion_starts") if objective == "excursions" else None
        keys, learnt = self.performance_keys(objective), policies.records()
        works = []
        for c, run in self._arrange(file, keys, "f8", (count,)):
            if learnt[c, run]["key"] and not learnt[c, run]["diverged"]:
                each, seed = design.configurations[c], self.seed(objective, run)
                works.append(
                    Score(
                        file,
                        (c, run),
                        seed,
                        each.group,
                        each.identity,
                        policies,
                        starts,
                        design.horizon,
                    )
                )
        self._perform(f"Evaluating ({objective})", works, keys)
        return file

    def counts(self) -> RunCounts:
        """A run that diverged has an answer, so it is no failure and is not tried again."""
        failed = {index for _, index in self.failures}
        trained = len(self._trained - failed)
        reused = self._n_slices - trained - len(failed)
        return RunCounts(trained=trained, reused=reused, failed=len(failed))

    def seed(self, use: str, run: int) -> int:
        return derive_seed(self.design.experiment.seed, "offpolicy", use, run)

    @cached_property
    def policy_keys(self) -> Array:
        design = self.design
        runs = [
            digest(key.decode(), design.checkpoints, self.seed("learning", run))
            for run, key in enumerate(self._source_keys("experience"))
        ]
        groups = self.keys.configurations
        return np.array([[digest(group, run) for run in runs] for group in groups], "S16")

    def performance_keys(self, objective: Objective) -> Array:
        design = self.design
        how = self.keys.scoring.key, design.horizon, design.rollouts(objective)
        starts = self._source_keys("excursion_starts") if objective == "excursions" else None
        runs = [
            digest(*how, self.seed(objective, run), starts is not None and starts[run].decode())
            for run in range(design.n_runs)
        ]
        return np.array(
            [list(map(digest, row, runs)) for row in self.policy_keys.astype(str).tolist()], "S16"
        )

    def _keys_of_source(self, source: str) -> Array:
        design, rows = self.design, self.design.files[source]
        spacing = None if source == "experience" else design.spec.excursion_spacing
        origins = [
            (self.seed(source, run), spacing)
            if rows is None
            else experience.content_hash(rows[run])
            for run in range(design.n_runs)
        ]
        code, length = self.keys.recording.key, design.layout(source)[1]
        return np.array([digest(code, length, origin) for origin in origins], "S16")

    def _folder(self, layer: str) -> Path:
        return self._output_dir / layer / folder_name(self.design.experiment.name)

    def _arrange(self, file: SliceFile, keys: Array, element: Any, last: Index) -> list[Index]:
        """An element for each configuration: its parameters, and its [run, checkpoint, …]."""
        parameters, design = self._parameters, self.design
        shape = (design.n_runs, len(design.checkpoints), *last)
        dtype = np.dtype([("parameters", parameters.dtype), (file.field, element, shape)])

        def label(array: Array) -> None:
            array["parameters"] = parameters

        return file.arrange(keys, dtype, parameters.shape, label)

    @cached_property
    def _parameters(self) -> Array:
        """Numbers as floats, NaN where a configuration has none; anything else as text."""
        rows = [{**each.settings, "name": each.group.agent} for each in self.design.configurations]
        columns = {}
        for name in dict.fromkeys(["name", *(name for row in rows for name in row)]):
            values = [row.get(name) for row in rows]
            if all(value is None or isinstance(value, int | float) for value in values):
                columns[name] = np.array(values, np.float64)
            else:
                columns[name] = np.array(
                    [v if isinstance(v, str) else json.dumps(v) for v in values]
                )
        # A preview has room for few columns, so those that tell configurations apart come first.
        columns = dict(sorted(columns.items(), key=lambda item: np.unique(item[1]).size == 1))
        dtype = [(name, column.dtype) for name, column in columns.items()]
        return np.array(list(zip(*columns.values(), strict=True)), dtype)

    def _perform(
        self, title: str, works: "list[Any]", keys: Array, may_diverge: bool = False
    ) -> list[tuple[Index, Failure]]:
        """Record each slice as it is finished, and return those that failed."""
        if not works:
            return []
        experiment, records = self.design.experiment, works[0].target.records("r+")
        envs = self.keys.recording.identity.dotted_names | self.keys.scoring.identity.dotted_names
        tasks = [
            Task(
                work,
                retries=experiment.retries,
                longest_silence=experiment.time_limit,
                pack=partial(RemoteWork, work, envs | work.code.dotted_names),
            )
            for work in works
        ]
        failed = []
        for position, ending in self._scheduler.map(title, tasks):
            work: Work = works[position]
            if isinstance(ending, WorkerFailure):
                lost = Failure(status="failed", message=ending.reason, seed=work.seed, step=0)
                ending = Ending(0, lost)
            failure = ending.failure
            if failure is None or (may_diverge and failure.status == "diverged"):
                self.keys.part_of(work).add(ending.inputs)
                step = failure.step if failure else self.design.steps
                records[work.index] = b"", failure is not None, step, ending.seconds
                records["key"][work.index] = keys[work.index]
            else:
                failure = failure.model_copy(update={"status": "failed"})
                self.failures[work.target.path.stem, work.index] = failure
                failed.append((work.index, failure))
        return failed
