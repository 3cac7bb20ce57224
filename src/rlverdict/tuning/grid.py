"""The points of a grid search."""

import math
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from rlverdict.common.errors import SettingError
from rlverdict.config.tuning import TuningSpec
from rlverdict.tuning.space import Space, label_of, tagged

SEARCH_SPACE_KEY = ("tuning", "sampler_kwargs", "search_space")

_MOST_POINTS = 1_000_000


def grid_points(space: Space, spec: TuningSpec, seed: int) -> list[dict[str, Any]]:
    """Up to `n_trials` combinations, shuffled so that a search that ends early is not lopsided."""
    listed = listed_values(spec)
    axes = {
        name: _within(name, listed[name], allowed) if name in listed else _all_values(name, allowed)
        for name, allowed in space.distributions().items()
        if not space.is_pinned(name)
    }
    shape = [len(values) for values in axes.values()]
    if math.prod(shape) > _MOST_POINTS:
        problem = f"the grid has over {_MOST_POINTS:,} points; use random or tpe."
        raise SettingError(("tuning", "sampler_method"), problem)
    order = np.random.default_rng(seed).permutation(math.prod(shape))[: spec.n_trials]
    return [
        {name: axes[name][i] for name, i in zip(axes, np.unravel_index(point, shape), strict=True)}
        for point in order
    ]


def listed_values(spec: TuningSpec) -> dict[str, list[Any]]:
    """The `search_space` that all agents share; each uses the names that it suggests."""
    listed = spec.sampler_kwargs.get("search_space") or {}
    try:
        if all(len(values) and not isinstance(values, str | dict) for values in listed.values()):
            return {name: list(map(label_of, values)) for name, values in listed.items()}
    except (AttributeError, TypeError):
        pass
    raise SettingError(SEARCH_SPACE_KEY, "give a list for each name: {gamma: [0.9, 0.99]}.")


def _within(name: str, values: list[Any], allowed: BaseDistribution) -> list[Any]:
    choices = getattr(allowed, "choices", ())
    values = list(dict.fromkeys(tagged(v) if tagged(v) in choices else v for v in values))
    for value in values:
        try:
            optuna.trial.create_trial(params={name: value}, distributions={name: allowed}, value=0)
        except ValueError:
            problem = f"{value!r} is outside {allowed}. List it under the agent's `search` instead."
            raise SettingError((*SEARCH_SPACE_KEY, name), problem) from None
    return values


def _all_values(name: str, allowed: BaseDistribution) -> list[Any]:
    if isinstance(allowed, CategoricalDistribution):
        return list(allowed.choices)
    low, high, step = (getattr(allowed, part) for part in ("low", "high", "step"))
    if low == high:
        return [low]
    if step is None:
        raise SettingError(
            ("tuning", "sampler_method"),
            f"a grid cannot cover '{name}', which is a continuous range. List its values under "
            "the agent's `search`, or in sampler_kwargs.search_space.",
        )
    count = min(round((high - low) / step), _MOST_POINTS) + 1
    return [min(round(low + index * step, 12), high) for index in range(count)]
