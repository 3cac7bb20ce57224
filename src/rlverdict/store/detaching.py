"""Copies of a script's or a notebook's objects that share nothing with the originals.

Unpickling a class that this process pickled by value rewrites the live class: its methods then
see the globals as they were, whatever the user assigns later. Work on a copy cannot do that.
"""

import io
import pickle
from typing import Any

import cloudpickle

from rlverdict.common.errors import UserError


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not (module.startswith("cloudpickle") and name == "_make_skeleton_class"):
            return found

        def new_class(*arguments: Any) -> Any:
            *definition, _id_of_live_class, extra = arguments
            return found(*definition, None, extra)

        return new_class


def load_detached(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def detached(value: Any) -> Any:
    """`value` as a worker process would receive it."""
    try:
        data = cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"something in the settings cannot be sent to a worker ({error}). "
            "Give a function that makes it, or (constructor, kwargs) for an environment."
        ) from None
    return load_detached(data)
