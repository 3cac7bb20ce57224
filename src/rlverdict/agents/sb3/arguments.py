"""From what a file can say to the objects that Stable-Baselines3's constructors take."""

import copy
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, get_args, get_origin

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
)
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule

from rlverdict.common.arguments import (
    Parameters,
    checked_arguments,
    match_arguments,
    parameters_of,
)
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key

_SUPPLIED = ("env", "seed", "tensorboard_log", "_init_setup_model")
_SUPPLIED_TO_POLICY = ("observation_space", "action_space", "lr_schedule")
_SCHEDULE = "_schedule"
_SMALLEST_CNN_SIDE = 36
_NOISES = {"normal": NormalActionNoise, "ornstein_uhlenbeck": OrnsteinUhlenbeckActionNoise}


def parameters_of_algorithm(algorithm: type[BaseAlgorithm]) -> Parameters:
    """What `init_kwargs` may hold, with `<name>_schedule` for each number that can follow one."""
    parameters = {"policy": Parameter("policy", Parameter.KEYWORD_ONLY, default=None)}
    for name, parameter in _inherited_parameters(algorithm).items():
        if name in (*_SUPPLIED, "policy"):
            continue
        kinds = {get_origin(member) or member for member in get_args(parameter.annotation)}
        if {float, Callable} <= kinds:
            parameters[name] = parameter.replace(annotation=float)
            schedule = Parameter(name + _SCHEDULE, Parameter.KEYWORD_ONLY, default="constant")
            parameters[schedule.name] = schedule
        else:
            parameters[name] = parameter.replace(default="cpu") if name == "device" else parameter
    return parameters


def algorithm_arguments(
    algorithm: type[BaseAlgorithm], given: Mapping[str, Any], observation_space: gym.Space
) -> dict[str, Any]:
    """Everything for the constructor but `env` and `seed`."""
    parameters, own_names = parameters_of_algorithm(algorithm), _inherited_parameters(algorithm)
    arguments = built(match_arguments(parameters, given))
    for key in sorted(arguments.keys() - own_names.keys() - {"policy"}):
        name = key.removesuffix(_SCHEDULE)
        with under_key(key):
            first_value = arguments.get(name, parameters[name].default)
            arguments[name] = _scheduled(first_value, arguments.pop(key))
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    with under_key("policy"):
        arguments["policy"] = _policy(algorithm, arguments.get("policy"), observation_space)
    if policy_kwargs := arguments.get("policy_kwargs"):
        policy_class = algorithm.policy_aliases.get(arguments["policy"], arguments["policy"])
        with under_key("policy_kwargs"):
            arguments["policy_kwargs"] = _policy_arguments(policy_class, policy_kwargs)
    return arguments


def action_noise(kind: str, deviation: float, space: gym.Space) -> ActionNoise:
    """With a draw of its own for each dimension of the action."""
    if kind not in _NOISES:
        raise UserError(f"unknown noise '{kind}'. {did_you_mean(kind, _NOISES)}")
    shape = space.shape or ()
    return _NOISES[kind](np.zeros(shape), np.full(shape, deviation))


def built(value: Any, name: str = "") -> Any:
    """A copy of `value`, with the dotted names under `…_class` and `…_fn` imported and each
    `{constructor, params}` made. It is a copy because SB3 changes what it is given."""
    if isinstance(value, str) and name.endswith(("_class", "_fn")):
        return import_dotted(value)
    if isinstance(value, list):
        return [built(item) for item in value]
    if not isinstance(value, dict):
        return copy.deepcopy(value)
    items = {}
    for key, item in value.items():
        with under_key(key):
            items[key] = built(item, str(key))
    if items.keys() - {"params"} == {"constructor"}:
        return _made(items["constructor"], items.get("params") or {})
    return items


def _made(name: Any, params: Mapping[str, Any]) -> Any:
    with under_key("constructor"):
        constructor = import_dotted(name)
    with under_key("params"):
        arguments = checked_arguments(constructor, params)
    for key, parameter in parameters_of(constructor)[0].items():
        if parameter.annotation is np.ndarray and key in arguments:
            arguments[key] = np.atleast_1d(np.asarray(arguments[key], float))
    return constructor(**arguments)


def _inherited_parameters(cls: type) -> Parameters:
    """The constructor's parameters, and those of the parents that it passes `**kwargs` to."""
    parameters: Parameters = {}
    for ancestor in cls.__mro__[:-1]:
        if "__init__" in vars(ancestor):
            own, takes_any = parameters_of(vars(ancestor)["__init__"], skip=1)
            if parameters:  # a subclass may supply what its parent requires
                own = {
                    n: p.replace(default=None) if p.default is p.empty else p
                    for n, p in own.items()
                }
            parameters = own | parameters
            if not takes_any:
                break
    return parameters


def _scheduled(first_value: Any, schedule: Any) -> Any:
    if schedule == "constant":
        return first_value
    if schedule != "linear":
        raise UserError(f"should be constant or linear, but found '{schedule}'.")
    if not isinstance(first_value, int | float):
        raise UserError("a linear schedule needs a number to start from; give one.")
    return LinearSchedule(first_value, end=0.0, end_fraction=1.0)


def _policy(algorithm: type[BaseAlgorithm], given: Any, space: gym.Space) -> Any:
    aliases = algorithm.policy_aliases
    if given is None:
        kind = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Mlp"
        if is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_CNN_SIDE:
            kind = "Cnn"
        given = next((alias for alias in aliases if alias.startswith(kind)), f"{kind}Policy")
    if not isinstance(given, str) or "." in given:
        return import_dotted(given)
    if given not in aliases:
        hint = did_you_mean(given, aliases)
        raise UserError(f"{algorithm.__name__} has no policy '{given}'. {hint}".strip())
    return given


def _policy_arguments(policy_class: type, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise SettingError((), "should be a mapping, such as {net_arch: [64, 64]}.")
    parameters = _inherited_parameters(policy_class)
    known = {name: p for name, p in parameters.items() if name not in _SUPPLIED_TO_POLICY}
    return match_arguments(known, given)
