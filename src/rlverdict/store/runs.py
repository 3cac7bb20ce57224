"""A run is one agent, one environment and one seed. These specs say all that a worker needs."""

import hashlib
import json
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import gymnasium as gym

from rlverdict.agents.budget import Budget
from rlverdict.common.model import FrozenModel
from rlverdict.common.names import slug
from rlverdict.config.environment import Component, EnvSpec
from rlverdict.config.models import CheckpointSpec
from rlverdict.config.source import LogSettings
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


class Script(FrozenModel):
    line: str
    """Its command as one text, so that a key does not take `train.py` for a dotted name."""
    folder: str
    """Where its paths start, from the project's root."""

    @property
    def command(self) -> list[str]:
        return shlex.split(self.line)


class AgentConfig(FrozenModel):
    """How to build an agent. With the seed, the budget and the source, it fixes what is learnt."""

    agent_class: Any
    env: EnvSpec
    init_kwargs: dict[str, Any] = {}
    fit_kwargs: dict[str, Any] = {}
    stopping_callbacks: tuple[Component, ...] = ()
    depends_on: tuple[str, ...] = ()
    script: Script | None = None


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
    whole_episodes: bool | None = None
    """The environment's time limit, if it has one, counts instead of `horizon`."""
    info: tuple[tuple[str, str], ...] = ()
    """The keys of `info` to record for the final policy, each with how to reduce an episode."""
    logs: LogSettings | None = None
    """How to read a script's log. For another agent, that training returns make the score."""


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
    """Whether this command's `retrain` names it."""
    same_task: bool = False
    is_deterministic: bool = False
    """The user declares this or `same_task` where a verdict would otherwise be withheld."""

    untold: str = ""
    """For a script: the task, if there is more to it than the id that the script is told."""
    trained_on: str | None = None
    """For an entry of `eval_envs`, the name of the task, whose runs all its entries share."""

    @property
    def task(self) -> str:
        return self.trained_on or self.env

    @property
    def is_built_here(self) -> bool:
        """A script makes its own environment, which need not even be installed here."""
        return self.recipe.script is None

    @cached_property
    def project(self) -> Project:
        return Project.around(self.folders)

    @cached_property
    def identity(self) -> Identity:
        settings = self.recipe, self.is_built_here and registration(self.recipe.env)
        return Identity.of(*settings, folders=self.folders, overrides=self.overrides)

    @cached_property
    def evaluation_identity(self) -> Identity:
        registered = self.is_built_here and registration(self.evaluation.env)
        return Identity.of(self.evaluation, registered, folders=self.folders)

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
        return derive_seed(
            group.seed, self.purpose, use, group.agent, group.task, self.index, *more
        )

    @property
    def seed(self) -> int:
        """A script gets one that fits a signed 32-bit integer, even with a little added."""
        return self.stream("training") >> (0 if self.group.is_built_here else 2)

    @property
    def env_seed(self) -> int:
        """For what an environment draws as it is built. All agents share it, to meet one task."""
        return derive_seed(self.group.seed, self.purpose, "building", self.group.task, self.index)

    def make_env(self) -> gym.Env:
        return self.group.recipe.env.make(self.env_seed)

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
        return PurePosixPath(kind, slug(group.agent), slug(group.task), f"{self.index}-{key}")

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
