"""From the `collectors:` and `callbacks:` of an experiment to objects that watch a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from rlverdict.agents.base import Agent
from rlverdict.collectors.base import Collector
from rlverdict.collectors.built_in import COLLECTORS
from rlverdict.collectors.callbacks import CALLBACKS, Callback, TimeCallback
from rlverdict.common.arguments import Parameters, match_arguments, parameters_of
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.common.names import folder_name
from rlverdict.config.environment import Component, short_name
from rlverdict.store.fingerprint import Fingerprint, digest

METRICS = "metrics"
_BUILT_IN: dict[str, Mapping[str, type]] = {"collectors": COLLECTORS, "callbacks": CALLBACKS}
_PLACE = ("directory", "n_actions", "first_episode")


def resolved(components: Iterable[Component], kind: str) -> tuple[Component, ...]:
    """The same components with the names of built-ins in lower case; unknown ones are refused."""
    checked = []
    for index, component in enumerate(components):
        name = component.constructor
        if isinstance(name, str) and "." not in name:
            if name.lower() not in _BUILT_IN[kind]:
                hint = did_you_mean(name, _BUILT_IN[kind])
                raise SettingError((kind, index), f"unknown {kind[:-1]} '{name}'. {hint}")
            component = component.model_copy(update={"constructor": name.lower()})
        checked.append(component)
    return tuple(checked)


def can_stop_training(callback: Component) -> bool:
    """Such a callback is part of a run's key. A user's might, so it counts."""
    return callback.constructor not in CALLBACKS.keys() - {"early_stopping"}


def build_collectors(
    components: Iterable[Component], folder: Path, agent: Agent
) -> list[Collector]:
    actions = agent.env.action_space
    n_actions = int(actions.n) if isinstance(actions, Discrete) and actions.start == 0 else None
    collectors = []
    for index, (name, component) in enumerate(_named(components).items()):
        directory = folder / METRICS / folder_name(name)
        directory.mkdir(parents=True, exist_ok=True)
        with under_key("collectors", index):
            cls, arguments = _checked(component, COLLECTORS, Collector)
            collectors.append(cls(directory, n_actions, agent.history.episodes, **arguments))
    return collectors


def build_callbacks(components: Iterable[Component]) -> dict[str, Callback]:
    """By a name that tells a checkpoint's callbacks from new or edited ones. The timer is first."""
    callbacks = {}
    for index, (name, component) in enumerate(_named(components).items()):
        with under_key("callbacks", index):
            cls, arguments = _checked(component, CALLBACKS, Callback)
            callbacks[f"{name} {digest(Fingerprint().of(component))}"] = cls(**arguments)
    return dict(sorted(callbacks.items(), key=lambda item: not isinstance(item[1], TimeCallback)))


def _named(components: Iterable[Component]) -> dict[str, Component]:
    uses: Counter[str] = Counter()
    named = {}
    for component in components:
        name = short_name(component.constructor)
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name}-{uses[name]}"] = component
    return named


def _checked(component: Component, built_in: Mapping[str, type], base: type) -> tuple[Any, Any]:
    cls = built_in.get(component.constructor) or import_dotted(component.constructor)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UserError(f"{short_name(cls)} must extend rlverdict.collectors.{base.__name__}.")
    parameters: Parameters = {}
    for ancestor in (c for c in cls.__mro__[:-1] if "__init__" in vars(c)):
        own, takes_any = parameters_of(vars(ancestor)["__init__"], skip=1)
        by_position = [n for n, p in own.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        supplied = by_position[: len(_PLACE)] if base is Collector else []
        parameters = {name: p for name, p in own.items() if name not in supplied} | parameters
        if not takes_any:
            break
    return cls, match_arguments(parameters, component.params)
