"""The base of every settings model: frozen, strict about keys, tolerant about spelling."""

import reprlib
import sys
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

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle from an earlier release lacks the fields that were added since."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in self.__dict__ and not field.is_required():
                self.__dict__[name] = field.get_default(call_default_factory=True)

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys_only(cls, values: Any, validate: Any) -> Self:
        if not isinstance(values, Mapping):
            return validate(values)
        known: dict[str, Any] = {}
        spellings: dict[str | int, str] = {}
        for spelling, value in values.items():
            key = cls.other_spellings.get(spelling, spelling)
            if key not in cls.model_fields:
                raise unknown_key(spelling, [*cls.model_fields, *cls.other_spellings])
            if key in spellings:
                raise SettingError((spelling,), f"means the same as '{spellings[key]}'; keep one.")
            spellings[key] = spelling
            # A heading with nothing under it, such as `init_kwargs:`, means the default.
            field = cls.model_fields[key]
            if value is not None or not _is_collection(
                field.get_default(call_default_factory=True)
            ):
                known[key] = value
        try:
            return validate(known)
        except ValidationError as error:
            fault = first_fault(error, known)
            if not fault.key or fault.key[0] in values or fault.key[0] not in spellings:
                raise
            raise SettingError((spellings[fault.key[0]], *fault.key[1:]), fault.problem) from None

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
        raise ValueError(f"expected a number, not {str(value).lower()}.")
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
    if fault["type"] == "int_parsing_size" or fault.get("ctx") == {"le": sys.maxsize}:
        wanted = f"should be a whole number of at most {sys.maxsize:,}"
    if fault["type"] == "too_short" and not fault["input"]:
        return SettingError(key, "needs at least one entry.")
    if fault["type"] in ("list_type", "tuple_type"):
        wanted = "should be a list, such as [a, b]"
    for word in (f for f in rivals if f["type"] == "literal_error" and f is not fault):
        if word["loc"][:-1] == fault["loc"][:-1]:  # as in `int | Literal["episode"]`
            wanted += f" or {word['ctx']['expected']}"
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
