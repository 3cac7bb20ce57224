"""Optuna's samplers and pruners, by the names that an experiment uses."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna import pruners, samplers

from rlverdict.common.arguments import checked_arguments
from rlverdict.common.errors import UserError, under_key
from rlverdict.config.tuning import TuningSpec
from rlverdict.store.runs import derive_seed


def make_sampler(spec: TuningSpec, seed: int) -> samplers.BaseSampler:
    """The sampler of one trial. A grid's points are queued, so its sampler only fills gaps."""
    cls, defaults = {
        "tpe": (samplers.TPESampler, {}),
        "random": (samplers.RandomSampler, {}),
        "grid": (samplers.RandomSampler, {}),
        "cmaes": (
            samplers.CmaEsSampler,
            {"warn_independent_sampling": False, "consider_pruned_trials": True},
        ),
    }[spec.sampler_method]
    given = dict(spec.sampler_kwargs)
    if spec.sampler_method == "grid":
        given.pop("search_space", None)
    if (own_seed := given.pop("seed", None)) is not None:
        # Used as it is, it would make every trial draw the same values.
        seed = derive_seed(seed, str(own_seed))
    return _built("sampler_kwargs", cls, {**defaults, "seed": seed}, given)


def make_pruner(spec: TuningSpec, last_step: int) -> pruners.BasePruner:
    cls, defaults = {
        "none": (pruners.NopPruner, {}),
        "median": (pruners.MedianPruner, {}),
        "halving": (pruners.SuccessiveHalvingPruner, {"min_resource": 1, "reduction_factor": 4}),
        "hyperband": (pruners.HyperbandPruner, {"max_resource": max(last_step, 1)}),
    }[spec.pruner_method]
    return _built("pruner_kwargs", cls, defaults, spec.pruner_kwargs)


def _built(key: str, cls: Any, defaults: Any, given: dict[str, Any]) -> Any:
    with under_key("tuning", key):
        arguments = {**defaults, **checked_arguments(cls, given)}
        try:
            return cls(**arguments)
        except (TypeError, ValueError) as error:
            raise UserError(str(error)) from None


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            # A step that does not divide its range stops short of the end, as documented.
            warnings.filterwarnings("ignore", "The distribution is specified by")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
