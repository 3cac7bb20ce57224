"""Checks of an environment's parameters, read from its constructor's annotations."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, create_model

from rlverdict.common.errors import SettingError
from rlverdict.common.model import FrozenModel

Probability = Annotated[float, Field(ge=0, le=1)]
Deviation = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Converts the arguments to their annotated types, lists to tuples for one, and raises a
    `SettingError` for a value that does not fit or a name that is unknown."""
    signature = inspect.signature(function)

    @functools.cache
    def model() -> type[FrozenModel]:
        fields: dict[str, Any] = {
            name: (
                Any if parameter.annotation is parameter.empty else parameter.annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for name, parameter in signature.parameters.items()
            if name != "self"
        }
        return create_model(function.__name__, __base__=FrozenModel, **fields)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        known = {name: value for name, value in kwargs.items() if name in signature.parameters}
        given = {**kwargs, **signature.bind_partial(*args, **known).arguments}
        owner = {"self": given.pop("self")} if "self" in given else {}
        values = model().parse(given)
        return function(**owner, **{name: getattr(values, name) for name in given})  # type: ignore[call-arg]

    return call


def finite_array(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    """`value` as a new array of that shape, in which None stands for any positive length."""
    wanted = " × ".join("n" if length is None else str(length) for length in shape)
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise SettingError((name,), f"should be an array of {wanted} numbers.") from None
    fits = array.ndim == len(shape) and all(
        found == length if length is not None else found > 0
        for found, length in zip(array.shape, shape, strict=True)
    )
    if not fits:
        raise SettingError((name,), f"should hold {wanted} numbers, but has shape {array.shape}.")
    if not np.isfinite(array).all():
        raise SettingError((name,), "holds a NaN or an infinite number.")
    return array
