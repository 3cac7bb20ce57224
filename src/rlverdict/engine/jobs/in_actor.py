"""What an actor's process does with the copies of the environment that it is given."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import gymnasium as gym

from rlverdict.common.errors import UserError
from rlverdict.common.randomness import GlobalState, global_state, has_drawn_since
from rlverdict.engine.jobs.messages import Channel
from rlverdict.fast.distant_env import Call, sendable
from rlverdict.store.identity import Identity
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.recorder import Recorder, recording
from rlverdict.store.inputs.values import Project
from rlverdict.store.user_code import refuse_edited_code

DRAWS_GLOBALLY = (
    "the environment uses a global random generator, which actors cannot share. "
    "Have it draw from self.np_random, or remove n_actors."
)

_copies: dict[int, gym.Env] = {}
_untouched_generators: GlobalState = {}
_for_life = ExitStack()
_recorders: list[Recorder] = []


def adopt(
    copy: int,
    make: Callable[[], gym.Env],
    code: Identity,
    overrides: in_memory.Overrides,
    project: Project,
    channel: Channel,
) -> Any:
    try:
        if not _recorders:
            refuse_edited_code(code.dotted_names, code.modules)
            _recorders.append(_for_life.enter_context(recording(project, code)))
            _for_life.enter_context(in_memory.applied(overrides))
        _copies[copy] = make()
    except Exception as error:
        return sendable(error)
    _untouched_generators.update(global_state())
    return copy


def serve(calls: Mapping[int, Call], channel: Channel) -> tuple[dict[int, Any], list[str], Any]:
    answers = {}
    with warnings.catch_warnings(record=True) as caught:
        for copy, call in calls.items():
            try:
                answers[copy] = call(_copies[copy])
            except Exception as error:
                answers[copy] = sendable(error)
    if has_drawn_since(_untouched_generators):
        answers = dict.fromkeys(calls, UserError(DRAWS_GLOBALLY))
    said = [str(each.message) for each in caught if each.category is UserWarning]
    return answers, said, _recorders[0].inputs()


def close_all(channel: Channel) -> None:
    for env in _copies.values():
        with suppress(Exception):
            env.close()
