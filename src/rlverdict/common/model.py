"""The base of every settings model: frozen, strict about keys, tolerant about spelling."""

import reprlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from rlverdict.common.errors import Key, SettingError, unknown_key
from rlverdict.common.numbers import unquote_numbers


class FrozenModel(BaseModel):
    """Refuses unknown keys with a suggestion; takes `"100k"` for a number and any letter case
    for a choice."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    other_spellings: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate `values`, raising a `SettingError` for the first fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise first_fault(error, values) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        known: dict[str, Any] = {}
        for spelling, value in values.items():
            key = cls.other_spellings.get(spelling, spelling)
            if key not in cls.model_fields:
                raise unknown_key(spelling, [*cls.model_fields, *cls.other_spellings])
            if key in known:
                raise SettingError((spelling,), f"'{key}' is given under two names; keep one.")
            # A heading with nothing under it, such as `init_kwargs:`, means the default.
            is_bare_heading = value is None and _is_collection(cls.model_fields[key].default)
            if not is_bare_heading:
                known[key] = value
        return known

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_people_type(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return validate_tolerantly(value, validate)


def _is_collection(default: Any) -> bool:
    return isinstance(default, BaseModel) or default in ({}, (), "")


def validate_tolerantly(value: Any, validate: Any) -> Any:
    """`validate(value)`, trying again with numbers unquoted and then in lower case."""
    try:
        result = validate(value)
    except ValidationError as error:
        respelt = unquote_numbers(value)
        if isinstance(respelt, str):
            respelt = respelt.strip().lower()
        elif not isinstance(value, str | list):
            raise
        try:
            result = validate(respelt)
        except ValidationError:
            if isinstance(respelt, str):
                raise error from None
            raise
    if isinstance(value, bool) and type(result) in (int, float):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return result


def first_fault(error: ValidationError, values: Any) -> SettingError:
    """The most specific of pydantic's complaints about `values`, in our words."""
    faults = error.errors()
    rivals = [fault for fault in faults if fault["loc"][:1] == faults[0]["loc"][:1]]
    fault = max(rivals, key=lambda f: (f["type"] == "value_error", len(f["loc"])))
    key = _without_union_labels(fault["loc"], values)
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return SettingError((*key, *cause.key), cause.problem)
    if cause is not None:
        return SettingError(key, str(cause))
    if fault["type"] == "missing":
        return SettingError((*key, fault["loc"][-1]), "this key is required; add it.")
    wanted = fault["msg"].replace("Input should", "should").split(", unable to")[0]
    if fault["type"] in ("model_type", "dict_type"):
        wanted = "should be a mapping, such as {key: value}"
    found = "nothing" if fault["input"] is None else reprlib.repr(fault["input"])
    return SettingError(key, f"{wanted[0].lower()}{wanted[1:]}, but found {found}.")


def _without_union_labels(location: Key, values: Any) -> Key:
    """Pydantic names the member of a union in a location; users wrote no such key."""
    key = []
    for part in location:
        in_mapping = isinstance(values, Mapping) and part in values
        in_list = isinstance(values, list | tuple) and part in range(len(values))
        if in_mapping or in_list:
            key.append(part)
            values = values[part]
    return tuple(key)
