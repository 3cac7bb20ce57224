"""Pickles of agents, with the parts that belong to a process left out and put back."""

import io
import pickle
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import cloudpickle


class Plain:
    """Loads as `value`. For data with nothing to leave out, where `dump` would ask about each of
    its many numbers."""

    def __init__(self, value: Any) -> None:
        self._data = pickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def dump(value: Any, left_out: Iterable[tuple[Hashable, Any]]) -> bytes:
    """Pickle `value`, writing only the name for each (name, object) in `left_out`."""
    names = {id(item): name for name, item in left_out}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> Hashable:
            return names.get(id(item))

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def load(data: bytes, put_back: Callable[[Any], Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return put_back(name)

    return Unpickler(io.BytesIO(data)).load()
