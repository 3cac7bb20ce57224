"""An entry of the experiment's `agents`."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from rlverdict.agents.budget import Budget
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.model import FrozenModel
from rlverdict.config.built_ins import built_in_name, laid_over
from rlverdict.config.command import SCRIPT, Command
from rlverdict.config.common_mistakes import refuse_agent_mistakes
from rlverdict.config.document import KWARG_GROUPS
from rlverdict.config.environment import Component, EnvSpec, Patterns
from rlverdict.config.rlberry_names import our_name
from rlverdict.config.source import LogSettings
from rlverdict.config.tuning import Dimension

BUDGET_ARGUMENTS = ("n_episodes", "total_timesteps", "fit_budget")

_LONGEST_NAME = 200
_NOT_FOR_SCRIPTS = ("fit_kwargs", "policy_kwargs", "wrappers", "train_env", "eval_env", "zoo")


def _checked_name(name: str) -> str:
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise ValueError(f"a name needs 1 to {_LONGEST_NAME} characters.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError("a name cannot hold line breaks or control characters.")
    # Names seed the runs, and editors differ in how they store an accent.
    return unicodedata.normalize("NFC", name)


Name = Annotated[str, AfterValidator(_checked_name)]


class PerEnv(FrozenModel):
    """What differs for an agent on one environment."""

    init_kwargs: dict[str, Any] = {}
    """Laid over the agent's own."""
    fit_kwargs: dict[str, Any] = {}
    """Laid over the agent's own."""
    policy_kwargs: dict[str, Any] = {}
    """Laid over the agent's own."""
    budget: Budget | None = None
    """Replaces the agent's, the environment's and the experiment's."""
    wrappers: tuple[Component, ...] | None = None
    """Replaces the agent's own."""
    train_env: EnvSpec | None = None
    """The agent's own version of this environment."""
    eval_env: EnvSpec | None = None
    """Where the agent is scored for this environment."""
    n_actors: int | None = Field(None, ge=0, le=1024)
    """Replaces the agent's own."""
    command: Command | None = None
    """Replaces a script's own."""
    logs: LogSettings | None = None
    """Replaces a script's own."""


class AgentSpec(FrozenModel):
    agent_class: Any
    """The short name of a built-in agent, or a dotted name. An agent that is named after a
    built-in needs none, nor does a script."""
    command: Command | None = None
    """Makes this agent a script: a list of arguments, or text that is split as a shell would. It
    may hold `{env}`, `{seed}`, `{steps}`, `{episodes}`, `{out}` and each key of `init_kwargs`."""
    folder: Path | None = None
    """Where the paths in `command` start; by default the folder of the file that has it."""
    logs: LogSettings | None = None
    """Where the returns are among the files that the script writes."""
    zoo: Path | None = None
    """An RL Zoo hyperparameter file, whose entry for each environment lies beneath the settings
    here."""
    per_env: dict[Name, PerEnv] = {}
    """What differs on some environments, by their names."""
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
    """Where this agent trains, instead of the experiment's `train_env`. In a suite, put it in
    `per_env`."""
    eval_env: EnvSpec | None = None
    """Where this agent is scored, instead of where the others are."""
    wrappers: tuple[Component, ...] = ()
    """This agent's own, around those of each environment. Their rewards and episode ends reach
    no score."""
    same_task: bool = False
    """Its own `train_env` or `eval_env` is only another view of the others' task."""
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
        if is_script(values):
            values = {"agent_class": SCRIPT, **values}
        return validate(values)

    @field_validator("agent_class")
    @classmethod
    def _dotted_name(cls, name: Any) -> Any:
        if isinstance(name, type) or name == SCRIPT:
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

    @model_validator(mode="after")
    def _is_a_class_or_a_script(self) -> Self:
        has_command = self.agent_class == SCRIPT
        if has_command != bool(self.command):
            raise SettingError(("command",), "an agent has either `agent_class` or `command`.")
        owners: dict[tuple[str, ...], Any] = {("per_env", k): v for k, v in self.per_env.items()}
        owners[()] = self
        for place, owner in owners.items():
            for key in _NOT_FOR_SCRIPTS if has_command else ("command", "logs", "folder"):
                if getattr(owner, key, None):
                    whose = "a script does not take" if has_command else "only a script takes"
                    raise SettingError((*place, key), f"{whose} this. Remove it.")
        return self

    def on(self, env: str) -> "AgentSpec":
        """With its `per_env` entry for that environment applied."""
        own = self.per_env.get(env)
        if own is None:
            return self
        changes = {key: value for key, value in own if value is not None}
        for key in KWARG_GROUPS:
            shared = getattr(self, key)
            if own.budget or (own.init_kwargs | own.fit_kwargs).keys() & BUDGET_ARGUMENTS:
                shared = {k: v for k, v in shared.items() if k not in BUDGET_ARGUMENTS}
                changes["budget"] = own.budget
            changes[key] = laid_over(self.agent_class, shared, changes[key])
        return self.model_copy(update=changes)


def is_script(agent: Any) -> bool:
    return bool(agent.get("command") if isinstance(agent, dict) else getattr(agent, "command", 0))
