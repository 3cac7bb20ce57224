"""The experiment, as frozen models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from rlverdict.agents.budget import Budget
from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.model import FrozenModel
from rlverdict.common.numbers import unquote_numbers
from rlverdict.config.agent import AgentSpec, Name, is_script
from rlverdict.config.common_mistakes import refuse_experiment_mistakes
from rlverdict.config.document import Section, located
from rlverdict.config.environment import Component, EnvSpec, Patterns, TaskSpec, is_for_scripts
from rlverdict.config.limits import refuse_excess
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.config.source import Source
from rlverdict.config.tuning import TuningSpec
from rlverdict.stats.settings import StatisticsSettings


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
    eval_envs: dict[Name, EnvSpec] = {}
    """Instead of `eval_env`, several variants of the task by name. The same policies are scored on
    each, in a row of its own."""
    returns: Literal["training", "evaluation"] | None = None
    """Which returns make every agent's score. By default an agent is evaluated, and a script is
    scored by its evaluations if it logs any."""
    last_episodes: int | None = Field(None, ge=1)
    """How many final training episodes make a score; by default a tenth, and at most 100."""
    envs: dict[Name, TaskSpec] = {}
    """A suite of environments by name, instead of `train_env`."""
    suite: str | None = None
    """A standard suite with its standard protocol: `classic_control`, `mujoco`, `minatar` or
    `atari100k`. The file's own keys override any part of it."""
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
        agents = values.get("agents") if isinstance(values, dict) else None
        only_scripts = isinstance(agents, dict) and all(map(is_script, agents.values()))
        before = is_for_scripts.set(only_scripts)
        try:
            return validate(values)
        finally:
            is_for_scripts.reset(before)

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
                    problem = "cannot have its own env in a suite. Use `wrappers` or `per_env`."
                    raise SettingError(("agents", name), problem)
        if "suite" in self.tasks:
            raise SettingError(("envs", "suite"), "tables use this name for the whole; rename it.")
        return self

    @model_validator(mode="after")
    def _has_sound_variants(self) -> Self:
        if self.eval_envs and (self.eval_env or len(self.envs) > 1):
            cure = "remove `eval_env`" if self.eval_env else "put it in each entry of `envs`"
            raise SettingError(("eval_envs",), f"it cannot stand here as it is; {cure}.")
        for name, task in self.training_tasks.items():
            if not (task.eval_envs or self.eval_envs):
                continue
            key = ("eval_envs",) if self.eval_envs else (*self.key_of(name), "eval_envs")
            if task.normalise or task.eval_env or self.offpolicy:
                problem = (
                    "does not go with this task's `normalise` or `eval_env`, or with `offpolicy`."
                )
                raise SettingError(key, f"{problem} Remove one.")
            if self.returns == "training":
                problem = "`returns: training` takes every score from where the agent trained."
                raise SettingError(key, f"{problem} Remove one of the two.")
            for agent, spec in self.agents.items():
                if spec.command or spec.on(name).eval_env:
                    why = "is a script, which scores itself" if spec.command else "has an eval_env"
                    raise SettingError(key, f"'{agent}' cannot be scored on these: it {why}.")
        return self

    @model_validator(mode="after")
    def _names_its_own_envs(self) -> Self:
        for agent, spec in self.agents.items():
            for name in spec.per_env.keys() - self.training_tasks.keys():
                hint = did_you_mean(name, self.training_tasks)
                raise SettingError(
                    ("agents", agent, "per_env", name), f"no such environment. {hint}"
                )
        return self

    @model_validator(mode="after")
    def _has_curves_to_average(self) -> Self:
        kinds = [s.logs and s.logs.returns for s in self.agents.values() if s.command]
        has_curves = all((kind or self.returns) == "evaluation" for kind in kinds)
        if self.statistics.score == "curve_average" and (
            self.returns == "training" or not has_curves
        ):
            problem = "averages evaluations, so with scripts it needs `returns: evaluation`."
            raise SettingError(("statistics", "score"), problem)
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
    def training_tasks(self) -> dict[str, TaskSpec]:
        return {self.train_env.label: self.train_env} if self.train_env else self.envs

    @property
    def variants(self) -> dict[str, tuple[str, EnvSpec]]:
        """For each entry of an `eval_envs`, by the name of its row: the task, and the entry."""
        return {
            name if self.train_env or self.eval_envs else f"{task}/{name}": (task, variant)
            for task, spec in self.training_tasks.items()
            for name, variant in (spec.eval_envs or self.eval_envs).items()
        }

    @property
    def tasks(self) -> dict[str, TaskSpec]:
        """One for each row of the results."""
        rows, variants = dict[str, TaskSpec](), self.variants.items()
        for name, task in self.training_tasks.items():
            own = {row: env for row, (of, env) in variants if of == name}
            rows |= {r: task.model_copy(update={"eval_env": e}) for r, e in own.items()} or {
                name: task
            }
        return rows

    def key_of(self, task: str) -> tuple[str, ...]:
        return ("train_env",) if self.train_env else ("envs", task)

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
