"""From an agent's own view of a task to the environments where it trains and is scored.

Every agent is scored on the experiment's environment. Its own wrappers go along, so that it sees
what it trained on, but their rewards and episode ends do not count.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym

from rlverdict.config.environment import Component, EnvSpec
from rlverdict.envs import roles

# Arguments that change what is shown, and not what is played.
_PARAMS_OF_THE_VIEW = ("array_observation", "obs_type", "render_mode", "disable_env_checker")
_TIME_LIMIT = "max_episode_steps"


def training_env(shared: EnvSpec, own: EnvSpec | None, wrappers: Sequence[Component]) -> EnvSpec:
    """`own` and `wrappers` are the agent's `train_env` and `wrappers`."""
    return _with((own or shared), [*(own or shared).wrappers, *_as_own(wrappers)])


def seen_by_agent(trained: EnvSpec, shared: EnvSpec, target: EnvSpec) -> tuple[EnvSpec, EnvSpec]:
    """`trained` with the roles of its own wrappers, and `target` as that agent must see it."""
    marked = _as_own(trained.wrappers, shared)
    # Of the wrappers that it goes without, only those that pay or end episodes are put back.
    left_out = _without(shared.wrappers, trained.wrappers)
    if target.wrappers == shared.wrappers:
        wrappers = [*filter(_only_defines_the_task, left_out), *marked]
    else:
        views = [wrapper for wrapper in left_out if not _only_defines_the_task(wrapper)]
        added = _without(target.wrappers, shared.wrappers)
        own = _without(_without(marked, shared.wrappers), added)
        wrappers = [*_without(target.wrappers, views), *own]
    params = target.params
    if is_same_class(trained, target):
        view = {k: v for k, v in trained.params.items() if k in _PARAMS_OF_THE_VIEW}
        params = {k: v for k, v in params.items() if k not in _PARAMS_OF_THE_VIEW} | view
    return _with(trained, marked), _with(target.model_copy(update={"params": params}), wrappers)


def with_own_roles(env: EnvSpec, shared: EnvSpec, wrappers: Sequence[Component]) -> EnvSpec:
    """An agent's own `eval_env`, with its `wrappers`. A time limit there counts."""
    marked = [w if _limit_of(w) else _as_own([w], shared)[0] for w in env.wrappers]
    return _with(env, [*marked, *_as_own(wrappers)])


def is_only_an_id(env: EnvSpec) -> bool:
    """Whether its id says all that defines it."""
    has_params = env.params.keys() - set(_PARAMS_OF_THE_VIEW)
    return not (has_params or any(map(_may_define_the_task, env.wrappers)))


def is_same_class(one: EnvSpec, other: EnvSpec) -> bool:
    return (one.id, one.constructor) == (other.id, other.constructor)


def is_a_view_of(own: EnvSpec, shared: EnvSpec) -> bool:
    """Whether they differ only in their wrappers, their time limits and what they show."""
    ignored = (*_PARAMS_OF_THE_VIEW, _TIME_LIMIT)
    one, other = ({k: v for k, v in e.params.items() if k not in ignored} for e in (own, shared))
    try:
        return is_same_class(own, shared) and one == other
    except ValueError:  # arrays
        return False


def own_time_limit(trained: EnvSpec, shared: EnvSpec) -> int | None:
    """Like a `horizon`, it cuts one agent's training episodes."""
    limits = [_limit_of(w) for w in trained.wrappers if w.role == "training"]
    if trained.params.get(_TIME_LIMIT) != shared.params.get(_TIME_LIMIT):
        limits.append(trained.params.get(_TIME_LIMIT))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def definition(env: EnvSpec) -> list[Any]:
    """What makes it the task that it is: equal for two views of one task."""
    if env.constructor is copy.deepcopy:
        instance = env.params["x"]
        layers = roles.sorted_out(instance)
        own = (each.wrapper for each in layers if not each.is_for_training)
        deciding = [w for w in own if not roles.keeps_the_task(type(w))]
        base = [instance.unwrapped, [(type(w), roles.arguments_of(w)) for w in deciding]]
    else:
        params = sorted((k, v) for k, v in env.params.items() if k not in _PARAMS_OF_THE_VIEW)
        base = [env.id, env.constructor, params]
    return [base, [(w.resolved(), w.params) for w in env.wrappers if _may_define_the_task(w)]]


def _with(env: EnvSpec, wrappers: Iterable[Component]) -> EnvSpec:
    return env.model_copy(update={"wrappers": tuple(wrappers)})


def _without(wrappers: Iterable[Component], others: Iterable[Component]) -> list[Component]:
    """Each of `others` takes away the first that is like it."""
    kept = list(wrappers)
    for other in others:
        if other.call in (calls := [wrapper.call for wrapper in kept]):
            del kept[calls.index(other.call)]
    return kept


def _as_own(wrappers: Iterable[Component], shared: EnvSpec | None = None) -> list[Component]:
    """A wrapper that cannot touch a score gets no role, so that the keys of its runs stay."""
    unmatched, marked = list(shared.wrappers if shared else ()), []
    for wrapper in wrappers:
        twin = next((each for each in unmatched if each.call == wrapper.call), None)
        unmatched = _without(unmatched, [wrapper])
        role = wrapper.role or (twin.role if twin else _role_of_own(wrapper))
        marked.append(wrapper.model_copy(update={"role": role}))
    return marked


def _role_of_own(wrapper: Component) -> str | None:
    is_settled = roles.declared_role(wrapper.resolved()) or not _may_define_the_task(wrapper)
    return None if is_settled else "training"


def _may_define_the_task(wrapper: Component) -> bool:
    cls = wrapper.resolved()
    if role := wrapper.role or roles.declared_role(cls):
        return role == "task" and not (isinstance(cls, type) and roles.keeps_the_task(cls))
    return not (isinstance(cls, type) and (roles.keeps_the_task(cls) or roles.only_helps(cls)))


def _only_defines_the_task(wrapper: Component) -> bool:
    cls = wrapper.resolved()
    is_plain = isinstance(cls, type) and roles.only_changes(cls, gym.RewardWrapper)
    return _may_define_the_task(wrapper) and (is_plain or cls is gym.wrappers.TimeLimit)


def _limit_of(wrapper: Component) -> Any:
    return wrapper.resolved() is gym.wrappers.TimeLimit and wrapper.params.get(_TIME_LIMIT)
