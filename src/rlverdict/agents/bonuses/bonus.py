"""From an estimator of uncertainty to a bonus."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from pydantic import Field

from rlverdict.agents.base import AgentSettings
from rlverdict.agents.history import Diverged
from rlverdict.agents.registry import RLBERRY_PACKAGES
from rlverdict.agents.training_env import Transition
from rlverdict.common.arguments import checked_arguments, parameters_of
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import UserError, did_you_mean, under_key
from rlverdict.common.model import FrozenModel

_CLASS_NAMES = {
    "discrete_counter": "DiscreteCounter",
    "online_discretization_counter": "OnlineDiscretizationCounter",
    "rnd": "RandomNetworkDistillation",
}


class BonusSettings(AgentSettings):
    use_bonus: bool = False
    """Add an exploration bonus to the rewards that are learnt from."""
    uncertainty_estimator_kwargs: dict[str, Any] = Field({})
    """Which bonus, and how large."""


class BonusRecipe(FrozenModel):
    uncertainty_estimator_fn: Callable[..., Any] | str = "discrete_counter"
    """A built-in estimator's name, or what makes one from (observation_space, action_space)."""
    uncertainty_estimator_kwargs: dict[str, Any] = Field({})
    """The estimator's settings."""
    bonus_scale_factor: float = Field(1.0, ge=0)
    """Multiplies the estimator's measure."""
    bonus_max: float = Field(math.inf, ge=0, allow_inf_nan=True)
    """The largest bonus of a step."""


class Estimator(Protocol):
    """It may also have `statistics()`, which returns scalars to log by name."""

    def update(self, state: Any, action: Any, next_state: Any, reward: float) -> None: ...
    def measure(self, state: Any, action: Any) -> float: ...


class Bonus:
    def __init__(self, estimator: Estimator, scale: float, most: float) -> None:
        self.estimator, self.scale, self.most = estimator, scale, most
        self._total, self._count = 0.0, 0

    def bonus(self, transition: Transition) -> float:
        """Show the step to the estimator, then return clip(scale·measure(s, a), 0, most)."""
        state, action = transition.observation, transition.action
        self.estimator.update(state, action, transition.next_observation, transition.reward)
        measure = float(self.estimator.measure(state, action))
        bonus = min(max(self.scale * measure, 0.0), self.most)
        if not math.isfinite(bonus):
            raise Diverged(f"the exploration bonus is {bonus}")
        self._total, self._count = self._total + bonus, self._count + 1
        return bonus

    def statistics(self) -> dict[str, float]:
        """The estimator's own, and the mean bonus since the last call."""
        statistics = dict(getattr(self.estimator, "statistics", dict)())
        if self._count:
            statistics["exploration_bonus"] = self._total / self._count
        self._total, self._count = 0.0, 0
        return statistics


def make_bonus(settings: BonusSettings, env: gym.Env, rng: np.random.Generator) -> Bonus | None:
    """None without `use_bonus`. An estimator that takes `rng` is given a stream of its own."""
    with under_key("uncertainty_estimator_kwargs"):
        recipe = BonusRecipe.parse(settings.uncertainty_estimator_kwargs)
        if not settings.use_bonus:
            return None
        with under_key("uncertainty_estimator_fn"):
            make = _estimator_class(recipe.uncertainty_estimator_fn)
        kwargs = dict(recipe.uncertainty_estimator_kwargs)
        if "rng" in parameters_of(make)[0]:
            kwargs["rng"] = rng.spawn(1)[0]
        with under_key("uncertainty_estimator_kwargs"):
            kwargs = checked_arguments(make, kwargs, skip=2)
            estimator = make(env.observation_space, env.action_space, **kwargs)
        if not (hasattr(estimator, "update") and hasattr(estimator, "measure")):
            raise UserError(
                f"{type(estimator).__name__} needs the methods "
                "update(state, action, next_state, reward) and measure(state, action)."
            )
    return Bonus(estimator, recipe.bonus_scale_factor, recipe.bonus_max)


def _estimator_class(name: Any) -> Callable[..., Any]:
    if isinstance(name, str) and (name.isidentifier() or name.startswith(RLBERRY_PACKAGES)):
        return _built_in(name)
    make = import_dotted(name)
    if not callable(make):
        raise UserError(f"'{name}' should be a class or a function.")
    return make


def _built_in(name: str) -> Callable[..., Any]:
    """By its short name or its class's, which is also rlberry's. The imports are statements
    because a run's key follows those, and late because one of them loads Numba."""
    last = name.rpartition(".")[2]
    match _CLASS_NAMES.get(last.lower(), last):
        case "DiscreteCounter":
            from rlverdict.agents.bonuses.counters import DiscreteCounter

            return DiscreteCounter
        case "OnlineDiscretizationCounter":
            from rlverdict.agents.bonuses.online_counter import OnlineDiscretizationCounter

            return OnlineDiscretizationCounter
        case "RandomNetworkDistillation":
            from rlverdict.agents.bonuses.rnd import RandomNetworkDistillation

            return RandomNetworkDistillation
    raise UserError(f"there is no estimator '{last}'. {did_you_mean(last, _CLASS_NAMES)}")
