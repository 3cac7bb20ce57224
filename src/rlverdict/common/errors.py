"""Errors that a user can fix, and that are therefore shown without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from rlverdict.common.installation import install_command

Key = tuple[str | int, ...]

BUDGET_WORDS = ("n_timesteps", "timesteps", "num_timesteps", "total_timesteps", "total_steps")
"""Other programs' names for the budget. The nearest of our keys, `n_steps`, is something else."""

_MOST_CHOICES_LISTED = 24


class UserError(ValueError):
    """Bad input. The message names the cause and the cure."""


class NotStarted(UserError):
    """A worker cannot do a run as it was planned, which says nothing about the run itself."""


class SettingError(UserError):
    """A bad value at `key`; whoever read the file can turn the key into a line number."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        dotted = ".".join(map(str, self.key))
        return f"{dotted}: {self.problem}" if dotted else self.problem


@contextmanager
def under_key(*key: str | int) -> Iterator[None]:
    """Place the user errors raised in the block under `key`."""
    try:
        yield
    except SettingError as error:
        raise SettingError((*key, *error.key), error.problem) from None
    except UserError as error:
        raise SettingError(key, str(error)) from None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice or, when none is near, a short list of all."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    if 0 < len(by_folded) <= _MOST_CHOICES_LISTED:
        return f"Choose from: {', '.join(sorted(by_folded.values()))}."
    return ""


def unknown_key(key: str, known: Iterable[str]) -> SettingError:
    if str(key).isdigit():
        hint = "Inside {…} a comma starts a new key: write 0.99 and 50_000, not 0,99 and 50,000."
    elif key in BUDGET_WORDS:
        hint = "This is the budget: write budget: {steps: 50_000}, beside `agents` or in an agent."
    else:
        hint = did_you_mean(str(key), known) or "Remove it."
    return SettingError((key,), f"unknown key. {hint}")


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra. Run: {install_command(extra)}")
