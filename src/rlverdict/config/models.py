"""The experiment, as frozen models."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, field_validator, model_validator

from rlverdict.agents.budget import Budget
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.model import FrozenModel
from rlverdict.common.numbers import unquote_numbers
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.common_mistakes import refuse_agent_mistakes, refuse_experiment_mistakes
from rlverdict.config.document import Section, located
from rlverdict.config.environment import Component, EnvSpec, Patterns, TaskSpec
from rlverdict.config.limits import refuse_excess
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.config.rlberry_names import our_name
from rlverdict.config.source import Source
from rlverdict.config.tuning import Dimension, TuningSpec
from rlverdict.stats.settings import StatisticsSettings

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
    """The short name of a built-in agent, or a dotted name. An agent that is named after a
    built-in needs none."""
    init_kwargs: dict[str, Any] = {}
    """Its settings: the arguments of the constructor."""
    fit_kwargs: dict[str, Any] = {}
    """Arguments of `advance` or `fit`."""
    policy_kwargs: dict[str, Any] = {}
    """Arguments of `policy` in evaluation, such as `deterministic`."""
    budget: Budget | None = None
    """This agent's own budget, which the report then states. `n_episodes` or `total_timesteps` in
    `init_kwargs` or `fit_kwargs` means the same."""
    train_env: EnvSpec | None = None
    """This agent's own view of the task, such as a discretised one; not in a suite."""
    eval_env: EnvSpec | None = None
    """Where this agent is scored; by default its own `train_env`, if it has one."""
    n_actors: int | None = Field(None, ge=0, le=1024)
    """This agent's own number of actors."""
    search: dict[str, Dimension] = {}
    """What to tune: a list of choices or a range for each setting. By default, the class's
    `sample_parameters`."""
    tune: bool = True
    """False leaves this agent out of tuning."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Every combination of these values becomes an agent; not together with `search`."""
    depends_on: Patterns = ()
    """Files, folders, globs or `$VARIABLE`s that it uses unseen, as a script of its own does."""

    @model_validator(mode="wrap")
    @classmethod
    def _has_no_common_mistake(cls, values: Any, validate: Any) -> Self:
        refuse_agent_mistakes(values, cls.model_fields)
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
        if re.search(r"\.py\b|[/\\]", name):
            cure = "For the class MyAgent in my_agent.py, write my_agent.MyAgent."
            raise ValueError(f"'{name}' names a file. {cure}")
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
    """Seconds of training between two checkpoints."""
    every_steps: int | None = Field(None, ge=1)
    """Steps between two checkpoints."""
    keep: int = Field(2, ge=1)
    """How many checkpoints each run keeps."""


class Experiment(FrozenModel):
    name: Name
    """The result's folder under `08_reporting/`; by default the file's stem."""
    description: str = ""
    """Shown in the report."""
    seed: int = Field(0, ge=0)
    """With the agent's name, the environment's name and the run's index, it fixes every random
    stream. Renaming an agent gives it new seeds."""
    n_fit: int | Literal["auto"] = 10
    """Runs for each agent and environment; `auto` adds batches until every pair is decided."""
    budget: Budget | None = None
    """The training of each run. Planners need none."""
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
    """The longest evaluation episode. By default the agent's horizon, else the environment's time
    limit; required if neither exists."""
    horizon: int | None = Field(None, ge=1)
    """The `horizon` of every agent that has none of its own: the step at which training episodes
    are cut."""
    train_env: TaskSpec | None = None
    """The environment to train on."""
    eval_env: EnvSpec | None = None
    """Where policies are scored; by default a fresh copy of `train_env`. Its spaces must have the
    same sizes."""
    envs: dict[Name, TaskSpec] = {}
    """A suite of environments by name, instead of `train_env`."""
    agents: dict[Name, AgentSpec] = Field(min_length=1)
    """The agents by name."""
    global_init_kwargs: dict[str, Any] = {}
    """Overrides every agent's `init_kwargs`, so every agent must take them."""
    global_fit_kwargs: dict[str, Any] = {}
    """Overrides every agent's `fit_kwargs`."""
    global_policy_kwargs: dict[str, Any] = {}
    """Overrides every agent's `policy_kwargs`."""
    tuning: TuningSpec | None = None
    """Search for the best settings of each agent first, on equal budgets."""
    offpolicy: OffPolicySpec | None = None
    """Makes this a study for the offpolicy pipeline, whose agents learn from recorded streams."""
    statistics: StatisticsSettings = StatisticsSettings()
    """How scores become verdicts."""
    published: tuple[Source, ...] = ()
    """Results made elsewhere, to be compared with the agents trained here."""
    checkpoint: CheckpointSpec = CheckpointSpec()
    """When training state is saved."""
    time_limit: float | None = Field(None, gt=0)
    """Seconds of training after which a run counts as failed."""
    retries: int = Field(2, ge=0)
    """How often a run whose worker died is started again."""
    n_actors: int = Field(0, ge=0, le=1024)
    """Processes that step the `n_envs` environments of each PPO or A2C run at the same time, for
    slow simulators. It never changes a score."""
    collectors: tuple[Component, ...] = ()
    """What writes a run's metrics as it trains, such as `tensorboard`."""
    callbacks: tuple[Component, ...] = ()
    """What runs between episodes, such as `early_stopping`."""
    depends_on: Patterns = ()
    """Files, folders, globs or `$VARIABLE`s on which every run depends."""
    ignore_inputs: Patterns = ()
    """Files, globs or `$VARIABLE`s that runs read, but whose changes should retrain nothing."""

    _file: Path | None = PrivateAttr(None)
    _document: Section = PrivateAttr(default_factory=Section)
    _folders: tuple[Path, ...] = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _has_no_common_mistake(cls, values: Any, validate: Any) -> Self:
        refuse_experiment_mistakes(values)
        return validate(values)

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

    def look_in(self, folders: tuple[Path, ...]) -> None:
        self._folders = folders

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
