"""What a worker does: fill one slice of a file. On this machine it maps the files themselves."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np

from rlverdict.agents.history import Diverged
from rlverdict.common.randomness import borrowed_globals
from rlverdict.engine.jobs.job import failure_of
from rlverdict.engine.jobs.messages import Channel, Stopped
from rlverdict.offpolicy import experience
from rlverdict.offpolicy.design import build_learner
from rlverdict.offpolicy.rollouts import Rollouts
from rlverdict.offpolicy.slices import Array, Index, SliceFile, corner
from rlverdict.results.metadata import Failure
from rlverdict.results.provenance import versions_in_use
from rlverdict.store.identity import Identity
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.inputs.values import Input, Project
from rlverdict.store.runs import RunGroup, derive_seed
from rlverdict.store.user_code import refuse_edited_code, search_beside

_ROWS_AT_ONCE = 1000

Reached = Callable[[int], None]
"""Told the step that the work has come to. It raises `Stopped` after an interrupt."""


@dataclass(frozen=True)
class Ending:
    seconds: float
    failure: Failure | None = None
    inputs: frozenset[Input] = frozenset()


@dataclass(frozen=True)
class Work:
    target: SliceFile
    index: Index
    seed: int
    group: RunGroup
    code: Identity

    @property
    def inputs(self) -> list[tuple[SliceFile, Index]]:
        """The slices that `fill` reads."""
        return []

    def __call__(self, channel: Channel) -> Ending:
        return self.perform(channel, self._mapped)

    def _mapped(self) -> list[Array]:
        inputs = [file.slices()[index] for file, index in self.inputs]
        return [self.target.slices("r+")[self.index], *inputs]

    def perform(
        self,
        channel: Channel,
        open_arrays: Callable[[], Sequence[Array]],
        project: Project | None = None,
    ) -> Ending:
        """`open_arrays` gives the target and then the inputs. A fault there is a failure too."""
        began, step = time.perf_counter(), 0

        def reached(now: int) -> None:
            nonlocal step
            step = now
            if channel.stop_requested():
                raise Stopped

        channel.send(None)  # starts the clock of `time_limit`
        failure, inputs = None, frozenset[Input]()
        try:
            search_beside(self.group.folders)
            refuse_edited_code(self.code.dotted_names, self.code.modules)
            target, *arrays = open_arrays()
            with recording(project or self.group.project, self.code) as recorder:
                try:
                    with borrowed_globals(self.seed):
                        self.fill(target, reached, *arrays)
                finally:
                    inputs = recorder.inputs()
        except (Exception, SystemExit) as error:
            failure = failure_of(error, self.seed, step)
        versions = {Input("version", *each) for each in versions_in_use().items()}
        return Ending(time.perf_counter() - began, failure, inputs | versions)

    def fill(self, target: Any, reached: Reached, *inputs: Any) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Recording(Work):
    """One run's experience or, given a `spacing`, its excursion starts."""

    behaviour: experience.Behaviour
    spacing: int | None

    def fill(self, target: Any, reached: Reached, *inputs: Any) -> None:
        with closing(self.group.recipe.env.make()) as env:
            rows = experience.stream(
                env, experience.behaviour_policy(self.behaviour, env), self.seed
            )
            if self.spacing is not None:
                rows = experience.spaced_states(rows, self.spacing, self.seed)
            at_once = max(_ROWS_AT_ONCE // (self.spacing or 1), 1)
            for start in range(0, len(target), at_once):
                reached(start * (self.spacing or 1))
                block = target[start : start + at_once]
                block[:] = list(islice(rows, len(block)))


@dataclass(frozen=True)
class Learn(Work):
    """One configuration's checkpoints on one run's experience."""

    source: SliceFile
    checkpoints: tuple[int, ...]

    @property
    def inputs(self) -> list[tuple[SliceFile, Index]]:
        return [(self.source, self.index[1:])]

    def fill(self, target: Any, reached: Reached, *inputs: Any) -> None:
        [rows] = inputs
        target["timesteps"] = self.checkpoints
        with closing(self.group.recipe.env.make()) as env:
            learner = build_learner(self.group, env, self.seed)
            shape = np.shape(learner.weights)
            for k, (start, end) in enumerate(pairwise((0, *self.checkpoints))):
                reached(end)
                try:
                    if end > start:
                        learner.learn(np.asarray(rows[start:end]))
                    weights = np.asarray(learner.weights, np.float64).reshape(shape)
                    if not np.isfinite(weights).all():
                        raise FloatingPointError("a weight is NaN or infinite")
                except (FloatingPointError, OverflowError) as error:
                    raise Diverged(str(error)) from error
                _weights_at(target, k, shape)[...] = weights


@dataclass(frozen=True)
class Score(Work):
    """The returns of one configuration's checkpoints in one run."""

    policies: SliceFile
    starts: SliceFile | None
    horizon: int

    @property
    def inputs(self) -> list[tuple[SliceFile, Index]]:
        starts = [(self.starts, self.index[1:])] if self.starts else []
        return [(self.policies, self.index), *starts]

    def fill(self, target: Any, reached: Reached, *inputs: Any) -> None:
        stored, starts = inputs[0], inputs[1]["s_t"] if self.starts else None
        returns = np.empty(target.shape)
        with (
            closing(self.group.recipe.env.make()) as train_env,
            closing(self.group.evaluation.env.make(for_scoring=True)) as env,
        ):
            learner = build_learner(self.group, train_env, self.seed)
            shape = np.shape(learner.weights)
            rollouts = Rollouts(learner, env, self.horizon, target.shape[1], starts, self.seed)
            for k, step in enumerate(stored["timesteps"].tolist()):
                reached(step)
                weights = np.array(_weights_at(stored, k, shape)).reshape(shape)
                returns[k] = rollouts.returns(weights, derive_seed(self.seed, step))
        target[...] = returns


def _weights_at(checkpoints: Any, k: int, shape: Index) -> Any:
    padded = checkpoints["weights"][k, ...]
    return corner(padded, (1,) * (padded.ndim - len(shape)) + shape)
