"""The `tuning:` block and an agent's `search:` space."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rlverdict.common.errors import SettingError
from rlverdict.common.model import FrozenModel
from rlverdict.config.environment import EnvSpec

OTHER_METHOD_NAMES = {"optuna_default": "tpe", "cma-es": "cmaes", "cma_es": "cmaes"}


class Range(FrozenModel):
    """Numbers from `low` to `high`: whole ones if the agent takes an `int`, or if it declares no
    type and both ends are whole."""

    low: int | float
    """The least value."""
    high: int | float
    """The greatest value."""
    log: bool = False
    """Draw on a logarithmic scale."""
    step: int | float | None = Field(None, gt=0)
    """Only `low`, `low + step` and so on; not together with `log`."""

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        for end in ("low", "high"):
            if not math.isfinite(getattr(self, end)):
                raise SettingError((end,), "must be a finite number.")
        if self.high < self.low:
            raise SettingError(("high",), f"must be at least low ({self.low}).")
        if self.log and self.low <= 0:
            raise SettingError(("low",), "must be above 0 when log is true.")
        if self.log and self.step is not None:
            raise SettingError(("step",), "cannot be combined with log; remove one.")
        return self


def _range_or_choices(value: Any) -> Any:
    if isinstance(value, dict | Range):
        return Range.parse(value)
    if isinstance(value, list | tuple) and value:
        return list(value)
    raise ValueError("give a list of choices, or a range such as {low: 1e-5, high: 1, log: true}.")


Dimension = Annotated[Any, BeforeValidator(_range_or_choices)]


class TuningSpec(FrozenModel):
    n_trials: int = Field(20, ge=1)
    """Configurations tried for each agent."""
    searches: int = Field(1, ge=1, le=1_000)
    """Independent searches for each agent. Final run i uses search i mod `searches`, and with
    several, the search is the unit of every test. Five can name a winner."""
    per_env: bool = False
    """Tune each task of a suite apart, instead of choosing one configuration for all."""
    timeout: float | None = Field(None, gt=0)
    """No batch starts once the search has lasted this many seconds, over all its commands.
    Finalists are still rerun. The number of trials then depends on the machine."""
    n_fit: int = Field(2, ge=1)
    """Seeds for each trial."""
    n_sim: int = Field(10, ge=1)
    """Evaluation episodes for each of those seeds."""
    sampler_method: Literal["tpe", "random", "grid", "cmaes"] = "tpe"
    """How configurations are proposed."""
    sampler_kwargs: dict[str, Any] = {}
    """Arguments of Optuna's sampler."""
    pruner_method: Literal["halving", "median", "hyperband", "none"] = "halving"
    """How poor trials are stopped early."""
    pruner_kwargs: dict[str, Any] = {}
    """Arguments of Optuna's pruner."""
    partial_fit_fraction: float = Field(0.25, ge=0.001, le=1)
    """The share of the budget between a trial's intermediate scores."""
    batch_size: int = Field(4, ge=1)
    """Trials in flight for each agent. It changes the search, which `n_jobs` never does. Raise it
    to fill many cores."""
    n_finalists: int = Field(3, ge=1)
    """How many of the best trials are rerun before one is chosen."""
    n_confirm: int = Field(3, ge=0)
    """Further seeds for each finalist; with 0 the best trial is taken as it is."""
    evaluation_function: Any = None
    """A score of your own: the dotted name of `f(agents, env, **kwargs)`. Higher is better."""
    evaluation_function_kwargs: dict[str, Any] = {}
    """Further arguments of `evaluation_function`."""
    eval_env: EnvSpec | None = None
    """Where trials are scored; by default the training environment, so that a held-out
    `eval_env` stays unseen."""
    eval_horizon: int | None = Field(None, ge=1)
    """The longest evaluation episode of a trial; by default the experiment's."""

    @field_validator("sampler_method", "pruner_method", mode="before")
    @classmethod
    def _other_names(cls, name: Any) -> Any:
        return OTHER_METHOD_NAMES.get(str(name).lower(), str(name).lower())
