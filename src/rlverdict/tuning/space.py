"""An agent's search space: its `search:` block, or else its class's `sample_parameters`."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import BaseTrial, FixedTrial

from rlverdict.agents.base import Agent
from rlverdict.common.errors import SettingError
from rlverdict.experiment.running.building import constructor_parameters
from rlverdict.experiment.spec.tuning import Range
from rlverdict.experiment.store.fingerprint import to_json

_MOST_GRID_POINTS = 1_000_000


@dataclass(frozen=True)
class Space:
    agent_class: type[Agent]
    search: Mapping[str, Any]
    pinned: Mapping[str, Any]
    """Global values, which hold for every agent and so are not the search's to change."""

    def sample(self, trial: BaseTrial) -> dict[str, Any]:
        """Constructor arguments, with the values that the class derives from its suggestions."""
        if self.search:
            values = {name: self._suggest(trial, name) for name in self.search}
        else:
            values = self.agent_class.sample_parameters(trial)
        pinned = set(map(self._own_spelling, self.pinned))
        return {name: v for name, v in values.items() if self._own_spelling(name) not in pinned}

    def values_at(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return self.sample(FixedTrial(dict(params)))

    def laid_over(
        self, init_kwargs: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        replaced = set(map(self._own_spelling, values))
        kept = {k: v for k, v in init_kwargs.items() if self._own_spelling(k) not in replaced}
        return {**kept, **values}

    def random_trial(self, seed: int) -> tuple[optuna.Trial, dict[str, Any]]:
        trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()
        return trial, self.sample(trial)

    def grid(self, listed: Mapping[str, list[Any]] | None, seed: int) -> list[dict[str, Any]]:
        """Every combination, shuffled so that a search that ends early is not lopsided."""
        if listed is None:
            distributions = self.random_trial(seed)[0].distributions
            listed = {name: _all_values(name, d) for name, d in distributions.items()}
        if math.prod(map(len, listed.values())) > _MOST_GRID_POINTS:
            problem = f"the grid has over {_MOST_GRID_POINTS:,} points; use random or tpe."
            raise SettingError(("tuning", "sampler_method"), problem)
        points = [dict(zip(listed, v, strict=True)) for v in itertools.product(*listed.values())]
        return [points[index] for index in np.random.default_rng(seed).permutation(len(points))]

    def _suggest(self, trial: BaseTrial, name: str) -> Any:
        dimension = self.search[name]
        if not isinstance(dimension, Range):
            # Optuna stores plain values only, so a list such as [64, 64] goes by its text.
            labels = [_label(choice) for choice in dimension]
            return dimension[labels.index(trial.suggest_categorical(name, labels))]
        low, high, step, log = dimension.low, dimension.high, dimension.step, dimension.log
        if all(isinstance(n, int) for n in (low, high, step or 1)) and not self._is_float(name):
            return trial.suggest_int(name, int(low), int(high), step=int(step or 1), log=log)
        return trial.suggest_float(name, low, high, step=step, log=log)

    def _is_float(self, name: str) -> bool:
        field = self.agent_class.Settings.model_fields.get(self._own_spelling(name))
        parameter = constructor_parameters(self.agent_class)[0].get(name, field)
        if parameter is None:
            return False
        hint = parameter.annotation
        return isinstance(parameter.default, float) or float in (hint, *get_args(hint))

    def _own_spelling(self, name: str) -> str:
        return self.agent_class.Settings.other_spellings.get(name, name)


def _label(choice: Any) -> Any:
    is_plain = choice is None or isinstance(choice, str | int | float)
    return choice if is_plain else json.dumps(to_json(choice))


def _all_values(name: str, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    low, high, step = (getattr(distribution, part) for part in ("low", "high", "step"))
    if step is None:
        raise SettingError(
            ("tuning", "sampler_method"),
            f"a grid cannot cover '{name}', which is a continuous range. List its values under "
            "the agent's `search`, or in sampler_kwargs.search_space.",
        )
    count = min(round((high - low) / step), _MOST_GRID_POINTS) + 1
    return [min(round(low + index * step, 12), high) for index in range(count)]
