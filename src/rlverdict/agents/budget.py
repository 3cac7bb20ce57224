"""How much an agent may train."""

import math
import sys
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from rlverdict.common.model import FrozenModel


class Limit(NamedTuple):
    """A point in training, reached as soon as either total is."""

    steps: int = sys.maxsize
    episodes: int = sys.maxsize

    def or_sooner(self, other: "Limit") -> "Limit":
        return Limit(min(self.steps, other.steps), min(self.episodes, other.episodes))


class Budget(FrozenModel):
    """A number of environment steps or of episodes."""

    steps: int | None = Field(None, ge=1, le=sys.maxsize)
    """Environment steps, over all copies of the environment."""
    episodes: int | None = Field(None, ge=1, le=sys.maxsize)
    """Episodes, instead of steps."""

    @model_validator(mode="wrap")
    @classmethod
    def _has_one_unit(cls, values: Any, validate: Any) -> Self:
        budget = validate(values) if isinstance(values, dict | cls) else None
        if budget is None or (budget.steps is None) == (budget.episodes is None):
            raise ValueError("give one unit: {steps: 50_000} or {episodes: 500}.")
        return budget

    @property
    def unit(self) -> Literal["steps", "episodes"]:
        return "steps" if self.steps else "episodes"

    @property
    def amount(self) -> int:
        return self.steps or self.episodes or 0

    def limit(self, amount: int) -> Limit:
        """The point at which `amount` of this budget's unit is spent."""
        return Limit(**{self.unit: min(amount, self.amount)})

    def share(self, fraction: float) -> int:
        """⌈fraction · amount⌉, reading 0.07 as 7/100 rather than as the float just above it."""
        if not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction}.")
        return math.ceil(Fraction(fraction).limit_denominator(10**9) * self.amount)

    def __str__(self) -> str:
        return f"{self.amount:,} {self.unit}"
