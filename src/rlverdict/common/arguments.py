"""Keyword arguments from a file, checked against the function or class that will take them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from types import FunctionType, MethodType, UnionType
from typing import Any, Union, get_args, get_origin

from rlverdict.common.errors import SettingError, UserError, under_key, unknown_key
from rlverdict.common.numbers import parse_number, unquote_numbers

Parameters = dict[str, inspect.Parameter]

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def parameters_of(function: Callable[..., Any], skip: int = 0) -> tuple[Parameters, bool]:
    """The named parameters after the first `skip`, and whether it takes `**kwargs` too."""
    plain = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(plain, FunctionType | type):
        return _read_parameters(function, skip)
    parameters, takes_any = _remembered_parameters(plain, plain is not function, skip)
    return dict(parameters), takes_any


@lru_cache(maxsize=256)
def _remembered_parameters(
    plain: Callable[..., Any], is_bound: bool, skip: int
) -> tuple[Parameters, bool]:
    """Every run asks again, and reading a signature is slow beside a short one."""
    return _read_parameters(MethodType(plain, object) if is_bound else plain, skip)


def _read_parameters(function: Callable[..., Any], skip: int) -> tuple[Parameters, bool]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except ValueError:
        return {}, True
    except (NameError, AttributeError, TypeError, SyntaxError):
        signature = inspect.signature(function)
    listed = list(signature.parameters.values())
    named = [parameter for parameter in listed if parameter.kind in _BY_NAME][skip:]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in listed)
    return {parameter.name: parameter for parameter in named}, takes_any


def checked_arguments(
    function: Callable[..., Any], given: Mapping[str, Any], skip: int = 0
) -> dict[str, Any]:
    """`given`, typed as `function` wants it. Unknown and missing arguments are refused."""
    parameters, takes_any = parameters_of(function, skip)
    return match_arguments(parameters, given, also=given if takes_any else ())


def match_arguments(
    parameters: Parameters, given: Mapping[str, Any], also: Collection[str] = ()
) -> dict[str, Any]:
    """As `checked_arguments`; the names in `also` are known too, and pass untouched."""
    typed = dict(given)
    for name, value in given.items():
        if name in parameters:
            with under_key(name):
                typed[name] = _typed(value, parameters[name])
        elif name not in also:
            raise unknown_key(name, [*parameters, *also])
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise SettingError((name,), "this argument is required; add it.")
    return typed


def _typed(value: Any, parameter: inspect.Parameter) -> Any:
    """Fix what YAML cannot know: that "0.1" is meant as a number, or a list as a tuple.

    Annotations are often loose, so only text where a number or a switch is due is refused.
    """
    hint = parameter.annotation
    if hint is parameter.empty or isinstance(hint, str):
        hint = type(parameter.default)
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {get_origin(member) or member for member in members} - {type(None)}
    if isinstance(value, list) and kinds == {tuple}:
        return tuple(unquote_numbers(value) if "str" not in str(hint) else value)
    if isinstance(value, str) and kinds and kinds <= {int, float, bool}:
        value = _switch(value) if kinds == {bool} else _number(value)
    if isinstance(value, float) and kinds == {int} and value.is_integer():
        return int(value)
    return value


def _switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise UserError(f"should be true or false, but found '{text}'.")
    return word in ("true", "yes", "on")


def _number(text: str) -> int | float:
    number = parse_number(text)
    if number is None:
        raise UserError(f"should be a number such as 0.5 or 3e-4, but found '{text}'.")
    return number
