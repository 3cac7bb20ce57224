"""The experiment, as frozen models."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, field_validator, model_validator

from rlverdict.agents.budget import Budget
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.errors import Key, SettingError, UserError, did_you_mean
from rlverdict.common.model import FrozenModel
from rlverdict.common.numbers import unquote_numbers
from rlverdict.experiment.source import Source
from rlverdict.experiment.spec.built_ins import built_in_name
from rlverdict.experiment.spec.environment import Component, EnvSpec, TaskSpec
from rlverdict.experiment.spec.limits import refuse_excess
from rlverdict.experiment.spec.offpolicy import OffPolicySpec
from rlverdict.experiment.spec.rlberry_names import our_name
from rlverdict.experiment.spec.tuning import Dimension, TuningSpec
from rlverdict.experiment.spec.yaml_file import Origin, Section
from rlverdict.stats.settings import StatisticsSettings

KWARG_GROUPS = ("init_kwargs", "fit_kwargs", "policy_kwargs")
_LONGEST_NAME = 200


def _checked_name(name: str) -> str:
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise ValueError(f"a name needs 1 to {_LONGEST_NAME} characters.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError("a name cannot hold line breaks or control characters.")
    # Names seed the runs, and editors differ in how they store an accent.
    return unicodedata.normalize("NFC", name)


Name = Annotated[str, AfterValidator(_checked_name)]


class AgentSpec(FrozenModel):
    agent_class: Any
    """The short name of a built-in agent, or a dotted name."""
    init_kwargs: dict[str, Any] = {}
    fit_kwargs: dict[str, Any] = {}
    policy_kwargs: dict[str, Any] = {}
    budget: Budget | None = None
    """This agent's own budget."""
    train_env: EnvSpec | None = None
    """This agent's own view of the task, such as a discretised one."""
    eval_env: EnvSpec | None = None
    search: dict[str, Dimension] = {}
    """What to tune; by default the class's `sample_parameters`."""
    tune: bool = True
    """False leaves this agent out of tuning."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Every combination of these values becomes an agent."""

    @model_validator(mode="wrap")
    @classmethod
    def _hyperparameters_in_their_place(cls, values: Any, validate: Any) -> Self:
        for key in values if isinstance(values, dict) else ():
            if str(key).isidentifier() and not get_close_matches(key, cls.model_fields):
                problem = f"unknown key. A hyperparameter goes in init_kwargs: {{{key}: …}}."
                raise SettingError((key,), problem)
        return validate(values)

    @field_validator("agent_class")
    @classmethod
    def _dotted_name(cls, name: Any) -> Any:
        if isinstance(name, type):
            return name
        if not isinstance(name, str):
            raise ValueError("give a name such as ppo or my_module.MyAgent.")
        name = our_name(name.strip())
        if short := built_in_name(name):
            return BUILT_IN_AGENTS[short]
        if "." not in name.strip("."):
            hint = did_you_mean(name, BUILT_IN_AGENTS)
            raise ValueError(f"unknown agent '{name}'. {hint} Your own is named module.Class.")
        return name

    @model_validator(mode="after")
    def _one_way_to_vary(self) -> Self:
        if self.grid and self.search:
            raise SettingError(("grid",), "an agent has either `grid` or `search`; remove one.")
        return self


class CheckpointSpec(FrozenModel):
    every_seconds: float | None = Field(60, gt=0)
    every_steps: int | None = Field(None, ge=1)
    keep: int = Field(2, ge=1)
    """How many checkpoints each run keeps."""


