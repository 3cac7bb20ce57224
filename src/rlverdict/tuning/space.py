"""An agent's search space: its `search:` block, or else its class's `sample_parameters`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import BaseTrial, FixedTrial, FrozenTrial

from rlverdict.agents.base import Agent
from rlverdict.config.tuning import Range
from rlverdict.engine.building import constructor_parameters
from rlverdict.store.fingerprint import to_json
from rlverdict.tuning.methods import quiet_optuna

N_PROBES = 10
"""Random draws that stand for a space before it is searched."""


@dataclass(frozen=True)
class Space:
    agent_class: type[Agent]
    search: Mapping[str, Any]
    pinned: Mapping[str, Any]
    """Global values, which hold for every agent and so are not the search's to change."""

    def sample(self, trial: BaseTrial) -> dict[str, Any]:
        """Constructor arguments, with the values that the class derives from its suggestions."""
        asking: Any = _AnyChoices(trial)
        if self.search:
            values = {name: self._suggest(asking, name) for name in self.search}
        else:
            values = self.agent_class.sample_parameters(asking)
        if not isinstance(values, Mapping):
            raise TypeError(f"it must return a dict of arguments, not {type(values).__name__}")
        return {name: value for name, value in values.items() if not self.is_pinned(name)}

    def values_at(self, trial: FrozenTrial) -> dict[str, Any]:
        return self.sample(FixedTrial(trial.params, trial.number))

    def is_pinned(self, name: str) -> bool:
        return self._own_spelling(name) in map(self._own_spelling, self.pinned)

    def laid_over(
        self, init_kwargs: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        replaced = set(map(self._own_spelling, values))
        kept = {k: v for k, v in init_kwargs.items() if self._own_spelling(k) not in replaced}
        return {**kept, **values}

    def random_trial(self, seed: int) -> tuple[optuna.Trial, dict[str, Any]]:
        trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()
        return trial, self.sample(trial)

    def distributions(self) -> dict[str, BaseDistribution]:
        """What is suggested, over several draws because one suggestion may depend on another."""
        found: dict[str, BaseDistribution] = {}
        for seed in range(N_PROBES):
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            study.optimize(lambda trial: len(self.sample(trial)), n_trials=1, catch=Exception)
            found = study.trials[0].distributions | found
        return found

    @cached_property
    def tagged_choices(self) -> list[str]:
        """The labels of the choices that equal an earlier one of another type."""
        with quiet_optuna():
            choices = [getattr(each, "choices", ()) for each in self.distributions().values()]
        labels = (str(label) for own in choices for label in own)
        return [label for label in labels if label.endswith((" (int)", " (float)", " (bool)"))]

    def _suggest(self, trial: BaseTrial, name: str) -> Any:
        dimension = self.search[name]
        if not isinstance(dimension, Range):
            return trial.suggest_categorical(name, dimension)
        low, high, step, log = dimension.low, dimension.high, dimension.step, dimension.log
        if self._takes_whole_numbers(name, (low, high, step or 1)):
            return trial.suggest_int(name, int(low), int(high), step=int(step or 1), log=log)
        return trial.suggest_float(name, low, high, step=step, log=log)

    def _takes_whole_numbers(self, name: str, written: Sequence[float]) -> bool:
        """The agent's own type decides, since YAML reads 1 as an int and 1e3 as a float."""
        field = self.agent_class.Settings.model_fields.get(self._own_spelling(name))
        parameter = constructor_parameters(self.agent_class)[0].get(name, field)
        hints = [parameter.annotation, *get_args(parameter.annotation)] if parameter else []
        if parameter and (float in hints or isinstance(parameter.default, float)):
            return False
        if int in hints:
            return all(number % 1 == 0 for number in written)
        return all(isinstance(number, int) for number in written)

    def _own_spelling(self, name: str) -> str:
        return self.agent_class.Settings.other_spellings.get(name, name)


class _AnyChoices:
    """A trial whose choices may be anything. Optuna stores only plain values faithfully, so a
    choice such as (64, 64) goes by its text."""

    def __init__(self, trial: BaseTrial) -> None:
        self._trial = trial

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        by_label = labelled(choices)
        return by_label[self._trial.suggest_categorical(name, list(by_label))]


def labelled(choices: Sequence[Any]) -> dict[Any, Any]:
    """The distinct choices, by what a study stores for each."""
    by_label: dict[Any, Any] = {}
    for index, choice in enumerate(choices):
        label = label_of(choice)
        if label in by_label:
            earlier = by_label[label]
            if isinstance(label, str) and not (
                isinstance(choice, str) and isinstance(earlier, str)
            ):
                label = f"{label} #{index}"  # two objects of one class, or one and its text
            elif repr(label) != repr(label_of(earlier)):
                label = tagged(label)
        by_label.setdefault(label, choice)
    return by_label


def tagged(label: Any) -> str:
    """For a choice that Python and Optuna would take for an earlier one, as 1.0 for 1 or true."""
    return f"{label!r} ({type(label).__name__})"


def label_of(choice: Any) -> Any:
    """How a study stores a choice."""
    plain = to_json(choice)
    return json.dumps(plain) if isinstance(plain, list | dict) else plain
