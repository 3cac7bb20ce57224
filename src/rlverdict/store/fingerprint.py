"""Settings as stable JSON: one form that identifies them, and one that stores them."""

import copyreg
import dis
import json
import re
import sys
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from rlverdict.common.errors import UserError
from rlverdict.common.files import checksum
from rlverdict.envs.copying import ATTRIBUTES, edited_attributes

_DOTTED = re.compile(r"[^\W\d]\w*(?:[.:][^\W\d]\w*)+")
_RESET_BEFORE_USE = ("_np_random", "_cached_spec")
_PAIRS, _OBJECT = "__pairs__", "__object__"


def digest(*parts: Any) -> str:
    return checksum(json.dumps(parts, sort_keys=True).encode())[:16]


def importable_name(value: Any) -> str | None:
    """The dotted name under which another process would find this class or function."""
    module_name, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    module = sys.modules.get(module_name or "")
    is_found = module_name != "__main__" and getattr(module, str(name), None) is value
    return f"{module_name}.{name}" if is_found else None


class Fingerprint:
    """Reduces any settings to JSON that is equal exactly when they are, and collects the dotted
    names among them, whose source belongs to the identity too."""

    def __init__(self) -> None:
        self.dotted_names: set[str] = set()
        self._open: list[int] = []

    def of(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str) and _DOTTED.fullmatch(value):
            self.dotted_names.add(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) in self._open:
            return ["cycle", self._open.index(id(value))]
        self._open.append(id(value))
        try:
            if self._goes_by_value(value) and hasattr(value, "py_func"):  # its pickle is random
                return self.of([value.py_func, value.targetoptions])
            reduced, details = self._of_compound(value), self._details(value)
            return reduced if details is None else [reduced, self.of(details)]
        finally:
            self._open.pop()

    def _of_compound(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self.of(self._fields(value))
        if isinstance(value, Mapping):
            return {json.dumps(self.of(key)): self.of(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self.of(item), sort_keys=True) for item in value)
        if isinstance(value, np.ndarray):
            content = self.of(value.tolist()) if value.dtype == object else value.tobytes()
            return [str(value.dtype), value.shape, self.of(content)]
        if isinstance(value, bytes):
            return checksum(value)
        if isinstance(value, types.ModuleType):
            self.dotted_names.add(f"{value.__name__}.__name__")
            return value.__name__
        if name := importable_name(value):
            return self.of(name)
        return self._of_code(value) or self._of_instance(value)

    def _fields(self, model: BaseModel) -> dict[str, Any]:
        """Without the empty ones, so that a field added in a later release changes no key."""
        return {key: item for key, item in model if not _is_empty(item)}

    def _of_code(self, value: Any) -> Any:
        """Classes and functions from a notebook or a script have no module file to hash."""
        if isinstance(value, type):
            members = _members(value)
            if issubclass(value, BaseModel):
                members = {name: repr(field) for name, field in value.model_fields.items()}
            return [value.__name__, self.of(value.__bases__), self.of(members)]
        if isinstance(value, types.FunctionType):
            names = sorted(_global_names(value.__code__) & value.__globals__.keys())
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {name: value.__globals__[name] for name in names}
            return self.of([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])
        if isinstance(value, types.CodeType):
            self.dotted_names.update(_imported_names(value))
            return self.of([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, classmethod | staticmethod):
            return self.of(value.__func__)
        if isinstance(value, property | cached_property):
            return self.of(value.fget if isinstance(value, property) else value.func)
        return None

    def _of_instance(self, value: Any) -> Any:
        if hasattr(value, "detach"):  # a tensor's pickle holds its address
            return self.of(value.detach().cpu().numpy())
        if isinstance(value, gym.Env | gym.Space):
            state: Any = value.__getstate__() or {}
            kept = {k: v for k, v in state.items() if not k.startswith(_RESET_BEFORE_USE)}
            edits = kept.pop(ATTRIBUTES, None) and self._edits(value)
            return [self.of(type(value)), self.of(kept), *([edits] if edits else [])]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except TypeError:
            raise UserError(
                f"a {type(value).__name__} in the settings cannot be sent to a worker. "
                "Give a function that makes it, or (constructor, kwargs) for an environment."
            ) from None
        if isinstance(reduced, str):
            return reduced
        return self.of([*reduced[:3], *(list(items or ()) for items in reduced[3:5])])

    def _edits(self, env: Any) -> Any:
        """None for an `EzPickle` that is as it was built, which adds no dotted names either."""
        apart = type(self)()

        def of_attribute(value: Any, owner: Any) -> Any:
            apart._open = [id(owner)]  # a bound method leads back to it
            return apart.of(value)

        if edits := edited_attributes(env, of_attribute):
            self.dotted_names |= apart.dotted_names
        return edits

    def _goes_by_value(self, value: Any) -> bool:
        return getattr(value, "__module__", None) == "__main__"

    def _details(self, value: Any) -> Any:
        """What else can be edited in a notebook or a script, where no file would show it."""
        if isinstance(value, defaultdict) and self._goes_by_value(value.default_factory):
            return value.default_factory
        if isinstance(value, property) and self._goes_by_value(value.fset):
            return value.fset
        if not self._goes_by_value(value):
            return None
        if isinstance(value, types.FunctionType):
            code = value.__code__
            arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            return [arguments, code.co_exceptiontable, vars(value)]
        if isinstance(value, type) and issubclass(value, BaseModel):
            fields = value.model_fields.items()
            return [_members(value), {name: (f.default, f.default_factory) for name, f in fields}]
        if isinstance(value, BaseModel | Mapping | list | tuple):
            return type(value)
        return getattr(value, "__wrapped__", None)  # as behind functools.cache


class KeyFingerprint(Fingerprint):
    """The form in a run's key. A mapping keeps its order, unless it only lists arguments, and a
    name of ours leaves out its module. `Fingerprint` itself must stay as release 1 had it."""

    def __init__(self) -> None:
        super().__init__()
        self.declared: list[str] = []
        """What `depends_on` lists. The key holds the files that match, not the patterns."""
        self.paths: set[str] = set()
        """Every text that may name a file."""

    def of(self, value: Any) -> Any:
        if isinstance(value, str | PurePath) and "\0" not in str(value):
            self.paths.add(str(value))
        reduced = super().of(value)
        if isinstance(value, str) and value.startswith("rlverdict.") and _DOTTED.fullmatch(value):
            return "rlverdict." + re.split("[.:]", value)[-1]
        return reduced

    def _of_compound(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType) and value.__name__ not in sys.modules:
            return self.of({k: v for k, v in sorted(vars(value).items()) if not k.endswith("__")})
        if isinstance(value, Mapping):
            return {"items": [[self._of_key(key), self.of(item)] for key, item in value.items()]}
        return super()._of_compound(value)

    def _of_key(self, key: Any) -> Any:
        return key if isinstance(key, str) and not _DOTTED.fullmatch(key) else self.of(key)

    def _fields(self, model: BaseModel) -> dict[str, Any]:
        fields = dict(sorted(super()._fields(model).items()))
        if type(model).__module__.startswith("rlverdict."):
            self.declared += fields.pop("depends_on", ())
            for name in (name for name in fields if name.endswith(("params", "_kwargs"))):
                fields[name] = dict(sorted(fields[name].items()))
        return fields

    def _goes_by_value(self, value: Any) -> bool:
        module = getattr(value, "__module__", None)
        is_code = isinstance(value, type | types.FunctionType)
        is_unloaded = isinstance(module, str) and module not in sys.modules
        return module == "__main__" or is_unloaded or (is_code and not importable_name(value))


def _members(cls: type) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(cls).items()
        if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType)
    }


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, dict | tuple) and not value)


def _imported_names(code: types.CodeType) -> Iterator[str]:
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            module = step.argval
            yield f"{module}.__name__"
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def _global_names(code: types.CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*map(_global_names, inner))


def to_json(value: Any) -> Any:
    """Plain JSON for people and for `from_json`. A live object is only named."""
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist()) if np.ndim(value) == 0 else {_OBJECT: "numpy.ndarray"}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        return to_json(dict(value))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: to_json(item) for key, item in value.items()}
        return {_PAIRS: [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, PurePath):
        return value.as_posix()
    return {_OBJECT: importable_name(value) or getattr(value, "__name__", type(value).__name__)}


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if isinstance(value, dict) and _PAIRS in value:
        return {tuple(k) if isinstance(k, list) else k: from_json(v) for k, v in value[_PAIRS]}
    if isinstance(value, dict):
        return {key: from_json(item) for key, item in value.items()}
    return value


def holds_live_objects(stored: Any) -> bool:
    return f'"{_OBJECT}"' in json.dumps(stored)
