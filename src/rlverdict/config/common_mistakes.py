"""Keys that newcomers often write, for which the nearest spelling would be the wrong advice."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

from rlverdict.common.errors import BUDGET_WORDS, SettingError

COMMON_MISTAKES = {
    **dict.fromkeys(
        ("seeds", "n_seeds", "num_seeds", "runs", "n_runs"),
        "The number of seeds is n_fit, as in n_fit: 10.",
    ),
    **dict.fromkeys(
        ("steps", "n_steps", "episodes", *BUDGET_WORDS),
        "Write budget: {steps: 50_000} or budget: {episodes: 500}.",
    ),
    **dict.fromkeys(("env", "env_id", "environment"), "Did you mean 'train_env'?"),
}
_MEANT_AS_INIT_KWARGS = ("params", "kwargs", "hyperparams", "hyperparameters", "settings")


def refuse_experiment_mistakes(values: Any) -> None:
    for key in values if isinstance(values, dict) else ():
        if cure := COMMON_MISTAKES.get(key):
            raise SettingError((key,), f"unknown key. {cure}")


def refuse_agent_mistakes(values: Any, known: Collection[str]) -> None:
    for key in _MEANT_AS_INIT_KWARGS:
        if isinstance(values, dict) and key in values:
            raise SettingError((key,), "unknown key. Did you mean 'init_kwargs'?")
    for key in _unlike_any(values, known):
        problem = f"unknown key. A hyperparameter goes in init_kwargs: {{{key}: …}}."
        raise SettingError((key,), problem)


def refuse_environment_mistakes(values: Any, known: Collection[str]) -> None:
    for key in _unlike_any(values, known):
        problem = f"unknown key. An argument of the environment goes in params: {{{key}: …}}."
        raise SettingError((key,), problem)


def _unlike_any(values: Any, known: Collection[str]) -> Iterable[str]:
    given = values if isinstance(values, dict) else ()
    keys = (str(key) for key in given if key not in BUDGET_WORDS)
    return (key for key in keys if key.isidentifier() and not get_close_matches(key, known))
