"""A run is one agent, one environment and one seed. These specs say all that a worker needs."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.common.model import FrozenModel
from rlverdict.common.names import slug
from rlverdict.config.environment import Component, EnvSpec
from rlverdict.config.models import CheckpointSpec
from rlverdict.store.fingerprint import Fingerprint, digest
from rlverdict.store.identity import Identity, registration
from rlverdict.store.inputs.values import Input, Project
from rlverdict.store.inputs.versions import Version

FINAL = "final"
"""The purpose of the runs that reach a result; tuning draws from streams of other names."""

_FEWEST_CURVE_POINTS = 8


def derive_seed(*parts: str | int) -> int:
    """A 32-bit seed, which every library accepts, that depends on nothing but `parts`."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:4], "big")


class AgentConfig(FrozenModel):
    """How to build an agent. With the seed, the budget and the source, it fixes what is learnt."""

    agent_class: Any
    env: EnvSpec
    init_kwargs: dict[str, Any] = {}
    fit_kwargs: dict[str, Any] = {}
    stopping_callbacks: tuple[Component, ...] = ()
    depends_on: tuple[str, ...] = ()


class Evaluation(FrozenModel):
    """How a stored policy is scored. Changing it retrains nothing."""

    env: EnvSpec
    horizon: int | None = None
    n_sim: int
    n_sim_curve: int = 1
    policy_kwargs: dict[str, Any] = {}
    exact: bool = True
    """Compute the expected return where that is possible, instead of sampling episodes."""
    pass_stage: bool = True
    at: int | None = None
    """Score the policy stored at this point of the budget instead of the final one."""


@dataclass(frozen=True, eq=False)
class RunGroup:
    """One agent on one environment: everything that its runs have in common."""

    agent: str
    env: str
    seed: int
    recipe: AgentConfig
    budget: Budget | None
    evaluation: Evaluation
    declared_as: str
    """The entry of `agents:` that it comes from, which differs from `agent` in a sweep."""
    sweep_values: dict[str, Any] = field(default_factory=dict)
    eval_every: int | None = None
    collectors: tuple[Component, ...] = ()
    callbacks: tuple[Component, ...] = ()
    checkpoint: CheckpointSpec = field(default_factory=CheckpointSpec)
    time_limit: float | None = None
    retries: int = 0
    n_actors: int = 0
    folders: tuple[Path, ...] = ()
    env_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Where the `train` and `eval` environments were written, for error messages."""
    ignore_inputs: tuple[str, ...] = ()
    overrides: dict[str, Any] = field(default_factory=dict)
    """Values that a script or a notebook has set in its modules."""
    generation: int = 0
    """How often `retrain` has asked for new runs."""
    is_forced: bool = False
    """Whether this command does."""

    @cached_property
    def project(self) -> Project:
        return Project.around(self.folders)

    @cached_property
    def identity(self) -> Identity:
        settings = self.recipe, registration(self.recipe.env)
        return Identity.of(*settings, folders=self.folders, overrides=self.overrides)

    @cached_property
    def evaluation_identity(self) -> Identity:
        return Identity.of(self.evaluation, registration(self.evaluation.env), folders=self.folders)

    @cached_property
    def outputs(self) -> frozenset[str]:
        """What a stored run must have written, beyond its results, to stand in for this one."""
        scoring = [callback for callback in self.callbacks if callback.constructor == "evaluate"]
        return frozenset(digest(Fingerprint().of(item)) for item in (*self.collectors, *scoring))

    def run(self, index: int, purpose: str = FINAL, until: int | None = None) -> "Run":
        whole = self.budget.amount if self.budget else 0
        return Run(self, index, purpose, whole if until is None else min(until, whole))


@dataclass(frozen=True)
class Run:
    group: RunGroup
    index: int
    purpose: str
    until: int
    """How much of the budget to spend."""
    training: Version | None = None
    scoring: Version | None = None
    """Both are set by `Reuse.locate`."""

    def stream(self, use: str, *more: int) -> int:
        group = self.group
        return derive_seed(group.seed, self.purpose, use, group.agent, group.env, self.index, *more)

    @property
    def seed(self) -> int:
        return self.stream("training")

    @cached_property
    def points(self) -> tuple[int, ...]:
        """Where policies are stored before the end. The default grid of a budget holds that of
        every larger one, so a finished run can go on."""
        budget, every = self.group.budget, self.group.eval_every
        if budget is None or every == 0:
            return ()
        every = every or 2 ** max((budget.amount // _FEWEST_CURVE_POINTS).bit_length() - 1, 0)
        return tuple(range(every, self.until, every))

    @cached_property
    def place(self) -> PurePosixPath:
        """What its settings and seed alone make of `base_folder`."""
        group = self.group
        key = digest(group.identity.key, self.seed, group.generation)
        kind = "runs" if self.purpose == FINAL else "trials"
        return PurePosixPath(kind, slug(group.agent), slug(group.env), f"{self.index}-{key}")

    @cached_property
    def base_folder(self) -> PurePosixPath:
        """The folder of all runs that learn the same as this one, however far they go."""
        return self.place.with_name(self.training.name) if self.training else self.place

    @cached_property
    def folder(self) -> PurePosixPath:
        budget = self.group.budget
        variant = digest(str(budget), self.points, sorted(self.group.outputs))[:6]
        return self.base_folder / f"{self.until}-{budget.unit if budget else 'steps'}-{variant}"

    @cached_property
    def evaluation_key(self) -> str:
        if self.scoring:
            return self.scoring.name
        return digest(self.group.evaluation_identity.key, self.points)

    @property
    def known_inputs(self) -> frozenset[Input]:
        """What the store had recorded of its training and scoring when it was located."""
        return frozenset().union(*(each.inputs for each in (self.training, self.scoring) if each))

    def __str__(self) -> str:
        return f"{self.group.agent} on {self.group.env}, run {self.index}"
