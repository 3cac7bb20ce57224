"""The `offpolicy:` block, which makes an experiment a study over recorded experience."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rlverdict.common.errors import SettingError
from rlverdict.common.model import FrozenModel
from rlverdict.config.environment import Component

Objective = Literal["episodic", "excursions"]


class OffPolicySpec(FrozenModel):
    other_spellings = {"behavior": "behaviour", "objective": "objectives"}

    behaviour: tuple[float, ...] | Component | None = None
    """`uniform`, which is the default; a probability for each action; or the dotted name of a
    function from an observation to probabilities."""
    experience: str | None = None
    """A `.npy` file of your own, instead of recording."""
    excursion_starts: str | None = None
    """A `.npy` file of your own with the states from which excursions start."""
    objectives: tuple[Objective, ...] = Field(("episodic", "excursions"), min_length=1)
    """Score by rollouts from the ordinary start, or from states that the behaviour visits."""
    n_excursions: int = Field(50, ge=1)
    """Start states for each run; every stored policy gets one rollout from each."""
    excursion_spacing: int = Field(1000, ge=1)
    """One start state is drawn from each stretch of this many steps, in a stream of its own."""

    @field_validator("objectives", mode="before")
    @classmethod
    def _each_once(cls, names: Any) -> Any:
        listed = names if isinstance(names, list | tuple) else [names]
        folded = (str(name).strip().lower() for name in listed)
        return list(dict.fromkeys("excursions" if n == "excursion" else n for n in folded))

    @model_validator(mode="after")
    def _knows_where_excursions_start(self) -> Self:
        is_known = self.excursion_starts or self.behaviour is not None
        if self.experience and "excursions" in self.objectives and not is_known:
            raise SettingError(
                ("experience",),
                "excursions start where the behaviour policy goes. Add `excursion_starts` or "
                "`behaviour`, or write objectives: [episodic].",
            )
        return self
