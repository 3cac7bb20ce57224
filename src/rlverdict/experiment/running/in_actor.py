"""What an actor's process does with the copies of the environment that it is given."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym

from rlverdict.agents.distant_env import Call, sendable
from rlverdict.common.errors import UserError
from rlverdict.experiment.running.messages import Channel
from rlverdict.experiment.running.randomness import GlobalState, global_state, has_drawn_since
from rlverdict.experiment.user_code import refuse_edited_code

DRAWS_GLOBALLY = (
    "the environment uses a global random generator, which actors cannot share. "
    "Have it draw from self.np_random, or remove n_actors."
)

_copies: dict[int, gym.Env] = {}
_untouched_generators: GlobalState = {}


def adopt(
    copy: int,
    make: Callable[[], gym.Env],
    dotted_names: frozenset[str],
    digests: Mapping[str, str],
    channel: Channel,
) -> Any:
    try:
        refuse_edited_code(dotted_names, digests)
        _copies[copy] = make()
    except Exception as error:
        return sendable(error)
    _untouched_generators.update(global_state())
    return copy


def serve(calls: Mapping[int, Call], channel: Channel) -> tuple[dict[int, Any], list[str]]:
    answers = {}
    with warnings.catch_warnings(record=True) as caught:
        for copy, call in calls.items():
            try:
                answers[copy] = call(_copies[copy])
            except Exception as error:
                answers[copy] = sendable(error)
    if has_drawn_since(_untouched_generators):
        answers = dict.fromkeys(calls, UserError(DRAWS_GLOBALLY))
    return answers, [str(each.message) for each in caught if each.category is UserWarning]


def close_all(channel: Channel) -> None:
    for env in _copies.values():
        with suppress(Exception):
            env.close()
