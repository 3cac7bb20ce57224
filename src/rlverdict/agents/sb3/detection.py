"""Recognising what belongs to Stable-Baselines3 without importing it."""

import sys
from importlib.util import find_spec
from typing import Any

from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import missing_extra


def import_with_extra(name: Any) -> Any:
    """`import_dotted`, which says how to install Stable-Baselines3 if the name needs it."""
    package = name.partition(".")[0] if isinstance(name, str) else None
    if package in ("stable_baselines3", "sb3_contrib") and find_spec(package) is None:
        raise missing_extra(name, "sb3")
    return import_dotted(name)


def is_algorithm(cls: Any) -> bool:
    return _extends(cls, "base_class", "BaseAlgorithm")


def is_vectorised(cls: Any) -> bool:
    """Whether this is a class of vectorised environments, or of wrappers for them."""
    return _extends(cls, "vec_env", "VecEnv")


def _extends(cls: Any, module_name: str, base: str) -> bool:
    module = sys.modules.get(f"stable_baselines3.common.{module_name}")
    return module is not None and isinstance(cls, type) and issubclass(cls, getattr(module, base))
