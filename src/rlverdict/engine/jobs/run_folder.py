"""The folder of a run in training: picking up what it holds, and adding to it."""

import os
import shutil
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rlverdict.agents.base import Agent
from rlverdict.common.files import write_whole
from rlverdict.common.wording import clipped
from rlverdict.engine.jobs.observers import METRICS
from rlverdict.engine.policies import freeze
from rlverdict.store.checkpoints import Checkpoint, TrainingState, save_checkpoint
from rlverdict.store.inputs.recorder import Recorder
from rlverdict.store.inputs.values import Input
from rlverdict.store.records import FAILURE, MANIFEST, StoredPolicy, Trace
from rlverdict.store.run_store import RunStore, budget_json, damaged
from rlverdict.store.runs import Run

_LARGE_POLICY_BYTES = 20_000_000


class RunFolder:
    def __init__(
        self, run: Run, store: RunStore, recorder: Recorder, caught: list[warnings.WarningMessage]
    ) -> None:
        """`caught` grows as the run gives warnings."""
        self.run, self.store, self.recorder, self._caught = run, store, recorder, caught
        self._recorded: frozenset[Input] | None = None
        self.path = store.path(run)
        self.trace = Trace(budget=budget_json(run), outputs=sorted(run.group.outputs))

    def note(self, **metadata: Any) -> None:
        self.trace = self.trace.model_copy(update=metadata)

    def note_warnings(self, *more: str) -> None:
        said = [clipped(str(w.message), 2000) for w in self._caught if w.category is UserWarning]
        self.note(warnings=list(dict.fromkeys([*self.trace.warnings, *said, *more])))

    def record_inputs(self) -> frozenset[Input]:
        """Before writing anything that a later command could reuse."""
        assert self.run.training is not None
        inputs, earlier = self.recorder.inputs(), self._recorded
        if inputs != earlier:
            self.run.training.add(self.store.root, inputs, withdrawn=earlier or ())
            self._recorded = inputs
        return inputs

    def resume(self) -> TrainingState | None:
        """The state in the furthest checkpoint that is sound, with the folder as it then was."""
        for name in (MANIFEST, FAILURE):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / "evaluations", ignore_errors=True)
        for unfinished in self.path.glob("**/.*.tmp"):
            unfinished.unlink()
        for checkpoint in self.store.starting_points(self.run):
            if state := self._take_up(checkpoint):
                return state
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True, exist_ok=True)
        return None

    def store_policy(self, agent: Agent, spent: int) -> None:
        policy = freeze(agent)
        stored = StoredPolicy(
            spent=spent,
            step=agent.history.steps,
            file=f"policies/{spent}{policy.suffix}",
            is_trimmed=policy.is_trimmed,
            wrappers_file=policy.wrappers and f"policies/{spent}-wrappers{policy.wrappers.suffix}",
        )
        parts = zip(stored.files, filter(None, (policy, policy.wrappers)), strict=True)
        written = {file: write_whole(self.path / file, part.data) for file, part in parts}
        checksums = self.trace.checksums | written
        if policy.suffix == ".pkl" and len(policy.data) > _LARGE_POLICY_BYTES and self.run.points:
            warnings.warn(
                "Every point of its curve stores a large copy of the agent. To save space, give "
                "it export_policy and import_policy, or raise eval_every.",
                stacklevel=1,
            )
        others = [other for other in self.trace.policies if other.spent != spent]
        self.note(policies=[*others, stored], checksums=checksums)

    def checkpoint(self, state: TrainingState, keep: int) -> None:
        """A checkpoint that cannot be written is no reason to stop training."""
        collected = {
            path.relative_to(self.path).as_posix(): path.stat().st_size
            for path in self._collected_files()
        }
        self.note_warnings()
        try:
            self.record_inputs()
            save_checkpoint(self.path, state, self.trace, collected, keep)
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else error
            warnings.warn(f"No checkpoint could be saved: {cause}.", stacklevel=1)

    def _take_up(self, checkpoint: Checkpoint) -> TrainingState | None:
        trace = checkpoint.header.trace
        is_sound = checkpoint.has_its_logs() and not damaged(checkpoint.run_folder, trace)
        state = checkpoint.load(self.run.make_env, self.run.seed) if is_sound else None
        if state is None:
            return None
        with ExitStack() as unless_used:
            unless_used.callback(state.agent.close)
            is_exact = checkpoint.header.holds_environment and (
                getattr(state.agent, "resumed_exactly", True) is not False
            )
            if not is_exact and trace.budget != self.trace.budget:
                return None
            self._go_back_to(checkpoint, is_exact)
            unless_used.pop_all()
        return state

    def _go_back_to(self, checkpoint: Checkpoint, is_exact: bool) -> None:
        header, source = checkpoint.header, checkpoint.run_folder
        trace = header.trace
        points = set(self.run.points)
        policies = [policy for policy in trace.policies if policy.spent in points]
        checksums = {file: trace.checksums[file] for policy in policies for file in policy.files}
        if source != self.path:
            for name in (*checksums, *header.collected):
                write_whole(self.path / name, (source / name).read_bytes())
        for later in self.path.glob("checkpoints/*.ckpt"):
            if later.name > checkpoint.path.name:
                later.unlink()
        for path in self._collected_files():
            size = header.collected.get(path.relative_to(self.path).as_posix())
            if size is None:
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)
        trains_on = trace.spent < self.run.until and not trace.stopped_early
        self.trace = trace.model_copy(
            update={"budget": self.trace.budget, "outputs": self.trace.outputs}
        )
        self.note(
            policies=policies,
            checksums=checksums,
            exact=trace.exact and (is_exact or not trains_on),
        )

    def _collected_files(self) -> list[Path]:
        return [path for path in (self.path / METRICS).rglob("*") if path.is_file()]
