"""Which environments can be combined, and what a declared amount of score means in each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlverdict.common.errors import UserError
from rlverdict.stats.settings import SUITE, StatisticsSettings

References = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Scales:
    """The `(low, high)` references of the environments that have them."""

    references: References
    settings: StatisticsSettings
    is_metric: bool = False
    """A metric keeps its direction on the suite, where the main score's costs are turned."""

    @classmethod
    def of(
        cls,
        envs: Sequence[str],
        settings: StatisticsSettings,
        references: References | None,
        normalised: bool,
        is_metric: bool = False,
    ) -> "Scales":
        if normalised and references:
            raise UserError(
                "the scores are declared normalised, and references are given too. Keep one."
            )
        given = dict.fromkeys(envs, (0.0, 1.0)) if normalised else references or {}
        by_name = {str(env): pair for env, pair in given.items()}
        checked = {env: _checked(env, by_name[env]) for env in envs if env in by_name}
        scales = cls(checked, settings, is_metric)
        if scales.is_suite and SUITE in envs:
            raise UserError(
                f"an environment is named '{SUITE}', as are the rows that combine environments. "
                "Rename it."
            )
        return scales

    @cached_property
    def for_bootstrap(self) -> StatisticsSettings:
        """A metric's intervals take as few resamples as a band, or each would cost as much time
        as the main score does."""
        fewer = min(self.settings.n_resamples, self.settings.curve_resamples)
        return self.settings.model_copy(update={"n_resamples": fewer} if self.is_metric else {})

    @property
    def is_suite(self) -> bool:
        return len(self.references) > 1

    def combines(self, env: str) -> bool:
        """Whether `env` names the suite itself."""
        return self.is_suite and env == SUITE

    def sign(self, env: str) -> int:
        """-1 where a lower number is better."""
        is_turned = self._is_turned and self.combines(env)
        return -1 if self.settings.lower_is_better and not is_turned else 1

    def normalise(self, env: str, scores: np.ndarray) -> np.ndarray:
        low, high = self.references[env]
        return (high - scores if self._is_turned else scores - low) / (high - low)

    def gap(self, declared: float | Mapping[str, float] | None, env: str) -> float | None:
        """A `margin` or `min_gap` in the units of `env`."""
        amount = self._for_env(declared, env)
        if amount is None or not self._is_normalised(declared) or env == SUITE:
            return amount
        low, high = self.references[env]
        return amount * (high - low)

    def score(self, declared: float | Mapping[str, float] | None, env: str) -> float | None:
        """A floor or a threshold in the units of `env`."""
        score = self._for_env(declared, env)
        if score is None or not self._is_normalised(declared):
            return score
        return self._in_own_units(env, score)

    def bounds(self, env: str) -> tuple[float, float]:
        """The lowest and highest possible score of `env`, infinite where none is declared."""
        low, high = self._for_env(self.settings.bounds, env) or (None, None)
        ends = [-math.inf if low is None else low, math.inf if high is None else high]
        if self._is_normalised(self.settings.bounds) and env in self.references:
            ends = sorted(self._in_own_units(env, end) for end in ends)
        return ends[0], ends[1]

    @property
    def _is_turned(self) -> bool:
        return self.settings.lower_is_better and not self.is_metric

    def _is_normalised(self, declared: object) -> bool:
        return self.is_suite and not isinstance(declared, Mapping)

    def _for_env(self, declared: Any, env: str) -> Any:
        if isinstance(declared, Mapping):
            return declared.get(env)
        # A normalised amount means nothing in an environment without references.
        outside_suite = self.is_suite and env != SUITE and env not in self.references
        return None if outside_suite else declared

    def _in_own_units(self, env: str, normalised: float) -> float:
        low, high = self.references[env]
        rise = normalised * (high - low)
        return high - rise if self._is_turned else low + rise


def _checked(env: str, references: tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = map(float, references)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (math.isfinite(high - low) and high > low):
        raise UserError(
            f"the references of '{env}' should be two finite numbers with high above low, "
            f"but found {references}."
        )
    return low, high