class Experiment(FrozenModel):
    name: Name
    """The result's folder; by default the file's stem."""
    description: str = ""
    seed: int = Field(0, ge=0)
    n_fit: int | Literal["auto"] = 10
    """Runs for each agent and environment; `auto` adds batches until every pair is decided."""
    budget: Budget | None = None
    n_sim: int = Field(20, ge=1)
    """Evaluation episodes for each run's final policy."""
    n_sim_curve: int = Field(5, ge=1)
    """Evaluation episodes for each earlier policy."""
    exact_scores: bool = True
    """On finite MDPs, compute each policy's expected return instead of sampling episodes."""
    eval_every: int | None = Field(None, ge=0)
    """Steps or episodes, as the budget counts, between stored policies. By default the power of
    two that gives 8 to 16 of them; 0 for none."""
    eval_horizon: int | None = Field(None, ge=1)
    """By default the agent's horizon, else the environment's time limit."""
    horizon: int | None = Field(None, ge=1)
    """The `horizon` of every agent that has none of its own."""
    train_env: TaskSpec | None = None
    eval_env: EnvSpec | None = None
    envs: dict[Name, TaskSpec] = {}
    """A suite, instead of `train_env`."""
    agents: dict[Name, AgentSpec] = Field(min_length=1)
    global_init_kwargs: dict[str, Any] = {}
    global_fit_kwargs: dict[str, Any] = {}
    global_policy_kwargs: dict[str, Any] = {}
    tuning: TuningSpec | None = None
    offpolicy: OffPolicySpec | None = None
    """Makes this a study for the offpolicy pipeline, whose agents learn from recorded streams."""
    statistics: StatisticsSettings = StatisticsSettings()
    published: tuple[Source, ...] = ()
    """Results made elsewhere, to be compared with the agents trained here."""
    checkpoint: CheckpointSpec = CheckpointSpec()
    time_limit: float | None = Field(None, gt=0)
    """Seconds of training after which a run counts as failed."""
    retries: int = Field(2, ge=0)
    """How often a run whose worker died is started again."""
    collectors: tuple[Component, ...] = ()
    callbacks: tuple[Component, ...] = ()

    _file: Path | None = PrivateAttr(None)
    _document: Section = PrivateAttr(default_factory=Section)
    _folders: tuple[Path, ...] = PrivateAttr(())

    @field_validator("n_fit", mode="before")
    @classmethod
    def _count_or_auto(cls, value: Any) -> Any:
        value = unquote_numbers(value)
        is_count = isinstance(value, int | float) and value >= 1 and value % 1 == 0
        if not is_count and str(value).lower() != "auto":
            raise ValueError(f"should be a whole number from 1, or auto, but found {value!r}.")
        return value

    @field_validator("collectors", "callbacks", "published", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if isinstance(value, dict) and not {"constructor", "source"} & value.keys():
            return [{name: params} for name, params in value.items()]
        return [value] if isinstance(value, str | dict) else value

    @model_validator(mode="after")
    def _has_one_kind_of_task(self) -> Self:
        if self.train_env is None and not self.envs:
            raise SettingError(("train_env",), "add it (train_env: CartPole-v1), or `envs`.")
        if self.train_env is not None and self.envs:
            raise SettingError(("envs",), "give either `train_env` or `envs`; remove one.")
        if len(self.envs) > 1:
            if self.eval_env or (self.tuning and self.tuning.eval_env):
                raise SettingError(("eval_env",), "in a suite, put it in each entry of `envs`.")
            for name, agent in self.agents.items():
                if agent.train_env or agent.eval_env:
                    raise SettingError(("agents", name), "cannot have its own env in a suite.")
        if "suite" in self.envs:
            raise SettingError(("envs", "suite"), "tables use this name for the whole; rename it.")
        return self

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        refuse_excess(self)
        return self

    @property
    def most_seeds(self) -> int:
        statistics = self.statistics
        return statistics.batch_size * statistics.looks if self.n_fit == "auto" else self.n_fit

    @property
    def tasks(self) -> dict[str, TaskSpec]:
        return {self.train_env.label: self.train_env} if self.train_env else self.envs

    @property
    def references(self) -> dict[str, tuple[float, float]]:
        declared = {name: task.normalise for name, task in self.tasks.items()}
        return {name: (ends.low, ends.high) for name, ends in declared.items() if ends}

    @property
    def tunable_agents(self) -> list[str]:
        return [
            name
            for name, agent in self.agents.items()
            if agent.tune and not agent.grid and (agent.search or self.tuning)
        ]

    @property
    def folders(self) -> tuple[Path, ...]:
        """Where dotted names are looked for, beside the installed packages."""
        return self._folders

    def remember_files(self, file: Path, document: Section, folders: tuple[Path, ...]) -> None:
        self._file, self._document, self._folders = file, document, folders

    @contextmanager
    def naming_the_line(self) -> Iterator[None]:
        """Add the file and line to the setting errors raised in the block."""
        try:
            yield
        except SettingError as error:
            if self._file is None:
                raise
            raise located(error, self._document, self._file) from None


def located(error: SettingError, document: Section, file: Path) -> UserError:
    key = _as_written(error.key, document)
    origin = document.origin_of(key) or Origin(file)
    whose = f"for agent '{error.key[1]}': " if key[:1] != error.key[:1] else ""
    return UserError(f"{origin}: {SettingError(key, whose + error.problem)}")


def _as_written(key: Key, document: Section) -> Key:
    """An agent's argument may have been written as a global one, or in its grid or search."""
    if len(key) < 4 or key[0] != "agents" or key[2] not in KWARG_GROUPS:
        return key
    agent, (group, argument) = document.child("agents").child(key[1]), key[2:4]
    is_init = group == "init_kwargs"
    if is_init and argument in agent.child("grid"):
        return (*key[:2], "grid", *key[3:])
    if argument in document.child(f"global_{group}"):
        return (f"global_{group}", *key[3:])
    if is_init and argument in agent.child("search"):
        return (*key[:2], "search", *key[3:])
    is_shared_horizon = argument == "horizon" and argument not in agent.child(group)
    return ("horizon",) if is_init and is_shared_horizon and "horizon" in document else key
